// Batches of NHWC images, and the windows that slide over them.
#ifndef CPU_KERNELS_COMPUTE_IMAGES_H_
#define CPU_KERNELS_COMPUTE_IMAGES_H_

#include "compute/dims.h"

namespace cpu {

struct Images {
  Index row_size() const { return x.size * channels; }
  Index image_size() const { return y.size * row_size(); }
  Dims OutputShape(Index out_channels) const { return {batch, y.outputs, x.outputs, out_channels}; }

  const float* data;
  Index batch, channels;
  Axis y, x;
};

bool IsPadded(const Images& images);

// The same windows over a copy that holds the zeros of the padding, and each channel `repeats`
// times over. The copy takes PaddedSize floats.
Index PaddedSize(const Images& images, Index repeats);
Images PadInto(const Images& images, Index repeats, float* copy);

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_IMAGES_H_
