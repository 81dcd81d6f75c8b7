// A node's variables as a kernel's `compute` sees them. Its caller holds their mutexes.
#include "c_api/buffer.h"
#include "c_api/kernel.h"
#include "c_api/request.h"
#include "c_api/wire.h"
#include "executor/variable.h"
#include "tfhost/kernels_experimental.h"

namespace wire = tfhost::wire;

struct TF_VariableInputLockHolder {};

namespace {

using Context = TF_OpKernelContext;

struct Failure {
  std::string message;
  TF_Code code = TF_INVALID_ARGUMENT;
};

// TensorFlow reports most of these failures to the context alone, so kernels do not pass them on.
template <typename Body>
void Attempt(Context* context, TF_Status* status, Body&& body) {
  try {
    tfhost::SetOk(status);
    body();
  } catch (const Failure& failure) {
    tfhost::SetStatus(status, failure.code, failure.message);
  } catch (const std::bad_alloc&) {
    tfhost::SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
  }
  if (status->code != TF_OK) context->Fail(status->code, status->message);
}

TF_Tensor& InputAt(Context* context, int index) {
  if (static_cast<size_t>(index) < context->node->input_types.size())
    return *context->inputs[index];
  throw Failure{"there is no input " + std::to_string(index), TF_OUT_OF_RANGE};
}

TF_Tensor& OutputAt(Context* context, int index) {
  if (static_cast<size_t>(index) < context->node->output_types.size()) {
    return *context->outputs[index];
  }
  throw Failure{"there is no output " + std::to_string(index), TF_OUT_OF_RANGE};
}

TFHost_Variable& VariableAt(Context* context, int index) {
  if (TFHost_Variable* variable = tfhost::VariableIn(InputAt(context, index))) return *variable;
  throw Failure{"input " + std::to_string(index) + " is not a variable"};
}

TFHost_Variable& InitializedAt(Context* context, int index) {
  TFHost_Variable& variable = VariableAt(context, index);
  if (!variable.value.storage) {
    throw Failure{"the variable " + variable.name + " has no value",
                  context->node->IsRefInput(index) ? TF_FAILED_PRECONDITION : TF_NOT_FOUND};
  }
  if (tfhost::ElementSize(variable.value.dtype) == 0) {
    throw Failure{"the variable " + variable.name + " holds no plain tensor", TF_UNIMPLEMENTED};
  }
  return variable;
}

void CheckType(const TFHost_Variable& variable, const TF_Tensor& value) {
  if (value.dtype == variable.dtype && tfhost::ElementSize(value.dtype) != 0) return;
  throw Failure{"the variable " + variable.name + " is " + tfhost::TypeName(variable.dtype) +
                ", not " + tfhost::TypeName(value.dtype)};
}

void CheckShape(const TFHost_Variable& variable, const TF_Tensor& value) {
  const tfhost::Dims& dims = variable.value.dims;
  if (std::equal(dims.begin(), dims.end(), value.dims.begin(), value.dims.end())) return;
  throw Failure{"the variable " + variable.name + " has shape " + dims.text() +
                ", and the value has " + value.dims.text()};
}

void Assign(Context* context, int input, int value_input, bool validate_shape) {
  TFHost_Variable& variable = VariableAt(context, input);
  const TF_Tensor& value = InputAt(context, value_input);
  CheckType(variable, value);
  if (validate_shape && variable.value.storage) CheckShape(variable, value);
  variable.Assign(value);
}

// A handle that this call gave out earlier is no reader, and must see the same memory.
TF_Tensor* ValueToChange(Context* context, TFHost_Variable& variable) {
  std::vector<const void*>& changing = context->changing;
  if (std::count(changing.begin(), changing.end(), variable.value.storage.get()) == 0) {
    changing.push_back(variable.ValueToChange().storage.get());
  }
  return new TF_Tensor(variable.value);
}

}  // namespace

void TF_MaybeLockVariableInputMutexesInOrder(Context* context, bool, bool, const int* inputs,
                                             size_t num_inputs, TFHost_CopyFunction,
                                             TF_VariableInputLockHolder** holder,
                                             TF_Status* status) {
  *holder = new TF_VariableInputLockHolder;
  Attempt(context, status, [&] {
    for (size_t i = 0; i < num_inputs; ++i) InputAt(context, inputs[i]);
  });
}

void TF_ReleaseVariableInputLockHolder(TF_VariableInputLockHolder* holder) { delete holder; }

void TF_GetInputTensorFromVariable(Context* context, int input, bool, bool, bool,
                                   TFHost_CopyFunction, TF_Tensor** tensor, TF_Status* status) {
  Attempt(context, status,
          [&] { *tensor = ValueToChange(context, InitializedAt(context, input)); });
}

void TF_AssignVariable(Context* context, int input, int value_input, bool validate_shape,
                       TFHost_CopyFunction, TF_Status* status) {
  Attempt(context, status, [&] { Assign(context, input, value_input, validate_shape); });
}

void TF_AssignRefVariable(Context* context, int input, int output, int value_input, bool,
                          bool validate_shape, TFHost_CopyFunction, TF_Status* status) {
  Attempt(context, status, [&] {
    OutputAt(context, output) = InputAt(context, input);
    Assign(context, input, value_input, validate_shape);
  });
}

void TF_AssignUpdateVariable(Context* context, int input, int value_input, int operation, int,
                             TFHost_CopyFunction,
                             void (*update)(Context*, TF_Tensor*, TF_Tensor*, int),
                             TF_Status* status) {
  Attempt(context, status, [&] {
    TFHost_Variable& variable = InitializedAt(context, input);
    const TF_Tensor& value = InputAt(context, value_input);
    CheckType(variable, value);
    CheckShape(variable, value);
    TF_Tensor* target = ValueToChange(context, variable);
    update(context, target, new TF_Tensor(value), operation);
  });
}

void TF_OpKernelContext_ForwardRefInputToRefOutput(Context* context, int32_t input,
                                                   int32_t output) {
  TF_Status status;
  Attempt(context, &status, [&] {
    const TF_Tensor& handle = InputAt(context, input);
    if (context->node->IsRefInput(input)) OutputAt(context, output) = handle;
  });
}

void TF_TemporaryVariable(Context* context, TF_DataType dtype, const int64_t* dims, int num_dims,
                          TF_StringView* name,
                          void (*allocate)(Context*, TF_Tensor*, TF_DataType, const int64_t*, int,
                                           TF_Status*),
                          TF_Status* status) {
  Attempt(context, status, [&] {
    TF_Tensor& output = OutputAt(context, 0);
    TF_Tensor value{dtype, {}, tfhost::NewStorage(dtype, tfhost::ElementSize(dtype))};
    allocate(context, &value, dtype, dims, num_dims, status);
    if (status->code != TF_OK) return;
    // The host makes it, so that NumPy kernels can use it too.
    const std::string text = name->len ? std::string(name->data, name->len) : context->node->name;
    tfhost::Request request("new_variable", text.c_str());
    request.dtype = value.dtype;
    if (!request.Send(status)) return;
    output = *std::unique_ptr<TF_Tensor>(request.handle);
    tfhost::VariableIn(output)->Assign(value);
  });
}

void TF_DestroyTemporaryVariable(Context* context, int input, TF_StringView*, TF_Status* status) {
  Attempt(context, status, [&] {
    const TF_Tensor& value = InitializedAt(context, input).value;
    if (!context->node->IsRefInput(input)) throw Failure{"its input is not a reference"};
    OutputAt(context, 0) = value;
  });
}

void TF_GetSerializedResourceHandleProto(Context* context, int input, TF_Buffer* proto,
                                         TF_Status* status) {
  enum { kDevice = 1, kContainer, kName };
  Attempt(context, status, [&] {
    const std::string_view quoted = VariableAt(context, input).name;
    const TF_StringView device = TF_GetDeviceName(context);
    const TF_StringView container = TF_GetResourceMgrDefaultContainerName(context);
    const std::string handle = wire::BytesField(kDevice, {device.data, device.len}) +
                               wire::BytesField(kContainer, {container.data, container.len}) +
                               wire::BytesField(kName, quoted.substr(1, quoted.size() - 2));
    tfhost::Deliver(wire::ToBuffer(handle), proto, status);
  });
}
