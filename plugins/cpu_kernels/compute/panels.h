// The right matrix of a product, cut into panels as wide as a tile.
#ifndef CPU_KERNELS_COMPUTE_PANELS_H_
#define CPU_KERNELS_COMPUTE_PANELS_H_

#include "compute/dims.h"
#include "compute/memory.h"

namespace cpu {

struct MatrixView {
  const UnalignedFloat* data;
  Index rows, columns;
  Index row_stride, column_stride;
};

// A view of the panels, which owns no memory. When packed, each is dense and a whole number of
// vectors wide, so that a tile reads it straight through.
class Panels {
 public:
  Panels(const Routines& routines, Index depth, Index columns);

  // Needs room for packed_size() floats. `scale`, unless null, multiplies each column.
  void Pack(const MatrixView& matrix, const float* scale, float* to);
  void UsePacked(const float* data) { data_ = data; }
  // Reads the matrix unpacked, when the left one has too few rows for packing to pay. The length of
  // its rows must be a multiple of the vector width.
  void UseInPlace(const float* data, Index row_stride);

  Index packed_size() const { return CheckedProduct(depth_, RoundUp(columns_, lanes_)); }
  Index depth() const { return depth_; }
  Index columns() const { return columns_; }
  Index count() const { return count_; }

  Index first_column(Index panel) const { return std::min(panel * width_, columns_); }
  Index columns(Index panel) const { return std::min(width_, columns_ - panel * width_); }
  Index vectors(Index panel) const { return panel + 1 < count_ ? vectors_ : last_vectors_; }
  Index stride(Index panel) const { return row_stride_ ? row_stride_ : vectors(panel) * lanes_; }
  Index offset(Index panel, Index row) const {
    return panel * width_ * (row_stride_ ? 1 : depth_) + row * stride(panel);
  }
  const float* at(Index panel, Index row) const { return data_ + offset(panel, row); }

 private:
  const float* data_ = nullptr;
  Index row_stride_ = 0;  // 0 when packed.
  Index lanes_, depth_, columns_;
  Index count_, vectors_, last_vectors_, width_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_PANELS_H_
