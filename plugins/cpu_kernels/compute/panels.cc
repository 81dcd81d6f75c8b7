#include "compute/panels.h"

#include <utility>

#include "compute/elements.h"
#include "compute/parallel.h"
#include "compute/strided_copy.h"

namespace cpu {
namespace {

template <typename From, typename To>
void ConvertPlane(const Plane& plane, const void* from, void* to) {
  const auto [rows, columns, from_row, from_column, to_row, to_column] = plane;
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) {
      const Index offset = row * from_row + column * from_column;
      From element;
      std::memcpy(&element, static_cast<const char*>(from) + offset * sizeof(From), sizeof(From));
      static_cast<To*>(to)[row * to_row + column * to_column] = static_cast<To>(element);
    }
  }
}

void CopyFloatPlane(const Plane& plane, const void* from, void* to) {
  CopyFloats(plane, from, static_cast<float*>(to));
}

// By WeightFormat. Their tiles are listed in simd/tile.h.
constexpr struct {
  TF_DataType dtype;
  Index element_size;
  void (*pack)(const Plane&, const void* from, void* to);
  void (*widen)(const Plane&, const void* from, void* to);
} kFormats[kWeightFormats] = {
    {TF_FLOAT, 4, CopyFloatPlane, CopyFloatPlane},
    {TF_HALF, 2, ConvertPlane<uint16_t, uint16_t>, ConvertPlane<Float16, float>},
    {TF_BFLOAT16, 2, ConvertPlane<uint16_t, uint16_t>, ConvertPlane<BFloat16, float>},
    {TF_INT8, 1, ConvertPlane<int8_t, int8_t>, ConvertPlane<int8_t, float>},
};

const void* ElementAt(const MatrixView& matrix, Index row, Index column) {
  const Index offset = row * matrix.row_stride + column * matrix.column_stride;
  return static_cast<const char*>(matrix.data) + offset * ElementSize(matrix.format);
}

}  // namespace

WeightFormat FormatOf(TF_DataType dtype) {
  int format = 0;
  while (format < kWeightFormats && kFormats[format].dtype != dtype) ++format;
  DeclineUnless(format < kWeightFormats, "weights of float32, float16, bfloat16 and int8");
  return static_cast<WeightFormat>(format);
}

Index ElementSize(WeightFormat format) { return kFormats[format].element_size; }

void MatrixView::WidenColumns(Index first, Index count, float* to) const {
  constexpr Index kBand = 64;
  for (Index row = 0; row < rows; row += kBand) {
    const Plane plane{count, std::min(kBand, rows - row), column_stride, row_stride, rows, 1};
    kFormats[format].widen(plane, ElementAt(*this, row, first), to + row);
  }
}

Panels::Panels(const Routines& routines, Index depth, Index columns, WeightFormat format)
    : format_(format),
      element_size_(ElementSize(format)),
      lanes_(routines.lanes),
      depth_(depth),
      columns_(columns) {
  Index total = std::max<Index>(CeilDiv(columns, lanes_), 1);
  if (format != kFloat32) total = RoundUp(total, routines.panel_vectors);
  // Narrow panels are slow, so widths are evened out: nine vectors become 3+3+3, not 4+4+1.
  count_ = CeilDiv(total, routines.panel_vectors);
  vectors_ = CeilDiv(total, count_);
  last_vectors_ = total - (count_ - 1) * vectors_;
  width_ = vectors_ * lanes_;
  padded_ = total * lanes_;
}

void Panels::UseInPlace(const float* data, Index row_stride) {
  data_ = data;
  row_stride_ = row_stride;
}

void Panels::Pack(const MatrixView& matrix, const float* scale, float* to) {
  data_ = to;
  if (format_ != kFloat32) {
    float* const scales = to + size_of_panels();
    std::fill_n(scales, padded_, 1.0f);
    if (scale) std::copy_n(std::exchange(scale, nullptr), columns_, scales);
  }
  const auto pack_rows = [&](Index panel, Index begin, Index end) {
    const Index first = first_column(panel), used = columns(panel), width = stride(panel);
    float* const packed = to + offset(panel, begin) * element_size_ / sizeof(float);
    const Index rows = end - begin;
    if (used < width) std::memset(packed, 0, rows * width * element_size_);
    const Plane plane{rows, used, matrix.row_stride, matrix.column_stride, width, 1};
    kFormats[format_].pack(plane, ElementAt(matrix, begin, first), packed);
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
