// The right matrix of a product, cut into panels as wide as a tile.
#ifndef CPU_KERNELS_COMPUTE_PANELS_H_
#define CPU_KERNELS_COMPUTE_PANELS_H_

#include "compute/dims.h"
#include "compute/memory.h"
#include "tfhost/tensor.h"

namespace cpu {

struct MatrixView {
  // Converts some whole columns to floats, each of which then lies together in `to`.
  void WidenColumns(Index first, Index count, float* to) const;

  const void* data;  // At any address.
  Index rows, columns;
  Index row_stride, column_stride;
  WeightFormat format = kFloat32;
};

// Declines the node if no format holds this type.
WeightFormat FormatOf(TF_DataType dtype);
Index ElementSize(WeightFormat format);

// A view of the panels, which owns no memory. When packed, each is dense and a whole number of
// vectors wide, so that a tile reads it straight through.
class Panels {
 public:
  Panels(const Routines& routines, Index depth, Index columns, WeightFormat format = kFloat32);

  // Needs room for packed_size() floats, and a matrix of the same format. `scale`, unless null,
  // multiplies each column.
  void Pack(const MatrixView& matrix, const float* scale, float* to);
  void UsePacked(const float* data) { data_ = data; }
  // Reads the matrix unpacked, when the left one has too few rows for packing to pay. The length of
  // its rows must be a multiple of the vector width.
  void UseInPlace(const float* data, Index row_stride);

  Index packed_size() const { return size_of_panels() + (format_ == kFloat32 ? 0 : padded_); }
  bool is_packed() const { return row_stride_ == 0; }
  WeightFormat format() const { return format_; }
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
  const void* at(Index panel, Index row) const {
    return reinterpret_cast<const char*>(data_) + offset(panel, row) * element_size_;
  }
  // Narrow elements cannot be scaled in advance, so the scales follow the last panel.
  const float* scale(Index panel) const {
    return format_ == kFloat32 ? nullptr : data_ + size_of_panels() + panel * width_;
  }

 private:
  Index size_of_panels() const { return CheckedProduct(depth_, padded_ * element_size_ / 4); }

  WeightFormat format_;
  const float* data_ = nullptr;
  Index row_stride_ = 0;  // 0 when packed.
  Index element_size_, lanes_, depth_, columns_;
  Index count_, vectors_, last_vectors_, width_, padded_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_PANELS_H_
