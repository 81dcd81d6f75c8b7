#include "ops/fused.h"

namespace cpu {

Floats PerChannel(const Node& node, const std::string& name, Index channels) {
  const Tensor tensor = node.Constant(name.c_str());
  Require(tensor.shape() == Dims{channels}, name, " must have shape ", Dims{channels}, ", not ",
          tensor.shape());
  return Floats(tensor.unaligned_floats(), channels);
}

Program ChainOf(const Node& node, Index inputs) {
  Program program(inputs, node.FloatList("constants"));
  const std::vector<std::string> steps = node.StringList("steps");
  const std::vector<Index> operands = node.IntList("operands");
  Require(!steps.empty() && operands.size() == 2 * steps.size(),
          "there must be a step, and two operands for each");
  for (size_t i = 0; i < steps.size(); ++i) {
    program.AddStep(FindFunction(ChooseRoutines(), steps[i]), operands[2 * i], operands[2 * i + 1]);
  }
  return program;
}

void ApplyBinary(const Routines& routines, const char* step, const Operand& x, const Operand& y,
                 const Dims& shape, float* out) {
  Program program(2, {});
  program.AddStep(FindFunction(routines, step), 0, 1);
  const Operand operands[] = {x, y};
  program.Run(operands, shape, out);
}

Finishing::Finishing(const Routines& routines, const Node& node, Index channels,
                     const std::string& prefix)
    : routines_(routines),
      scale_(PerChannel(node, prefix + "scale", channels)),
      bias_(PerChannel(node, prefix + "bias", channels)),
      activation_(routines, node.String((prefix + "activation").c_str()),
                  node.Float((prefix + "alpha").c_str())) {
  const Index residuals = node.Has("num_residuals") ? node.Int("num_residuals") : 0;
  Require(residuals <= 1, "there can be one residual at most");
  has_residual_ = residuals == 1;
}

void Finishing::Run(const Context& context, const Dims& shape,
                    const std::function<void(const Epilogue&, float*)>& compute) const {
  const bool is_empty = shape.Elements() == 0;
  if (!has_residual_) {
    const Tensor out = context.Output(shape);
    if (!is_empty) compute(epilogue(), out.floats());
    return;
  }
  const Tensor residual = context.Input(context.inputs() - 1);
  if (residual.shape() == shape) {
    const Tensor out = context.Output(shape);
    if (!is_empty) compute({bias_.data(), residual.floats(), activation_}, out.floats());
    return;
  }
  // The residual's shape, unknown during fusion, differs from the result's. Add it separately.
  const Tensor out = context.Output(Broadcast(shape, residual.shape()));
  if (out.size() == 0) return;
  const Floats result(shape.Elements());
  compute({bias_.data(), nullptr, {}}, result.data());
  ApplyBinary(routines_, "Add", {result.data(), shape}, {residual.floats(), residual.shape()},
              out.shape(), out.floats());
  activation_.Apply(out.floats(), out.size());
}

}  // namespace cpu
