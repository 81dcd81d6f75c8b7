// The attributes that convolutions and pools share.
#ifndef CPU_KERNELS_OPS_WINDOW_H_
#define CPU_KERNELS_OPS_WINDOW_H_

#include "compute/images.h"
#include "ops/kernel.h"

namespace cpu {

struct Pair {
  Index y, x;
};

// The middle of an attribute of the form [1, y, x, 1]. Declines any other form.
Pair SpatialPair(const Node& node, const char* name);

class Window {
 public:
  explicit Window(const Node& node);

  Images Over(const float* data, const Dims& shape, Pair extent) const;

  bool IsDense() const;
  bool HasPaddingWithin(Pair extent) const;

 private:
  struct Movement {
    Index stride, dilation = 1, before = 0, after = 0;
  };
  Axis Along(const Movement& movement, Index size, Index extent) const;

  bool is_same_;
  Movement y_, x_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_WINDOW_H_
