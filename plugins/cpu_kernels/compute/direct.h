// Convolution as one product for each group, straight from the image.
#ifndef CPU_KERNELS_COMPUTE_DIRECT_H_
#define CPU_KERNELS_COMPUTE_DIRECT_H_

#include "compute/images.h"
#include "compute/product.h"

namespace cpu {

struct Filter {
  const UnalignedFloat* data;  // [z, y, x, depth, count]
  Spatial extent;
  Index depth, count;
  const float* scale;              // For each output channel. May be null.
  WeightFormat format = kFloat32;  // Only DirectConvolution reads `data` as any other.
};

// Joins it to the last one if they touch.
void AppendSegment(std::vector<Segment>& segments, Segment segment);

class DirectConvolution {
 public:
  DirectConvolution(const Routines& routines, const Filter& filter, Index groups);

  // `gate` multiplies the channels of each image. Unless it is null, TakesGate must hold.
  void Run(const Images& images, const float* gate, const Epilogue& epilogue, float* out) const;
  bool TakesGate(const Images& images) const;

  const Panels& panels() const { return groups_[0]; }

 private:
  const Routines& routines_;
  Floats packed_;
  std::vector<Panels> groups_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_DIRECT_H_
