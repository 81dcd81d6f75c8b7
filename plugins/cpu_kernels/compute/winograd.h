// 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3), which multiplies a quarter as often.
// In 3-D, the slices under the filter count as more channels.
#ifndef CPU_KERNELS_COMPUTE_WINOGRAD_H_
#define CPU_KERNELS_COMPUTE_WINOGRAD_H_

#include "compute/direct.h"

namespace cpu {

class WinogradConvolution {
 public:
  // `pixels` is the size of an output image, or 0 if that is not known.
  static bool Wins(const Filter& filter, Spatial strides, Spatial dilations, Index pixels);

  WinogradConvolution(const Routines& routines, const Filter& filter);

  // False if a NaN or an infinity came up. It will have spread too far, so discard the output.
  bool Run(const Images& images, const Epilogue& epilogue, float* out) const;

 private:
  class Job;

  const Routines& routines_;
  Index channels_, depth_;
  // The rows of a panel go by plane, then by input channel.
  Panels panels_;
  Floats packed_;
  Floats zeros_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_WINOGRAD_H_
