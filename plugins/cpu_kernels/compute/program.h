// Chains of elementwise steps, run a block at a time so that intermediate values stay in the cache.
#ifndef CPU_KERNELS_COMPUTE_PROGRAM_H_
#define CPU_KERNELS_COMPUTE_PROGRAM_H_

#include <string_view>
#include <vector>

#include "compute/dims.h"

namespace cpu {

// Declines the node if no function has that name.
const ElementwiseFunction& FindFunction(const Routines& routines, std::string_view name);

struct Operand {
  const float* data;
  Dims shape;
};

class Program {
 public:
  static constexpr int kMaxInputs = 8;
  static constexpr int kMaxValues = 48;

  // Values are numbered: the inputs, then the constants, then the result of each step.
  Program(Index inputs, std::vector<float> constants);
  void AddStep(const ElementwiseFunction& function, Index x, Index y);
  Index inputs() const { return inputs_; }

  // The inputs must broadcast to `shape`. `out` may be one of those that have that shape.
  void Run(const Operand* inputs, const Dims& shape, float* out) const;

 private:
  struct Instruction {
    const ElementwiseFunction* function;
    Index x, y;
  };
  class Reader;

  void RunRange(const Reader* readers, Index block, Index begin, Index end, float* out) const;

  Index inputs_;
  std::vector<float> constants_;
  std::vector<Instruction> instructions_;
};

// What a convolution or product applies to its result.
class Activation {
 public:
  Activation() = default;
  Activation(const Routines& routines, std::string_view name, float alpha);

  // A kernel applies the clamp in registers, and then calls Finish for any other activation.
  Clamp clamp() const { return clamp_; }
  void Finish(float* data, Index rows, Index columns, Index stride) const;

  // The whole activation, for a kernel that applies no clamp.
  void Apply(float* data, Index count) const;

 private:
  const ElementwiseFunction* function_ = nullptr;
  bool is_clamp_ = true;
  Clamp clamp_;
  float alpha_ = 0;
};

struct Epilogue {
  const float* bias = nullptr;    // Readable as whole vectors.
  const float* addend = nullptr;  // Laid out as the output is.
  Activation activation;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_PROGRAM_H_
