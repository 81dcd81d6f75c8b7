// Elementwise ops. A stock op is a chain of one step.
#include "compute/program.h"
#include "ops/fused.h"

namespace cpu {
namespace {

Program ProgramOf(const Node& node) {
  if (node.op() == "_HostElementwise") return ChainOf(node, node.Int("N"));
  const bool adds = node.op() == "AddV2" || node.op() == "BiasAdd";
  const ElementwiseFunction& function = FindFunction(ChooseRoutines(), adds ? "Add" : node.op());
  std::vector<float> constants;
  if (function.operands == ElementwiseFunction::kOneAndScalar)
    constants.push_back(node.Float("alpha"));
  Program program(function.operands == ElementwiseFunction::kTwo ? 2 : 1, constants);
  program.AddStep(function, 0, 1);
  return program;
}

class Elementwise : public Kernel {
 public:
  explicit Elementwise(const Node& node) : program_(ProgramOf(node)) {}

  void Compute(const Context& context) const override {
    const int count = context.inputs();
    Require(count == program_.inputs(), "expected ", program_.inputs(), " inputs");
    // Not std::optional, whose storage GCC would clear on every call.
    Tensor inputs[Program::kMaxInputs];
    Operand operands[Program::kMaxInputs];
    Dims shape;
    for (int i = 0; i < count; ++i) {
      const Tensor& input = inputs[i] = context.Input(i);
      operands[i] = {input.floats(), input.shape()};
      shape = Broadcast(shape, input.shape());
    }
    int whole[Program::kMaxInputs], whole_count = 0;
    for (int i = 0; i < count; ++i) {
      if (operands[i].shape == shape) whole[whole_count++] = i;
    }
    program_.Run(operands, shape, context.OutputOver(whole, whole_count, shape).floats());
  }

 private:
  Program program_;
};

class BiasAdd : public Elementwise {
 public:
  explicit BiasAdd(const Node& node) : Elementwise(node) {
    DeclineUnless(node.String("data_format") == "NHWC", "NHWC");
  }

  void Compute(const Context& context) const override {
    const Dims value = context.Input(0).shape(), bias = context.Input(1).shape();
    Require(value.size() >= 2, "the input must have rank 2 or more, not ", value);
    Require(bias == Dims{value.back()}, "the bias must have shape ", Dims{value.back()}, ", not ",
            bias);
    Elementwise::Compute(context);
  }
};

}  // namespace

void RegisterElementwise() {
#define REGISTER_STEP(op) REGISTER_KERNEL(op, Elementwise, Types::kFloat)
  REGISTER_STEP("Abs");
  REGISTER_STEP("Add");
  REGISTER_STEP("AddV2");
  REGISTER_STEP("Elu");
  REGISTER_STEP("Erf");
  REGISTER_STEP("Erfc");
  REGISTER_STEP("Exp");
  REGISTER_STEP("LeakyRelu");
  REGISTER_STEP("Log");
  REGISTER_STEP("Log1p");
  REGISTER_STEP("Maximum");
  REGISTER_STEP("Minimum");
  REGISTER_STEP("Mul");
  REGISTER_STEP("Neg");
  REGISTER_STEP("RealDiv");
  REGISTER_STEP("Reciprocal");
  REGISTER_STEP("Relu");
  REGISTER_STEP("Relu6");
  REGISTER_STEP("Rsqrt");
  REGISTER_STEP("Sigmoid");
  REGISTER_STEP("Softplus");
  REGISTER_STEP("Sqrt");
  REGISTER_STEP("Square");
  REGISTER_STEP("SquaredDifference");
  REGISTER_STEP("Sub");
  REGISTER_STEP("Tanh");
#undef REGISTER_STEP
  REGISTER_KERNEL("BiasAdd", BiasAdd, Types::kFloat);
  REGISTER_KERNEL("_HostElementwise", Elementwise, Types::kNone);
}

}  // namespace cpu
