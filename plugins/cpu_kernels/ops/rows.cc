#include "ops/rows.h"

#include <cstring>

namespace cpu {

std::vector<Index> CheckedIndices(const Tensor& indices, Index limit) {
  std::vector<Index> values = indices.AllInts();
  for (Index value : values) {
    Require(0 <= value && value < limit, "indices holds ", value, ", which is not in [0, ", limit,
            ")");
  }
  return values;
}

std::vector<Index> OffsetsIn(const Dims& shape, const std::vector<Index>& coordinates,
                             Index count) {
  RequireRoom(8.0 * count);
  std::vector<Index> offsets(count);
  const Index* tuple = coordinates.data();
  for (Index& offset : offsets) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (tuple[axis] < 0 || tuple[axis] >= shape[axis]) {
        Fail(TF_INVALID_ARGUMENT, "the index ", Dims(tuple, tuple + shape.size()),
             " is outside the shape ", shape);
      }
      offset = static_cast<uint64_t>(offset) * shape[axis] + tuple[axis];
    }
    tuple += shape.size();
  }
  return offsets;
}

void GatherRows(const char* table, const Index* rows, Index count, Index row_bytes, char* out) {
  const auto copy = [=](auto bytes) {
    for (Index i = 0; i < count; ++i) std::memcpy(out + i * bytes, table + rows[i] * bytes, bytes);
  };
  if (row_bytes > 16 || __builtin_popcountll(row_bytes) != 1) return copy(row_bytes);
  // With a constant size, memcpy is one instruction.
  WithWord(row_bytes, [&](auto word) { copy(std::integral_constant<Index, sizeof(word)>()); });
}

void TakeRows(const Tensor& from, const std::vector<Index>& rows, Index length, const Tensor& out) {
  if (out.size() == 0) return;
  if (from.is_string()) return TakeStrings(from, length, [&](Index i) { return rows[i]; }, out);
  const Index row_bytes = length * from.element_size();
  ParallelRanges(rows.size(), length + 8, [&](Index begin, Index end) {
    GatherRows(from.bytes(), &rows[begin], end - begin, row_bytes, out.bytes(begin * length));
  });
}

void CopyRun(const Tensor& from, Index from_start, const Tensor& to, Index to_start, Index count) {
  if (count == 0) return;
  if (!from.is_string()) {
    std::memcpy(to.bytes(to_start), from.bytes(from_start), count * from.element_size());
    return;
  }
  const TF_TString* source = from.data<TF_TString>() + from_start;
  TF_TString* target = to.data<TF_TString>() + to_start;
  for (Index i = 0; i < count; ++i) SetText(target[i], TextOf(source[i]));
}

}  // namespace cpu
