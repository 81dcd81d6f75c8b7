// While, If, Case and calls. Each of their functions is a program.
#include "executor/built_ins.h"
#include "executor/program.h"

namespace tfhost {
namespace {

using Values = std::vector<TF_Tensor>;

// The condition is a boolean or an integer. One that is no scalar is true if it has elements.
bool IsTrue(const TF_Tensor& condition) {
  if (condition.dims.rank() > 0) return condition.bytes() > 0;
  const char* bytes = condition.data<char>();
  return std::any_of(bytes, bytes + condition.bytes(), [](char byte) { return byte != 0; });
}

std::string WithCommas(int64_t number) {
  std::string digits = std::to_string(number);
  for (int at = static_cast<int>(digits.size()) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

class ControlKernel : public Kernel {
 public:
  ControlKernel(NodeInfo node, TFHost_Control control,
                std::vector<std::shared_ptr<Program>> functions)
      : Kernel(std::move(node)), control_(control), functions_(std::move(functions)) {}

  void Compute(Context& context) const override {
    if (context.run.depth == TFHOST_MAX_CALL_DEPTH) {
      return context.Fail(
          TF_RESOURCE_EXHAUSTED,
          "calls are nested more than " + std::to_string(TFHOST_MAX_CALL_DEPTH) + " deep");
    }
    // Moving the arguments leaves the function their sole owner, so it can change them in place.
    Values values;
    const bool has_selector = control_ == TFHOST_IF || control_ == TFHOST_CASE;
    for (size_t i = has_selector; i < node.input_types.size(); ++i) {
      values.push_back(context.IsLastUse(i) ? std::move(*context.inputs[i]) : *context.inputs[i]);
    }
    const Frame outer = context.run.frame;
    ++context.run.depth;
    const bool succeeded = control_ == TFHOST_WHILE ? Loop(values, context) : Call(values, context);
    --context.run.depth;
    context.run.frame = outer;
    if (!succeeded) return;
    for (size_t i = 0; i < values.size(); ++i) *context.outputs[i] = std::move(values[i]);
  }

 private:
  bool Call(Values& values, Context& context) const {
    size_t chosen = 0;
    if (control_ == TFHOST_IF) {
      chosen = IsTrue(*context.inputs[0]) ? 0 : 1;
    } else if (control_ == TFHOST_CASE) {
      const TF_Tensor& index = *context.inputs[0];
      if (index.dims.rank() != 0) {
        context.Fail(TF_INVALID_ARGUMENT,
                     "the branch index has shape " + index.dims.text() + ", not []");
        return false;
      }
      // Any index out of range, a negative one too, takes the last branch.
      chosen = std::min(static_cast<size_t>(IntegerAt(index, 0)), functions_.size() - 1);
    }
    return functions_[chosen]->Execute(values, context.run);
  }

  bool Loop(Values& carried, Context& context) const {
    const int64_t limit = context.run.host->max_iterations;
    if (!context.run.spare) context.run.spare = std::make_shared<SpareBlocks>();
    Program::Invocation test(*functions_[0]), body(*functions_[1]);
    Values condition, invariants;
    for (int64_t iteration = 0; !context.run.IsStopped(); ++iteration) {
      context.run.frame = {reinterpret_cast<uintptr_t>(this), iteration};
      test.Copy(carried);
      if (!test.Execute(condition, context.run)) return false;
      if (!IsTrue(condition[0])) return true;
      if (iteration == limit) {
        context.Fail(TF_RESOURCE_EXHAUSTED,
                     "the loop is past the limit of " + WithCommas(limit) +
                         " iterations; --max-iterations (max_iterations= in Python) raises it");
        return false;
      }
      if (iteration == 0 && functions_.size() > 2) {
        if (!functions_[2]->Execute(invariants = carried, context.run)) return false;
      }
      carried.insert(carried.end(), invariants.begin(), invariants.end());
      body.Move(carried);
      if (!body.Execute(carried, context.run)) return false;
    }
    return false;
  }

  const TFHost_Control control_;
  const std::vector<std::shared_ptr<Program>> functions_;
};

}  // namespace
}  // namespace tfhost

TFHost_Kernel* tfhost_new_control(TF_OpKernelConstruction* node, TFHost_Control control,
                                  TFHost_Program** functions, int num_functions) {
  std::vector<std::shared_ptr<tfhost::Program>> programs;
  for (int i = 0; i < num_functions; ++i) programs.push_back(functions[i]->program);
  return new TFHost_Kernel{
      std::make_shared<tfhost::ControlKernel>(node->node, control, std::move(programs))};
}
