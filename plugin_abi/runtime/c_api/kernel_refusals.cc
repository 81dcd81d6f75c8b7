// The parts of TensorFlow's kernel API that reach into its own machinery: variables, variants,
// devices and resources. Vendors' plugins import them for kernels that never run here, and would
// not load without them. Each fails, and names itself.
#include "c_api/kernel.h"

namespace {

using Context = TF_OpKernelContext;
using Callback = void (*)();

std::string Refusal(const char* function) {
  return std::string(function) + " is not available in tfhost";
}

void Refuse(const char* function, TF_Status* status) {
  tfhost::SetStatus(status, TF_UNIMPLEMENTED, Refusal(function));
}

// The layouts that TensorFlow's tf_rendezvous_c_api.h declares.
struct SendParams {
  const void* key;
  const void* args;
  TF_Tensor* tensor;
  bool is_dead;
  TF_Status* status;
};

struct Received {
  void* context;
  const TF_Status* status;
  const TF_Tensor* tensor;
  bool is_dead;
};

struct ReceiveParams {
  void* context;
  const void* key;
  const void* args;
  void* done_context;
  void (*done)(void*, Received*);
};

void Send(void*, void* params) {
  Refuse("TF_GetRendezvous", static_cast<SendParams*>(params)->status);
}

void Receive(void*, void* argument) {
  const auto* params = static_cast<ReceiveParams*>(argument);
  TF_Status status;
  Refuse("TF_GetRendezvous", &status);
  Received received{params->done_context, &status, nullptr, false};
  params->done(params->done_context, &received);
}

}  // namespace

struct TF_RendezvousThunk {
  void* rendezvous;
  void (*send)(void*, void*);
  void (*receive)(void*, void*);
  void (*abort)(void*, const TF_Status*);
};

extern "C" {

// The version whose C API this follows. Intel's plugin looks at it.
TF_CAPI_EXPORT const char* TF_Version() { return "2.22.0"; }

TF_CAPI_EXPORT void TF_GetInputTensorFromVariable(Context*, int, bool, bool, bool, Callback,
                                                  TF_Tensor**, TF_Status* status) {
  Refuse(__func__, status);
}

TF_CAPI_EXPORT void TF_AssignVariable(Context*, int, int, bool, Callback, TF_Status* status) {
  Refuse(__func__, status);
}

TF_CAPI_EXPORT void TF_AssignRefVariable(Context*, int, int, int, bool, bool, Callback,
                                         TF_Status* status) {
  Refuse(__func__, status);
}

TF_CAPI_EXPORT void TF_AssignUpdateVariable(Context*, int, int, int, int, Callback, Callback,
                                            TF_Status* status) {
  Refuse(__func__, status);
}

TF_CAPI_EXPORT void TF_TemporaryVariable(Context*, TF_DataType, const int64_t*, int, TF_StringView*,
                                         Callback, TF_Status* status) {
  Refuse(__func__, status);
}

TF_CAPI_EXPORT void TF_DestroyTemporaryVariable(Context*, int, TF_StringView*, TF_Status* status) {
  Refuse(__func__, status);
}

TF_CAPI_EXPORT void TF_MaybeLockVariableInputMutexesInOrder(Context*, bool, bool, const int*,
                                                            size_t, Callback, void** holder,
                                                            TF_Status* status) {
  *holder = nullptr;
  Refuse(__func__, status);
}

// The function above gives out no holder.
TF_CAPI_EXPORT void TF_ReleaseVariableInputLockHolder(void*) {}

TF_CAPI_EXPORT void TF_OpKernelContext_ForwardRefInputToRefOutput(Context* context, int32_t,
                                                                  int32_t) {
  context->Fail(TF_UNIMPLEMENTED, Refusal(__func__));
}

TF_CAPI_EXPORT void TF_AddNVariant(Context*, Callback, TF_Status* status) {
  Refuse(__func__, status);
}

TF_CAPI_EXPORT void TF_ZerosLikeVariant(Context*, Callback, TF_Status* status) {
  Refuse(__func__, status);
}

// It has no status, so each send and receive fails through its own.
TF_CAPI_EXPORT TF_RendezvousThunk TF_GetRendezvous(Context*) {
  return {nullptr, Send, Receive, [](void*, const TF_Status*) {}};
}

TF_CAPI_EXPORT void* TF_GetStream(Context*, TF_Status* status) {
  tfhost::SetStatus(status, TF_FAILED_PRECONDITION, "TF_GetStream: a CPU has no stream");
  return nullptr;
}

TF_CAPI_EXPORT void TF_GetSerializedFunctionDefLibrary(Context*, TF_Buffer*, TF_Status* status) {
  Refuse(__func__, status);
}

TF_CAPI_EXPORT void TF_GetSerializedConfigProto(Context*, TF_Buffer*, TF_Status* status) {
  Refuse(__func__, status);
}

TF_CAPI_EXPORT void TF_GetSerializedResourceHandleProto(Context*, int, TF_Buffer*,
                                                        TF_Status* status) {
  Refuse(__func__, status);
}

}  // extern "C"
