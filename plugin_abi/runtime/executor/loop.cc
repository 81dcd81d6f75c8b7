// While, for a condition and a body that are both programs.
#include "executor/program.h"

namespace tfhost {
namespace {

constexpr int64_t kInterruptCheckNanoseconds = 100'000'000;

class Loop : public Kernel {
 public:
  Loop(NodeInfo node, std::shared_ptr<Program> condition, std::shared_ptr<Program> body,
       int64_t max_iterations)
      : Kernel(std::move(node)),
        condition_(std::move(condition)),
        body_(std::move(body)),
        max_iterations_(max_iterations) {}

  void Compute(TF_OpKernelContext& context) const override {
    std::vector<TF_Tensor> carried, verdict;
    for (size_t i = 0; i < node.input_types.size(); ++i) {
      carried.push_back(context.IsLastUse(i) ? std::move(*context.inputs[i]) : *context.inputs[i]);
    }
    const TFHost_Observer& observer = *context.run.observer;
    int64_t last_check = Nanoseconds();
    for (int64_t iteration = 0;; ++iteration) {
      verdict = carried;
      if (!condition_->Execute(verdict, context.run)) return;
      if (!IsTrue(verdict[0])) break;
      if (iteration == max_iterations_) {
        return context.Fail(TF_RESOURCE_EXHAUSTED, "the loop is past the limit of " +
                                                       WithCommas(max_iterations_) + " iterations");
      }
      if (!body_->Execute(carried, context.run)) return;
      if (const int64_t now = Nanoseconds(); now - last_check > kInterruptCheckNanoseconds) {
        last_check = now;
        if (observer.is_interrupted(observer.data))
          return context.Fail(TF_CANCELLED, "interrupted");
      }
    }
    for (size_t i = 0; i < carried.size(); ++i) *context.outputs[i] = std::move(carried[i]);
  }

 private:
  // The condition is boolean. One that is no scalar is true if it has elements.
  static bool IsTrue(const TF_Tensor& condition) {
    return condition.dims.rank() == 0 ? *condition.data<char>() != 0 : condition.bytes() > 0;
  }

  static std::string WithCommas(int64_t number) {
    std::string digits = std::to_string(number);
    for (int at = static_cast<int>(digits.size()) - 3; at > 0; at -= 3) digits.insert(at, ",");
    return digits;
  }

  const std::shared_ptr<Program> condition_;
  const std::shared_ptr<Program> body_;
  const int64_t max_iterations_;
};

}  // namespace
}  // namespace tfhost

TFHost_Kernel* tfhost_new_loop(TF_OpKernelConstruction* node, TFHost_Program* condition,
                               TFHost_Program* body, int64_t max_iterations) {
  return new TFHost_Kernel{std::make_shared<tfhost::Loop>(node->node, condition->program,
                                                          body->program, max_iterations)};
}
