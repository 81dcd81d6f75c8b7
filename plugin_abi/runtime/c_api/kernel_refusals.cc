// The parts of TensorFlow's kernel API that only a device needs: its streams, its transfers, and
// the tensors inside variants in its memory. Vendors' plugins import them for kernels that never
// run here, and would not load without them. Each fails through its status, and names itself.
#include "c_api/kernel.h"

namespace {

using Context = TF_OpKernelContext;
using Callback = void (*)();

void Refuse(const char* function, TF_Status* status) {
  tfhost::SetStatus(status, TF_UNIMPLEMENTED,
                    std::string(function) + " is not available in tfhost");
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

}  // extern "C"
