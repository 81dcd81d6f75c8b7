// Depthwise convolution.
#ifndef CPU_KERNELS_COMPUTE_DEPTHWISE_H_
#define CPU_KERNELS_COMPUTE_DEPTHWISE_H_

#include "compute/direct.h"

namespace cpu {

class DepthwiseConvolution {
 public:
  // The filter's `count` is the multiplier, and its scale has depth * count numbers.
  DepthwiseConvolution(const Routines& routines, const Filter& filter);

  // The epilogue has a bias and no addend.
  void Run(const Images& images, const Epilogue& epilogue, float* out) const;

 private:
  const Routines& routines_;
  Index multiplier_;
  Floats weights_;
  // Padding can be skipped, unless its zeros would make a NaN of a weight.
  bool is_finite_ = true;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_DEPTHWISE_H_
