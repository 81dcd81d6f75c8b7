#include "executor/program.h"

#include <cxxabi.h>
#include <time.h>

#include <atomic>
#include <new>
#include <numeric>
#include <utility>

namespace tfhost {
namespace {

// Asking the host takes the GIL, which may mean waiting for another thread.
constexpr int64_t kCheckNanoseconds = 50'000'000;

int64_t Nanoseconds(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

// A few milliseconds behind, and cheap enough to read before every kernel.
int64_t CoarseNanoseconds() { return Nanoseconds(CLOCK_MONOTONIC_COARSE); }

int64_t NextCheck(const TFHost_Host& host) {
  return std::min(CoarseNanoseconds() + kCheckNanoseconds, host.deadline);
}

// A run that a NumPy kernel starts is part of the run that called that kernel.
class CurrentRun {
 public:
  CurrentRun(const TFHost_Host* host, TF_Status* status)
      : run{current_ ? current_->step_id : ++steps_,
            host,
            status,
            current_ ? current_->depth : 0,
            NextCheck(*host),
            current_ ? current_->frame : Frame{}},
        enclosing_(std::exchange(current_, &run)) {}
  ~CurrentRun() { current_ = enclosing_; }

  Run run;

 private:
  static inline std::atomic<int64_t> steps_{0};
  static inline thread_local Run* current_ = nullptr;
  Run* const enclosing_;
};

// Call only while handling an exception.
void FailWithException(TF_OpKernelContext& context) {
  try {
    throw;
  } catch (const abi::__forced_unwind&) {
    throw;  // Python ends a daemon thread in this way if it asks for the GIL during the exit.
  } catch (const std::bad_alloc&) {
    context.Fail(TF_RESOURCE_EXHAUSTED, "out of memory");
  } catch (...) {
    TF_Status thrown;
    SetStatusFromException(&thrown);
    context.Breach("threw " + thrown.message);
  }
}

// Inside a loop, the kernel that failed has named itself already.
void Blame(const NodeInfo& node, TF_Status* status) {
  status->payloads.insert({{"node", node.name}, {"op", node.op}, {"library", node.library}});
}

}  // namespace

bool Run::IsStopped() {
  if (CoarseNanoseconds() < next_check) return false;
  next_check = NextCheck(*host);
  if (!host->is_stopped(host->data)) return false;
  SetStatus(status, TF_CANCELLED, "stopped");
  return true;
}

Program::Program(const TFHost_Executor& executor, int num_inputs, std::vector<TF_Tensor> constants,
                 const std::vector<std::shared_ptr<const Kernel>>& kernels, const int* operands,
                 int num_results)
    : executor_(executor),
      num_inputs_(num_inputs),
      constants_(std::move(constants)),
      num_registers_(num_inputs) {
  const int first_computed = num_inputs + static_cast<int>(constants_.size());
  int num_values = first_computed;
  int num_operands = num_results;
  for (const auto& kernel : kernels) {
    num_values += kernel->node.output_types.size();
    num_operands += kernel->node.input_types.size();
  }
  std::vector<int> uses_left(num_values);
  for (int i = 0; i < num_operands; ++i) ++uses_left[operands[i]];
  for (int i = 0; i < num_inputs; ++i) {
    if (uses_left[i] > 0) read_inputs_.push_back(i);
  }

  // A register is used again once its value has been read for the last time.
  std::vector<int> register_of(num_values);
  std::iota(register_of.begin(), register_of.begin() + num_inputs, 0);
  std::vector<int> vacant;
  const auto read = [&]() -> Operand {
    const int value = *operands++;
    if (value >= num_inputs && value < first_computed) return {value - num_inputs, true, false};
    return {register_of[value], false, --uses_left[value] == 0};
  };

  std::vector<const Step*> last_reader(num_values);
  steps_.reserve(kernels.size());
  int value = first_computed;
  for (const auto& kernel : kernels) {
    Step& step = steps_.emplace_back(Step{kernel, {}, {}, {}});
    for (size_t i = 0; i < kernel->node.output_types.size(); ++i, ++value) {
      if (vacant.empty()) vacant.push_back(num_registers_++);
      step.outputs.push_back({register_of[value] = vacant.back(), uses_left[value] > 0});
      vacant.pop_back();
    }
    for (size_t i = 0; i < kernel->node.input_types.size(); ++i) {
      // A value that is several of the inputs must stay as it is.
      const bool is_repeated = std::exchange(last_reader[*operands], &step) == &step;
      const Operand& input = step.inputs.emplace_back(read());
      step.last_uses.push_back(input.is_last_use && !is_repeated);
      if (input.is_last_use) vacant.push_back(input.index);
      if (input.is_constant && kernel->NeedsAlignedInputs()) {
        TF_Tensor& constant = constants_[input.index];
        if (!TF_TensorIsAligned(&constant)) constant = CopyToHeap(constant);
      }
    }
    for (const Output& output : step.outputs) {
      if (!output.is_used) vacant.push_back(output.index);
    }
    max_operands_ = std::max(max_operands_, step.inputs.size() + step.outputs.size());
  }
  for (int i = 0; i < num_results; ++i) results_.push_back(read());
}

bool Program::Execute(std::vector<TF_Tensor>& values, Run& run) {
  Invocation invocation(*this);
  invocation.Move(values);
  return invocation.Execute(values, run);
}

void Program::Invocation::Copy(const std::vector<TF_Tensor>& inputs) {
  for (int i : program_.read_inputs_) registers_[i] = inputs[i];
}

void Program::Invocation::Move(std::vector<TF_Tensor>& inputs) {
  for (int i : program_.read_inputs_) registers_[i] = std::move(inputs[i]);
  inputs.clear();
}

void Program::Invocation::FindLayout() {
  new_shapes_.clear();
  new_shapes_.reserve(4 * program_.read_inputs_.size());
  for (int i : program_.read_inputs_) {
    new_shapes_.push_back(registers_[i].dims.rank());
    for (int64_t size : registers_[i].dims) new_shapes_.push_back(size);
  }
  if (layout_ && new_shapes_ == shapes_) return;
  shapes_.swap(new_shapes_);
  layout_ = program_.layouts_.Find(shapes_);
}

bool Program::Invocation::Execute(std::vector<TF_Tensor>& results, Run& run) {
  FindLayout();
  ArenaPool& arenas = *program_.executor_.arenas;
  const auto memory = std::make_shared<RunMemory>(layout_, arenas, run.spare.get());
  TF_OpKernelContext context{run, *memory};
  context.inputs = operands_.data();
  for (const Step& step : program_.steps_) {
    if (run.IsStopped()) return false;
    const NodeInfo& node = step.kernel->node;
    const bool is_timed = run.host->record && !step.kernel->TimesItself();
    const int64_t start = is_timed ? Nanoseconds() : 0;
    program_.RunStep(step, registers_, context);
    if (is_timed) {
      run.host->record(run.host->data, node.name.c_str(), node.op.c_str(), start, Nanoseconds());
    }
    if (context.failed()) {
      Blame(node, run.status);
      return false;
    }
  }

  // Each value is released after its last use, so this leaves the registers empty.
  results.clear();
  for (const Operand& result : program_.results_) {
    TF_Tensor& tensor = (result.is_constant ? program_.constants_ : registers_)[result.index];
    if (result.is_last_use) {
      results.push_back(std::move(tensor));
    } else {
      results.push_back(tensor);
    }
  }
  if (!memory->Finish(program_.layouts_, shapes_, arenas)) layout_.reset();
  return true;
}

void Program::RunStep(const Step& step, std::vector<TF_Tensor>& registers,
                      TF_OpKernelContext& context) {
  context.node = &step.kernel->node;
  context.outputs = context.inputs + step.inputs.size();
  context.last_uses = step.last_uses.data();
  context.forwardable = 0;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Operand& input = step.inputs[i];
    TF_Tensor* tensor = &(input.is_constant ? constants_ : registers)[input.index];
    context.inputs[i] = tensor;
    if (i < 64 && step.last_uses[i]) context.forwardable |= uint64_t{tensor->is_sole_owner()} << i;
  }
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    context.outputs[i] = &registers[step.outputs[i].index];
  }

  try {
    step.kernel->Compute(context);
  } catch (...) {
    FailWithException(context);
  }
  const bool is_plugin = !context.node->library.empty();
  if (is_plugin && !context.failed()) CheckOutputs(step, context);

  for (const Operand& input : step.inputs) {
    if (input.is_last_use) registers[input.index].storage.reset();
  }
  for (const Output& output : step.outputs) {
    if (!output.is_used) registers[output.index].storage.reset();
  }
}

void Program::CheckOutputs(const Step& step, TF_OpKernelContext& context) {
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    if (!step.outputs[i].is_used) continue;
    const TF_Tensor& output = *context.outputs[i];
    const TF_DataType expected = context.node->output_types[i];
    if (!output.storage) {
      context.Breach("returned without setting output " + std::to_string(i) + " or failing");
    } else if (output.dtype != expected) {
      context.Breach("made output " + std::to_string(i) + " " + TypeName(output.dtype) +
                     ", and the op's definition says " + TypeName(expected));
    } else if (ElementSize(expected) != 0 &&
               ByteSize(expected, output.dims.begin(), output.dims.rank()).value_or(SIZE_MAX) >
                   output.storage->size) {
      context.Breach("gave output " + std::to_string(i) + " the shape " + output.dims.text() +
                     ", which its memory cannot hold");
    }
  }
}

}  // namespace tfhost

TFHost_Executor* tfhost_new_executor(int threads) {
  return new TFHost_Executor{threads, std::make_shared<tfhost::ArenaPool>()};
}

void tfhost_delete_executor(TFHost_Executor* executor) { delete executor; }

TFHost_Program* tfhost_new_program(TFHost_Executor* executor, int num_inputs, TF_Tensor** constants,
                                   int num_constants, TFHost_Kernel** kernels, int num_kernels,
                                   const int* operands, int num_results) {
  std::vector<TF_Tensor> values;
  for (int i = 0; i < num_constants; ++i) {
    values.push_back(std::move(*constants[i]));
    delete constants[i];
  }
  std::vector<std::shared_ptr<const tfhost::Kernel>> steps;
  for (int i = 0; i < num_kernels; ++i) steps.push_back(kernels[i]->kernel);
  return new TFHost_Program{std::make_shared<tfhost::Program>(
      *executor, num_inputs, std::move(values), steps, operands, num_results)};
}

void tfhost_delete_program(TFHost_Program* program) { delete program; }

void tfhost_run_program(TFHost_Program* handle, TF_Tensor** inputs, TF_Tensor** results,
                        const TFHost_Host* host, TF_Status* status) {
  tfhost::CurrentRun current(host, status);
  tfhost::Program& program = *handle->program;
  const tfhost::ThreadLimit limit(program.threads() ? program.threads() : host->threads);
  try {
    std::vector<TF_Tensor> values;
    values.reserve(program.num_inputs());
    for (int i = 0; i < program.num_inputs(); ++i) {
      values.push_back(std::move(*inputs[i]));
      delete inputs[i];
    }
    if (!program.Execute(values, current.run)) return;
    for (TF_Tensor& value : values) {
      // A run that departed from its layout can leave a result in an arena, all of which it holds.
      *results++ =
          new TF_Tensor(value.storage->in_arena ? tfhost::CopyToHeap(value) : std::move(value));
    }
  } catch (const std::bad_alloc&) {
    TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
  }
}
