// Calls a plugin's create, compute and destroy.
#include <condition_variable>
#include <mutex>

#include "c_api/kernel.h"
#include "c_api/request.h"
#include "executor/program.h"
#include "executor/variable.h"

struct TF_AsyncOpKernelDoneCallback {
  std::mutex mutex;
  std::condition_variable changed;
  bool done = false;
};

namespace tfhost {
namespace {

// In the order of their addresses, so that two kernels never wait for each other.
std::vector<std::unique_lock<TFHost_Mutex>> LockVariables(const TF_OpKernelContext& context) {
  std::vector<TFHost_Mutex*> mutexes;
  for (size_t i = 0; i < context.node->input_types.size(); ++i) {
    if (TFHost_Variable* variable = VariableIn(*context.inputs[i])) {
      mutexes.push_back(&variable->mutex);
    }
  }
  std::sort(mutexes.begin(), mutexes.end(), std::less<>());
  std::vector<std::unique_lock<TFHost_Mutex>> locks;
  for (TFHost_Mutex* mutex : mutexes) locks.emplace_back(*mutex);
  return locks;
}

std::vector<bool> InHostMemory(const NodeInfo& node, const std::vector<std::string>& declared) {
  std::vector<bool> on_host;
  for (const auto* arguments : {&node.arguments, &node.results}) {
    for (const NodeInfo::Argument& argument : *arguments) {
      const bool is_declared = std::count(declared.begin(), declared.end(), argument.name) > 0;
      for (int i = argument.start; i < argument.stop; ++i) {
        const int type = node.declared_types[on_host.size()] % kReferenceOffset;
        on_host.push_back(is_declared || type == TF_STRING || type == TF_RESOURCE);
      }
    }
  }
  return on_host;
}

class PluginKernel : public Kernel {
 public:
  PluginKernel(NodeInfo node, const TF_KernelBuilder& builder, void* state)
      : Kernel(std::move(node)), builder_(builder), state_(state) {}

  ~PluginKernel() override {
    TF_Status ignored;
    const SessionScope scope(node.session);
    if (builder_.destroy != nullptr) Guarded(&ignored, [&] { builder_.destroy(state_); });
  }

  void Compute(TF_OpKernelContext& context) const override {
    std::vector<TF_Tensor> copies;
    if (!builder_.accepts_unaligned) AlignInputs(context, copies);
    if (context.failed()) return;
    const SessionScope scope(node.session);
    const auto locks = LockVariables(context);
    context.changing.clear();
    if (builder_.compute != nullptr) return builder_.compute(state_, &context);
    TF_AsyncOpKernelDoneCallback callback;
    builder_.compute_async(state_, &context, &callback);
    std::unique_lock lock(callback.mutex);
    callback.changed.wait(lock, [&] { return callback.done; });
  }

 private:
  // TensorFlow promises aligned inputs, and NumPy's arrays seldom are.
  void AlignInputs(TF_OpKernelContext& context, std::vector<TF_Tensor>& copies) const {
    for (size_t i = 0; i < node.input_types.size(); ++i) {
      const TF_Tensor& input = *context.inputs[i];
      if (TF_TensorIsAligned(&input) || input.dtype == TF_STRING) continue;
      copies.reserve(node.input_types.size());
      const TF_Tensor& copy = copies.emplace_back(
          context.Allocate(input.dtype, input.dims.begin(), input.dims.rank(), context.run.status));
      if (!copy.storage) return;
      std::copy_n(input.data<char>(), input.bytes(), copy.data<char>());
      context.inputs[i] = &copies.back();
    }
  }

  bool NeedsAlignedInputs() const override { return !builder_.accepts_unaligned; }

  const TF_KernelBuilder& builder_;
  void* const state_;
};

}  // namespace
}  // namespace tfhost

void TF_RunAsyncOpKernelDoneCallback(TF_AsyncOpKernelDoneCallback* callback) {
  const std::lock_guard lock(callback->mutex);
  callback->done = true;
  callback->changed.notify_one();
}

TFHost_Kernel* tfhost_new_kernel(TFHost_Executor* executor, const TF_KernelBuilder* builder,
                                 const char* library, TF_OpKernelConstruction* node,
                                 TF_Status* status) {
  const tfhost::ThreadLimit limit(executor->threads);
  node->status = {};
  node->accepts_unaligned = builder->accepts_unaligned;
  node->node.library = library;
  node->node.in_host_memory = tfhost::InHostMemory(node->node, builder->host_memory);
  node->node.session = reinterpret_cast<uintptr_t>(executor);
  const tfhost::SessionScope scope(node->node.session);
  void* state =
      builder->create ? tfhost::Guarded(status, [&] { return builder->create(node); }) : nullptr;
  if (status->threw) return nullptr;
  auto kernel = std::make_shared<tfhost::PluginKernel>(node->node, *builder, state);
  *status = node->status;
  return status->code == TF_OK ? new TFHost_Kernel{std::move(kernel)} : nullptr;
}

void tfhost_delete_kernel(TFHost_Kernel* kernel) { delete kernel; }
