// A program: the kernels of a plan or of a function, which run one after another.
#ifndef TFHOST_RUNTIME_PROGRAM_H_
#define TFHOST_RUNTIME_PROGRAM_H_

#include "c_api/kernel.h"
#include "host/threads.h"

namespace tfhost {

class ThreadLimit {
 public:
  explicit ThreadLimit(int threads) : previous_(tfhost_set_threads(threads)) {}
  ~ThreadLimit() { tfhost_set_threads(previous_); }

 private:
  int previous_;
};

// Holds no state of a run, so many threads may run one program.
class Program {
 public:
  // The arguments are those of tfhost_new_program.
  Program(const TFHost_Executor& executor, int num_inputs, std::vector<TF_Tensor> constants,
          const std::vector<std::shared_ptr<const Kernel>>& kernels, const int* operands,
          int num_results);

  class Invocation;

  // Replaces the inputs in `values` with the results. Returns whether it succeeded.
  bool Execute(std::vector<TF_Tensor>& values, Run& run);

  int threads() const { return executor_.threads; }
  int num_inputs() const { return num_inputs_; }

 private:
  struct Operand {
    int index;  // Of a register, or of a constant.
    bool is_constant;
    bool is_last_use;
  };
  struct Output {
    int index;
    bool is_used;
  };
  struct Step {
    std::shared_ptr<const Kernel> kernel;
    std::vector<Operand> inputs;
    std::vector<Output> outputs;
    // For each input, whether the kernel may keep or overwrite it.
    std::vector<char> last_uses;
  };

  void RunStep(const Step& step, std::vector<TF_Tensor>& registers, TF_OpKernelContext& context);
  static void CheckOutputs(const Step& step, TF_OpKernelContext& context);

  const TFHost_Executor executor_;
  const int num_inputs_;
  std::vector<TF_Tensor> constants_;
  std::vector<Step> steps_;
  std::vector<Operand> results_;
  std::vector<int> read_inputs_;
  int num_registers_;
  size_t max_operands_ = 0;
  LayoutCache layouts_;
};

// The registers for running a program. A loop uses the same ones in each iteration.
class Program::Invocation {
 public:
  explicit Invocation(Program& program)
      : program_(program), registers_(program.num_registers_), operands_(program.max_operands_) {}

  // Both set the inputs. Moving leaves the program their sole owner, to change them in place.
  void Copy(const std::vector<TF_Tensor>& inputs);
  void Move(std::vector<TF_Tensor>& inputs);

  // Returns whether it succeeded. If not, this object cannot be used again.
  bool Execute(std::vector<TF_Tensor>& results, Run& run);

 private:
  void FindLayout();

  Program& program_;
  std::vector<TF_Tensor> registers_;
  std::vector<TF_Tensor*> operands_;
  // The layout is for these shapes of the inputs.
  LayoutCache::Key shapes_, new_shapes_;
  std::shared_ptr<const Layout> layout_;
};

}  // namespace tfhost

struct TFHost_Program {
  std::shared_ptr<tfhost::Program> program;
};

#endif  // TFHOST_RUNTIME_PROGRAM_H_
