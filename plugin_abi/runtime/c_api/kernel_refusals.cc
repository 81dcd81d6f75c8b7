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

}  // namespace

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

TF_CAPI_EXPORT void* TF_GetStream(Context*, TF_Status* status) {
  Refuse(__func__, status);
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

TF_CAPI_EXPORT void TF_RegisterKernelBuilderWithKernelDef(const char*, const char*,
                                                          TF_KernelBuilder* builder,
                                                          TF_Status* status) {
  TF_DeleteKernelBuilder(builder);
  Refuse(__func__, status);
}

}  // extern "C"
