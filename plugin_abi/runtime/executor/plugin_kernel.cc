// Calls a plugin's create, compute and destroy.
#include <condition_variable>
#include <mutex>

#include "c_api/kernel.h"
#include "executor/program.h"

struct TF_AsyncOpKernelDoneCallback {
  std::mutex mutex;
  std::condition_variable changed;
  bool done = false;
};

namespace tfhost {
namespace {

class PluginKernel : public Kernel {
 public:
  PluginKernel(NodeInfo node, const TF_KernelBuilder& builder, void* state)
      : Kernel(std::move(node)), builder_(builder), state_(state) {}

  ~PluginKernel() override {
    TF_Status ignored;
    if (builder_.destroy != nullptr) Guarded(&ignored, [&] { builder_.destroy(state_); });
  }

  void Compute(TF_OpKernelContext& context) const override {
    std::vector<TF_Tensor> copies;
    if (!builder_.accepts_unaligned) AlignInputs(context, copies);
    if (context.failed()) return;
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
  void* state =
      builder->create ? tfhost::Guarded(status, [&] { return builder->create(node); }) : nullptr;
  if (status->threw) return nullptr;
  auto kernel = std::make_shared<tfhost::PluginKernel>(node->node, *builder, state);
  *status = node->status;
  return status->code == TF_OK ? new TFHost_Kernel{std::move(kernel)} : nullptr;
}

void tfhost_delete_kernel(TFHost_Kernel* kernel) { delete kernel; }
