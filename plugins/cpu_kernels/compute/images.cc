#include "compute/images.h"

#include "compute/parallel.h"

namespace cpu {
namespace {

// A huge dilation must not make a small image fill the memory.
constexpr Index kMaxPaddedFloats = Index{1} << 28;
constexpr Index kMaxGrowth = 64;

Index PaddedLength(const Axis& axis) {
  const Index reach = (axis.outputs - 1) * axis.stride + (axis.extent - 1) * axis.dilation + 1;
  return std::max(reach, axis.before + axis.size);
}

}  // namespace

bool IsPadded(const Images& images) {
  const auto is_padded = [](const Axis& axis) { return PaddedLength(axis) > axis.size; };
  return is_padded(images.z) || is_padded(images.y) || is_padded(images.x);
}

Index PaddedSize(const Images& images, Index repeats) {
  const Dims shape{CheckedProduct(images.batch, PaddedLength(images.z)), PaddedLength(images.y),
                   PaddedLength(images.x), CheckedProduct(images.channels, repeats)};
  const Index unpadded =
      Dims{images.batch, images.z.size, images.y.size, images.x.size, shape.back()}.Elements();
  if (shape.Elements() > kMaxPaddedFloats && shape.Elements() / kMaxGrowth > unpadded) {
    Fail(TF_RESOURCE_EXHAUSTED, "padded for this window, the input would have shape ", shape);
  }
  return shape.Elements();
}

Images PadInto(const Images& images, Index repeats, float* copy) {
  Images padded = images;
  padded.data = copy;
  padded.channels *= repeats;
  for (Axis* axis : {&padded.z, &padded.y, &padded.x}) {
    axis->size = PaddedLength(*axis);
    axis->before = 0;
  }
  const Index rows = padded.batch * padded.z.size * padded.y.size;
  ParallelRanges(rows, padded.row_size(), [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      float* to = copy + row * padded.row_size();
      float* const row_end = to + padded.row_size();
      const Index slice = row / padded.y.size, y = row % padded.y.size - images.y.before;
      const Index image = slice / padded.z.size, z = slice % padded.z.size - images.z.before;
      if (0 <= z && z < images.z.size && 0 <= y && y < images.y.size) {
        const float* from = images.data + image * images.image_size() + images.Offset({z, y, 0});
        to = std::fill_n(to, images.x.before * padded.channels, 0.0f);
        if (repeats == 1) {
          to = std::copy_n(from, images.row_size(), to);
        } else {
          for (Index i = 0; i < images.row_size(); ++i) to = std::fill_n(to, repeats, from[i]);
        }
      }
      std::fill(to, row_end, 0.0f);
    }
  });
  return padded;
}

}  // namespace cpu
