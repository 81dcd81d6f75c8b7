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

  // The same for the result of a pointwise convolution, which is made a few rows at a time and so
  // never leaves the cache. `images` is the input of that convolution.
  void RunAfter(const DirectConvolution& pointwise, const Epilogue& pointwise_epilogue,
                const Images& images, const Epilogue& epilogue, float* out) const;
  bool CanRunAfterPointwise() const { return multiplier_ == 1 && is_finite_; }

 private:
  // Some channels of an image, of which row y is at `data + y % height * width * channels`.
  struct Ring {
    const float* data;
    Index height, first_channel, channels;
  };

  // `rows` is room for a pointer for each row of the window.
  void RunRow(const Ring& ring, const Images& images, Index y, const Epilogue& epilogue,
              const float** rows, float* out_image) const;

  const Routines& routines_;
  Index channels_;
  Index multiplier_;
  Floats weights_;
  // Padding can be skipped only if all weights are finite, since zero times infinity is NaN.
  bool is_finite_ = true;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_DEPTHWISE_H_
