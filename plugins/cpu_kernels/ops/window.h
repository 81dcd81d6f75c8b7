// The attributes that convolutions and pools share, in two or three dimensions.
#ifndef CPU_KERNELS_OPS_WINDOW_H_
#define CPU_KERNELS_OPS_WINDOW_H_

#include <functional>

#include "compute/images.h"
#include "ops/kernel.h"

namespace cpu {

class Window {
 public:
  explicit Window(const Node& node);

  int rank() const { return rank_; }
  Spatial strides() const { return strides_; }
  Spatial dilations() const { return dilations_; }
  bool HasPaddingWithin(Spatial extent) const;

  // Reads an attribute that has 1 for the batch and the channels. Declines any other.
  Spatial SpatialPart(const Node& node, const char* name) const;

  // `shape` has the channels last.
  Images Over(const float* data, const Dims& shape, Spatial extent) const;

  // Kernels compute with the channels last. These convert from and to the node's data format.
  struct Input {
    const float* data;
    Dims shape;
    Floats copy;
  };
  Dims ChannelsLast(const Dims& shape) const;
  Input Read(const Tensor& tensor) const;
  // Allocates the output. Unless that is empty, `compute` fills it.
  void Write(const Context& context, const Dims& shape,
             const std::function<void(float*)>& compute) const;

 private:
  Spatial SpatialOf(const Dims& values, Index along_no_axis) const;
  Axis Along(Index Spatial::* axis, Spatial size, Spatial extent) const;

  int rank_;
  bool channels_first_, is_same_;
  Spatial strides_, dilations_{1, 1, 1}, before_{}, after_{};
};

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_WINDOW_H_
