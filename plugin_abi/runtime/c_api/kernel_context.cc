// A node as a kernel's `compute` sees it.
#include <new>

#include "c_api/buffer.h"
#include "c_api/kernel.h"
#include "c_api/request.h"
#include "executor/variable.h"
#include "tfhost/kernels_experimental.h"

using tfhost::Dims;
using tfhost::SetOk;
using tfhost::SetStatus;

namespace {

// Linux grants almost any allocation, and kills the process when it is filled. So a few numbers in
// a model may ask for no more than this, as in ops/core/limits.py. Large inputs justify more.
constexpr size_t kMaxGeneratedBytes = size_t{8} << 30;
constexpr size_t kMaxGrowth = 64;

size_t InputBytes(const TF_OpKernelContext& context) {
  size_t bytes = 0;
  for (size_t i = 0; i < context.node->input_types.size(); ++i) bytes += context.inputs[i]->bytes();
  return bytes;
}

bool IsInRange(int index, size_t count, const char* what, TF_Status* status) {
  if (index >= 0 && static_cast<size_t>(index) < count) {
    SetOk(status);
    return true;
  }
  SetStatus(status, TF_OUT_OF_RANGE,
            std::string("there is no ") + what + " " + std::to_string(index) + ": the node has " +
                std::to_string(count));
  return false;
}

bool IsInput(TF_OpKernelContext* context, int index, TF_Status* status) {
  return IsInRange(index, context->node->input_types.size(), "input", status);
}

bool IsOutput(TF_OpKernelContext* context, int index, TF_Status* status) {
  return IsInRange(index, context->node->output_types.size(), "output", status);
}

const tfhost::NodeInfo::Argument* FindArgument(TF_OpKernelContext* context, const char* name,
                                               TF_Status* status) {
  for (const auto& argument : context->node->arguments) {
    if (argument.name == name) return &argument;
  }
  SetStatus(status, TF_INVALID_ARGUMENT, std::string("there is no input '") + name + "'");
  return nullptr;
}

// `start` is 0 for an input, and the number of inputs for an output.
TF_DataType TypeAt(TF_OpKernelContext* context, size_t start, size_t count, size_t index) {
  return static_cast<TF_DataType>(index < count ? context->node->declared_types[start + index] : 0);
}

void AskSession(TF_OpKernelContext* context, const char* what, TF_Buffer* answer,
                TF_Status* status) {
  tfhost::Request request(what);
  request.session = context->node->session;
  if (request.Send(status)) tfhost::Deliver(std::exchange(request.reply, nullptr), answer, status);
}

TF_StringView ViewOf(std::string_view text) { return {text.data(), text.size()}; }

}  // namespace

void TF_OpKernelContext::Fail(TF_Code code, const std::string& message) {
  if (!failed()) SetStatus(run.status, code, message);
}

void TF_OpKernelContext::Breach(const std::string& what) {
  if (failed()) return;
  Fail(TF_INTERNAL, what);
  run.status->payloads["breach"];
}

TF_Tensor TF_OpKernelContext::Allocate(TF_DataType dtype, const int64_t* dims, int rank,
                                       TF_Status* status) {
  TF_Tensor tensor{dtype, Dims(dims, std::max(rank, 0)), nullptr};
  if (const std::optional<size_t> bytes = tfhost::ByteSize(dtype, dims, rank)) {
    if (*bytes > kMaxGeneratedBytes && *bytes / kMaxGrowth > InputBytes(*this)) {
      SetStatus(status, TF_RESOURCE_EXHAUSTED,
                "a result of shape " + tensor.dims.text() + " would take " +
                    std::to_string(*bytes) + " bytes; the limit is " +
                    std::to_string(kMaxGeneratedBytes >> 30) + " GiB");
      return tensor;
    }
    try {
      tensor.storage = memory.Allocate(dtype, *bytes);
      return tensor;
    } catch (const std::bad_alloc&) {
      // Reported below.
    }
  }
  const bool is_valid = rank >= 0 && tfhost::ElementSize(dtype) != 0 &&
                        std::all_of(dims, dims + rank, [](int64_t size) { return size >= 0; });
  SetStatus(status, is_valid ? TF_RESOURCE_EXHAUSTED : TF_INVALID_ARGUMENT,
            (is_valid ? "there is not enough memory for a " : "there can be no ") +
                tfhost::TypeName(dtype) + " tensor of shape " + tensor.dims.text());
  return tensor;
}

void TF_OpKernelContext_Failure(TF_OpKernelContext* context, TF_Status* status) {
  context->Fail(status->code, status->message);
}

int TF_NumInputs(TF_OpKernelContext* context) { return context->node->input_types.size(); }

int TF_NumOutputs(TF_OpKernelContext* context) { return context->node->output_types.size(); }

TF_DataType TF_InputDatatype(TF_OpKernelContext* context, int index) {
  return TypeAt(context, 0, TF_NumInputs(context), index);
}

TF_DataType TF_ExpectedOutputDataType(TF_OpKernelContext* context, int index) {
  return TypeAt(context, TF_NumInputs(context), TF_NumOutputs(context), index);
}

void TF_GetInput(TF_OpKernelContext* context, int index, TF_Tensor** tensor, TF_Status* status) {
  if (!IsInput(context, index, status)) return;
  const TF_Tensor* input = context->inputs[index];
  if (context->node->IsRefInput(index)) {
    const TFHost_Variable* variable = tfhost::VariableIn(*input);
    if (variable == nullptr || !variable->value.storage) {
      return SetStatus(status, TF_FAILED_PRECONDITION,
                       "input " + std::to_string(index) + " is no variable with a value");
    }
    input = &variable->value;
  }
  *tensor = new TF_Tensor(*input);
}

void TF_GetInputByName(TF_OpKernelContext* context, const char* name, TF_Tensor** tensor,
                       TF_Status* status) {
  const auto* argument = FindArgument(context, name, status);
  if (argument == nullptr) return;
  if (argument->is_list) {
    return SetStatus(status, TF_INVALID_ARGUMENT, "the input '" + argument->name + "' is a list");
  }
  TF_GetInput(context, argument->start, tensor, status);
}

void TF_InputRange(TF_OpKernelContext* context, const char* name, TF_InputRange_Args* args) {
  SetOk(args->status);
  const auto* argument = FindArgument(context, name, args->status);
  args->start = argument ? argument->start : -1;
  args->stop = argument ? argument->stop : -1;
}

TF_Tensor* TF_AllocateOutput(TF_OpKernelContext* context, int index, TF_DataType dtype,
                             const int64_t* dims, int num_dims, size_t, TF_Status* status) {
  if (!IsOutput(context, index, status)) return nullptr;
  TF_Tensor& output = *context->outputs[index] = context->Allocate(dtype, dims, num_dims, status);
  return output.storage ? new TF_Tensor(output) : nullptr;
}

TF_Tensor* TF_ForwardInputOrAllocateOutput(TF_OpKernelContext* context, const int* candidates,
                                           int num_candidates, int index, const int64_t* dims,
                                           int num_dims, int* forwarded, TF_Status* status) {
  if (forwarded != nullptr) *forwarded = -1;
  if (!IsOutput(context, index, status)) return nullptr;
  const TF_DataType dtype = context->node->output_types[index];
  const std::optional<size_t> bytes = tfhost::ByteSize(dtype, dims, num_dims);
  for (int i = 0; i < num_candidates; ++i) {
    const int candidate = candidates[i];
    if (candidate < 0 || candidate >= 64 || !(context->forwardable >> candidate & 1)) continue;
    const TF_Tensor& input = *context->inputs[candidate];
    if (input.dtype != dtype || input.bytes() != bytes) continue;
    context->forwardable &= ~(uint64_t{1} << candidate);
    if (forwarded != nullptr) *forwarded = candidate;
    return new TF_Tensor(*context->outputs[index] = {dtype, Dims(dims, num_dims), input.storage});
  }
  return TF_AllocateOutput(context, index, dtype, dims, num_dims, 0, status);
}

void TF_SetOutput(TF_OpKernelContext* context, int index, const TF_Tensor* tensor,
                  TF_Status* status) {
  if (!IsOutput(context, index, status)) return;
  if (tensor == nullptr) return SetStatus(status, TF_INVALID_ARGUMENT, "the tensor is null");
  *context->outputs[index] = {tensor->dtype, tensor->dims, tensor->storage};
}

TF_Tensor* TF_GetMutableOutput(TF_OpKernelContext* context, int index, TF_Status* status) {
  if (!IsOutput(context, index, status)) return nullptr;
  if (context->outputs[index]->storage) return new TF_Tensor(*context->outputs[index]);
  SetStatus(status, TF_FAILED_PRECONDITION, "output " + std::to_string(index) + " is not set yet");
  return nullptr;
}

TF_Tensor* TF_AllocateTemp(TF_OpKernelContext* context, TF_DataType dtype, const int64_t* dims,
                           int num_dims, TF_AllocatorAttributes*, TF_Status* status) {
  SetOk(status);
  TF_Tensor tensor = context->Allocate(dtype, dims, num_dims, status);
  return tensor.storage ? new TF_Tensor(std::move(tensor)) : nullptr;
}

TF_StringView TF_GetOpKernelName(TF_OpKernelContext* context) {
  return ViewOf(context->node->name);
}

TF_StringView TF_GetOpKernelRequestedInput(TF_OpKernelContext* context, size_t index) {
  const std::vector<std::string>& names = context->node->input_names;
  return index < names.size() ? ViewOf(names[index]) : ViewOf("");
}

int TF_GetGraphDefVersion(TF_OpKernelContext* context) { return context->node->producer; }

int64_t TF_StepId(TF_OpKernelContext* context) { return context->run.step_id; }

int64_t TF_GetStepId(TF_OpKernelContext* context) { return context->run.step_id; }

TF_StringView TF_GetResourceMgrDefaultContainerName(TF_OpKernelContext*) {
  return ViewOf("localhost");
}

void TF_IncNumDeferredOps(TF_OpKernelContext*) {}

void TF_DecNumDeferredOps(TF_OpKernelContext*) {}

uint64_t TF_GetFrameId(TF_OpKernelContext* context) { return context->run.frame.id; }

int64_t TF_GetIterId(TF_OpKernelContext* context) { return context->run.frame.iteration; }

void TF_GetSerializedFunctionDefLibrary(TF_OpKernelContext* context, TF_Buffer* library,
                                        TF_Status* status) {
  AskSession(context, "functions", library, status);
}

void TF_GetSerializedConfigProto(TF_OpKernelContext* context, TF_Buffer* config,
                                 TF_Status* status) {
  AskSession(context, "config", config, status);
}

int TF_GetDeviceId(TF_OpKernelContext*) { return 0; }

TF_StringView TF_GetDeviceName(TF_OpKernelContext*) {
  return ViewOf("/job:localhost/replica:0/task:0/device:CPU:0");
}

bool TF_IsHostMemoryInput(TF_OpKernelContext* context, int index, TF_Status* status) {
  return IsInput(context, index, status) && context->node->in_host_memory[index];
}

bool TF_IsHostMemoryOutput(TF_OpKernelContext* context, int index, TF_Status* status) {
  return IsOutput(context, index, status) &&
         context->node->in_host_memory[TF_NumInputs(context) + index];
}

bool TF_IsRefInput(TF_OpKernelContext* context, int index, TF_Status* status) {
  return IsInput(context, index, status) && context->node->IsRefInput(index);
}
