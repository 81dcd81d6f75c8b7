// What the fused ops with constant weights share: activation(result * scale + bias + residual).
#ifndef CPU_KERNELS_OPS_FUSED_H_
#define CPU_KERNELS_OPS_FUSED_H_

#include <functional>

#include "compute/program.h"
#include "ops/kernel.h"

namespace cpu {

// An attribute with a number for each channel.
Floats PerChannel(const Node& node, const std::string& name, Index channels);

// The chain in the attributes `constants`, `steps` and `operands`.
Program ChainOf(const Node& node, Index inputs);

// out = step(x, y), broadcast to `shape`.
void ApplyBinary(const Routines& routines, const char* step, const Operand& x, const Operand& y,
                 const Dims& shape, float* out);

class Finishing {
 public:
  // `prefix` starts the names of the attributes.
  Finishing(const Routines& routines, const Node& node, Index channels,
            const std::string& prefix = "");

  const float* scale() const { return scale_.data(); }
  Epilogue epilogue() const { return {bias_.data(), nullptr, activation_}; }

  // Allocates the output, for `compute` to fill with a result of this shape. Any residual is the
  // last input.
  void Run(const Context& context, const Dims& shape,
           const std::function<void(const Epilogue&, float*)>& compute) const;

 private:
  const Routines& routines_;
  Floats scale_, bias_;
  Activation activation_;
  bool has_residual_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_FUSED_H_
