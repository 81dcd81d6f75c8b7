// Batches of images or volumes with the channels last, and the windows that slide over them.
#ifndef CPU_KERNELS_COMPUTE_IMAGES_H_
#define CPU_KERNELS_COMPUTE_IMAGES_H_

#include "compute/dims.h"

namespace cpu {

// A number for the depth, the height and the width.
struct Spatial {
  Index Volume() const { return z * y * x; }

  Index z, y, x;
};

// An image has rank 4 and one slice along z, and a volume has rank 5.
struct Images {
  Index row_size() const { return x.size * channels; }
  Index slice_size() const { return y.size * row_size(); }
  Index image_size() const { return z.size * slice_size(); }
  Index Offset(Spatial at) const { return ((at.z * y.size + at.y) * x.size + at.x) * channels; }
  Dims OutputShape(Index out_channels) const {
    if (rank == 5) return {batch, z.outputs, y.outputs, x.outputs, out_channels};
    return {batch, y.outputs, x.outputs, out_channels};
  }

  const float* data;
  Index batch, channels;
  Axis z, y, x;
  int rank;
};

bool IsPadded(const Images& images);

// The same windows over a copy that holds the zeros of the padding, and each channel `repeats`
// times over. The copy takes PaddedSize floats.
Index PaddedSize(const Images& images, Index repeats);
Images PadInto(const Images& images, Index repeats, float* copy);

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_IMAGES_H_
