// Aligned, uninitialised memory.
#ifndef CPU_KERNELS_COMPUTE_MEMORY_H_
#define CPU_KERNELS_COMPUTE_MEMORY_H_

#include <memory>

#include "simd/routines.h"

namespace cpu {

// A constant may be a view of the model's file, at any address.
using UnalignedFloat __attribute__((aligned(1))) = float;

class Floats {
 public:
  Floats() = default;
  explicit Floats(Index count);
  // A copy, followed by enough zeros that whole vectors can be read from it.
  Floats(const UnalignedFloat* values, Index count);

  float* data() const { return data_.get(); }
  Index size() const { return data_ ? data_.get_deleter().count : 0; }

 private:
  struct Release {
    void operator()(float* data) const;
    Index count;
  };
  std::unique_ptr<float, Release> data_;
};

// Working memory. Each thread keeps what it used last, which is then likely still in its cache.
class Scratch {
 public:
  explicit Scratch(Index count);
  Scratch(const Scratch&) = delete;
  ~Scratch();

  float* data() const { return floats_.data(); }

 private:
  Floats floats_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_MEMORY_H_
