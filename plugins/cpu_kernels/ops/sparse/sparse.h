// What the kernels for sparse and ragged tensors share.
#ifndef CPU_KERNELS_OPS_SPARSE_SPARSE_H_
#define CPU_KERNELS_OPS_SPARSE_SPARSE_H_

#include "ops/rows.h"

namespace cpu {

// Where each row of a ragged tensor starts, and then where the last one ends.
using Splits = std::vector<Index>;

inline Index RowCount(const Splits& splits) { return splits.size() - 1; }
Index LongestRow(const Splits& splits);
// Row splits that divide `count` values.
Splits CheckedSplits(const Tensor& splits, Index count);
// The splits of `rows` rows, given the row of each value at every `stride`th place of `ids`.
Splits SplitsOfRowIds(const std::vector<Index>& ids, Index stride, Index rows);

// Checks that the ranks and sizes of a sparse tensor's three parts agree.
void CheckSparse(const Tensor& indices, const Dims& values_shape, const Tensor& shape);
void RequireScalar(const Tensor& tensor, const char* name);

// These set outputs of int32 or int64.
void OutputInts(const Context& context, int index, const Dims& shape, const Index* values);
void OutputInts(const Context& context, int index, const std::vector<Index>& values);
// The indices and the shape of a sparse matrix whose rows have no gaps.
void OutputLeftAligned(const Context& context, int indices, int shape, const Splits& splits);

// Fills a tensor with copies of another, which has one element or broadcasts to it.
void FillFrom(const Tensor& value, const Tensor& out);

// For Types::kWideReal.
template <typename Visit>
void WithWideReal(TF_DataType dtype, const Visit& visit) {
  if (dtype == TF_FLOAT) return visit(float{});
  if (dtype == TF_DOUBLE) return visit(double{});
  if (dtype == TF_INT32) return visit(int32_t{});
  visit(int64_t{});
}

// A sum that wraps around, as NumPy's does.
template <typename T>
T WrappingSum(T a, T b) {
  if constexpr (std::is_integral_v<T>) return static_cast<uint64_t>(a) + static_cast<uint64_t>(b);
  return a + b;
}

void RegisterCounts();
void RegisterRagged();
void RegisterSearches();
void RegisterSegments();
void RegisterSparseLayout();

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_SPARSE_SPARSE_H_
