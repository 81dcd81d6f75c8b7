#include "ops/sparse/sparse.h"

#include <numeric>

#include "compute/strided_copy.h"

namespace cpu {

Index LongestRow(const Splits& splits) {
  Index longest = 0;
  for (size_t i = 1; i < splits.size(); ++i) longest = std::max(longest, splits[i] - splits[i - 1]);
  return longest;
}

Splits CheckedSplits(const Tensor& tensor, Index count) {
  Splits splits = tensor.AllInts();
  Require(tensor.rank() == 1 && !splits.empty() && splits[0] == 0 &&
              std::is_sorted(splits.begin(), splits.end()),
          "row splits must be a sorted vector that starts at 0");
  Require(splits.back() == count, "the row splits end at ", splits.back(), ", and ", count,
          " values follow");
  return splits;
}

Splits SplitsOfRowIds(const std::vector<Index>& ids, Index stride, Index rows) {
  Require(rows >= 0, "there cannot be ", rows, " rows");
  RequireRoom(8.0 * rows);
  Splits splits(rows + 1);
  for (size_t i = 0; i < ids.size(); i += stride) {
    Require(0 <= ids[i] && ids[i] < rows, "the row ", ids[i], " is outside [0, ", rows, ")");
    ++splits[ids[i] + 1];
  }
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  return splits;
}

void CheckSparse(const Tensor& indices, const Dims& values_shape, const Tensor& shape) {
  Require(values_shape.size() == 1, "the sparse values must be a vector, not ", values_shape);
  Require(shape.rank() == 1, "the dense shape must be a vector, not ", shape.shape());
  const Dims expected{values_shape[0], shape.size()};
  Require(indices.shape() == expected, "the sparse indices must have shape ", expected, ", not ",
          indices.shape());
}

void RequireScalar(const Tensor& tensor, const char* name) {
  Require(tensor.rank() == 0, name, " must be a scalar, not of shape ", tensor.shape());
}

void OutputInts(const Context& context, int index, const Dims& shape, const Index* values) {
  const Tensor out = context.Output(shape, index);
  if (out.dtype() == TF_INT32) {
    std::copy_n(values, out.size(), out.data<int32_t>());
  } else {
    std::copy_n(values, out.size(), out.data<int64_t>());
  }
}

void OutputInts(const Context& context, int index, const std::vector<Index>& values) {
  OutputInts(context, index, {static_cast<Index>(values.size())}, values.data());
}

void OutputLeftAligned(const Context& context, int indices, int shape, const Splits& splits) {
  Index* out = context.Output({splits.back(), 2}, indices).data<Index>();
  for (Index row = 0; row < RowCount(splits); ++row) {
    for (Index column = 0; column < splits[row + 1] - splits[row]; ++column) {
      *out++ = row;
      *out++ = column;
    }
  }
  OutputInts(context, shape, {RowCount(splits), LongestRow(splits)});
}

void FillFrom(const Tensor& value, const Tensor& out) {
  const Dims strides = BroadcastStrides(value.size() == 1 ? Dims() : value.shape(), out.rank());
  CopyStrided(out.shape(), out.element_size(), value.bytes(), strides, out.bytes(),
              out.shape().Strides());
}

void RegisterSparse() {
  RegisterCounts();
  RegisterRagged();
  RegisterSearches();
  RegisterSegments();
  RegisterSparseLayout();
}

}  // namespace cpu
