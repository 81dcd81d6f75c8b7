#include "compute/panels.h"

#include <cstring>

#include "compute/parallel.h"
#include "compute/strided_copy.h"

namespace cpu {

Panels::Panels(const Routines& routines, Index depth, Index columns)
    : lanes_(routines.lanes), depth_(depth), columns_(columns) {
  // Nine vectors make three panels of three, not two of four and a slow one of one.
  const Index total = std::max<Index>(CeilDiv(columns, lanes_), 1);
  count_ = CeilDiv(total, routines.panel_vectors);
  vectors_ = CeilDiv(total, count_);
  last_vectors_ = total - (count_ - 1) * vectors_;
  width_ = vectors_ * lanes_;
}

void Panels::UseInPlace(const float* data, Index row_stride) {
  data_ = data;
  row_stride_ = row_stride;
}

void Panels::Pack(const MatrixView& matrix, const float* scale, float* to) {
  data_ = to;
  const auto pack_rows = [&](Index panel, Index begin, Index end) {
    const Index first = first_column(panel), used = columns(panel), width = stride(panel);
    const UnalignedFloat* from = matrix.data + first * matrix.column_stride;
    const bool is_dense = matrix.column_stride == 1;
    if (!is_dense) {
      CopyStrided({end - begin, used}, sizeof(float), from + begin * matrix.row_stride,
                  {matrix.row_stride, matrix.column_stride}, to + offset(panel, begin), {width, 1});
    }
    for (Index row = begin; row < end; ++row) {
      float* packed = to + offset(panel, row);
      const UnalignedFloat* source = is_dense ? from + row * matrix.row_stride : packed;
      if (scale) {
        for (Index i = 0; i < used; ++i) packed[i] = source[i] * scale[first + i];
      } else if (is_dense) {
        std::memcpy(packed, source, used * sizeof(float));
      }
      std::fill(packed + used, packed + width, 0.0f);
    }
  };
  // A band of rows goes to all panels while it is in the cache.
  const Index band = matrix.column_stride == 1 ? 32 : 256;
  ParallelRanges(count_, depth_ * width_, [&](Index begin, Index end) {
    for (Index row = 0; row < depth_; row += band) {
      for (Index panel = begin; panel < end; ++panel) {
        pack_rows(panel, row, std::min(row + band, depth_));
      }
    }
  });
}

}  // namespace cpu
