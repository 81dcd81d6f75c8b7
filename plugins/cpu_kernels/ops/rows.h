// Copying rows that are chosen by index, of any type, strings included.
#ifndef CPU_KERNELS_OPS_ROWS_H_
#define CPU_KERNELS_OPS_ROWS_H_

#include "compute/parallel.h"
#include "ops/kernel.h"

namespace cpu {

// The work of reading or writing one short string.
constexpr Index kWorkOfAString = 64;

// The indices, which must all be in [0, limit).
std::vector<Index> CheckedIndices(const Tensor& indices, Index limit);
// The row-major position of each of `count` tuples of coordinates, which must be within the shape.
std::vector<Index> OffsetsIn(const Dims& shape, const std::vector<Index>& coordinates, Index count);

// For plain types, on this thread.
void GatherRows(const char* table, const Index* rows, Index count, Index row_bytes, char* out);
// Fills `out` with these rows of `from`, each of `length` elements.
void TakeRows(const Tensor& from, const std::vector<Index>& rows, Index length, const Tensor& out);
// Both positions and the count are in elements.
void CopyRun(const Tensor& from, Index from_start, const Tensor& to, Index to_start, Index count);

// Sets each element of a string tensor to `text(i)`, which is called twice.
template <typename Text>
void SetStrings(const Tensor& out, const Text& text) {
  const Index count = out.size();
  double bytes = 0;
  for (Index i = 0; i < count; ++i) RequireRoom(bytes += text(i).size());
  TF_TString* strings = out.data<TF_TString>();
  ParallelRanges(count, kWorkOfAString, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) SetText(strings[i], text(i));
  });
}

template <typename RowOf>
void TakeStrings(const Tensor& from, Index length, const RowOf& row_of, const Tensor& out) {
  const TF_TString* strings = from.data<TF_TString>();
  SetStrings(out,
             [&](Index i) { return TextOf(strings[row_of(i / length) * length + i % length]); });
}

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_ROWS_H_
