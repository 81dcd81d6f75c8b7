// The runtime's view of kernels: how they are registered, made and called.
#ifndef TFHOST_RUNTIME_KERNEL_H_
#define TFHOST_RUNTIME_KERNEL_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "c_api/status.h"
#include "c_api/tensor.h"
#include "executor/arena.h"
#include "host/kernel_calls.h"

namespace tfhost {

// TensorFlow numbers the type Ref(T) as T plus this.
constexpr int kReferenceOffset = 100;

// What a kernel remembers of its node.
struct NodeInfo {
  struct Argument {
    std::string name;
    int start;
    int stop;
    bool is_list;
  };

  bool IsRefInput(size_t index) const {
    return index < input_types.size() && declared_types[index] > kReferenceOffset;
  }

  std::string name;
  std::string op;
  std::string library;  // Empty for the runtime's own kernels.
  std::vector<std::string> input_names;
  std::vector<Argument> arguments;
  std::vector<Argument> results;
  // A reference is a variable's handle here, and so of type TF_RESOURCE.
  std::vector<TF_DataType> input_types;
  std::vector<TF_DataType> output_types;
  // Both list the inputs and then the outputs, as a plugin is told of them.
  std::vector<int> declared_types;
  std::vector<bool> in_host_memory;
  int producer = 0;
  uint64_t session = 0;  // See `current_session`.
};

struct Attribute {
  // The field numbers of AttrValue. An empty list has no kind.
  enum Kind { kNone = 0, kString = 2, kInt, kFloat, kBool, kType, kShape, kTensor, kFunction = 10 };

  Kind kind = kNone;
  bool is_list = false;
  std::vector<int64_t> integers;  // Booleans and types too.
  std::vector<float> floats;
  std::vector<std::string_view> encoded;  // The other kinds.
  std::optional<TF_Tensor> shared;        // A tensor that was not encoded.
};

class Kernel {
 public:
  explicit Kernel(NodeInfo node) : node(std::move(node)) {}
  virtual ~Kernel() = default;
  virtual void Compute(TF_OpKernelContext& context) const = 0;
  virtual bool NeedsAlignedInputs() const { return false; }
  virtual bool TimesItself() const { return false; }

  const NodeInfo node;
};

// The innermost loop, and its iteration.
struct Frame {
  uint64_t id = 0;
  int64_t iteration = 0;
};

// What the kernels of a run, and of the loops in it, have in common.
struct Run {
  // Whether the host wants the run to end, in which case it has failed. Asks only now and then.
  bool IsStopped();

  int64_t step_id;
  const TFHost_Host* host;
  TF_Status* status;
  int depth;  // Of calls.
  int64_t next_check;
  Frame frame;
  std::shared_ptr<SpareBlocks> spare{};  // Made by its first loop.
};

inline void SetStatus(TF_Status* status, TF_Code code, const std::string& message) {
  TF_SetStatus(status, code, message.c_str());
}

inline void SetOk(TF_Status* status) {
  if (status->code != TF_OK) TF_SetStatus(status, TF_OK, "");
}

}  // namespace tfhost

struct TF_KernelBuilder {
  std::string op;
  std::string device;
  std::string label;
  int32_t priority = 0;
  std::multimap<std::string, TF_DataType> constraints;
  std::vector<std::string> host_memory;
  void* (*create)(TF_OpKernelConstruction*) = nullptr;
  void (*compute)(void*, TF_OpKernelContext*) = nullptr;
  void (*compute_async)(void*, TF_OpKernelContext*, TF_AsyncOpKernelDoneCallback*) = nullptr;
  void (*destroy)(void*) = nullptr;
  bool accepts_unaligned = false;
};

struct TF_OpDefinitionBuilder {
  std::string name;
  std::string description;  // For tfhost_describe_op.
  void (*infer)(TF_ShapeInferenceContext*, TF_Status*) = nullptr;
};

struct TF_OpKernelConstruction {
  tfhost::NodeInfo node;
  std::string node_def;  // `attributes` points into it.
  std::map<std::string, tfhost::Attribute, std::less<>> attributes;
  bool accepts_unaligned = false;
  TF_Status status;
};

struct TF_OpKernelContext {
  // Only the first failure counts.
  void Fail(TF_Code code, const std::string& message);
  // For a plugin that has broken the ABI's contract.
  void Breach(const std::string& what);
  bool failed() const { return run.status->code != TF_OK; }

  // Fails through `status`, and then gives a tensor with no storage.
  TF_Tensor Allocate(TF_DataType dtype, const int64_t* dims, int rank, TF_Status* status);

  // Whether the input's value is the kernel's to keep or overwrite.
  bool IsLastUse(int index) const { return last_uses[index]; }

  tfhost::Run& run;
  tfhost::RunMemory& memory;
  const tfhost::NodeInfo* node = nullptr;
  TF_Tensor** inputs = nullptr;
  TF_Tensor** outputs = nullptr;
  const char* last_uses = nullptr;
  // The last uses whose memory nothing else shared when the call began.
  uint64_t forwardable = 0;
  // The storage of the variables that the kernel has been given to write to.
  std::vector<const void*> changing{};
};

struct TFHost_Executor {
  int threads;
  std::shared_ptr<tfhost::ArenaPool> arenas;
};

struct TFHost_Kernel {
  std::shared_ptr<const tfhost::Kernel> kernel;
};

#endif  // TFHOST_RUNTIME_KERNEL_H_
