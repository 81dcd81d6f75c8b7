#include "compute/panels.h"

#include "compute/parallel.h"
#include "compute/strided_copy.h"

namespace cpu {

Panels::Panels(const Routines& routines, Index depth, Index columns)
    : lanes_(routines.lanes), depth_(depth), columns_(columns) {
  // Narrow panels are slow, so widths are evened out: nine vectors become 3+3+3, not 4+4+1.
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
    float* const packed = to + offset(panel, begin);
    const Index rows = end - begin;
    if (used < width) std::fill_n(packed, rows * width, 0.0f);
    const Plane plane{rows, used, matrix.row_stride, matrix.column_stride, width, 1};
    CopyFloats(plane, from + begin * matrix.row_stride, packed);
    for (Index row = 0; scale && row < rows; ++row) {
      for (Index i = 0; i < used; ++i) packed[row * width + i] *= scale[first + i];
    }
  };
  // A band of rows goes to all panels while it is in the cache.
  constexpr Index kBand = 32;
  ParallelRanges(count_, depth_ * width_, [&](Index begin, Index end) {
    for (Index row = 0; row < depth_; row += kBand) {
      for (Index panel = begin; panel < end; ++panel) {
        pack_rows(panel, row, std::min(row + kBand, depth_));
      }
    }
  });
}

}  // namespace cpu
