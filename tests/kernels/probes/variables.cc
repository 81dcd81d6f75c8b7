// Kernels that change variables, and one that asks about its session.
#include <cstring>

#include "probe.h"

static void Copy(Context*, TF_Tensor* source, TF_Tensor* target) {
  std::memcpy(TF_TensorData(target), TF_TensorData(source), TF_TensorByteSize(source));
  TF_DeleteTensor(source);
  TF_DeleteTensor(target);
}

static void AddTimes(Context*, TF_Tensor* target, TF_Tensor* value, int times) {
  for (int i = 0; i < TF_TensorElementCount(target); ++i) {
    Floats(target)[i] += times * Floats(value)[i];
  }
  TF_DeleteTensor(target);
  TF_DeleteTensor(value);
}

// As an optimizer's kernel does, for a resource or a reference.
template <bool kSparse>
static void Descend(void*, Context* c) {
  VALUE(TF_InputDatatype(c, 0));
  VALUE(TF_IsRefInput(c, 0, status));
  const int inputs[] = {0};
  TF_VariableInputLockHolder* locks = nullptr;
  TF_Tensor *variable = nullptr, *gradient;
  CALL(TF_MaybeLockVariableInputMutexesInOrder(c, true, kSparse, inputs, 1, Copy, &locks, status));
  CALL(TF_GetInputTensorFromVariable(c, 0, true, false, kSparse, Copy, &variable, status),
       Describe(variable), TF_TensorIsAligned(variable));
  TF_GetInput(c, 1, &gradient, status);
  AddTimes(c, variable, gradient, -1);
  TF_ReleaseVariableInputLockHolder(locks);
  if (TF_IsRefInput(c, 0, status)) {
    VALUE(TF_ExpectedOutputDataType(c, 0));
    TF_OpKernelContext_ForwardRefInputToRefOutput(c, 0, 0);
  } else {
    Give(c, 0);
  }
}

static void Allocate(Context* c, TF_Tensor* tensor, TF_DataType dtype, const int64_t* dims,
                     int rank, TF_Status* status) {
  TF_AllocatorAttributes attributes = {TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE, 1};
  TF_Tensor* memory = TF_AllocateTemp(c, dtype, dims, rank, &attributes, status);
  std::fill_n(Floats(memory), TF_TensorElementCount(memory), 7.f);
  TF_TensorBitcastFrom(memory, dtype, tensor, dims, rank, status);
  TF_DeleteTensor(memory);
}

static bool Holds(const TF_Buffer* buffer, const std::string& bytes) {
  return memmem(buffer->data, buffer->length, bytes.data(), bytes.size()) != nullptr;
}

static void AskSession(void*, Context* c) {
  TF_Buffer *handle = TF_NewBuffer(), *config = TF_NewBuffer(), *library = TF_NewBuffer();
  CALL(TF_GetSerializedResourceHandleProto(c, 0, handle, status),
       Holds(handle, "device:CPU:0\022\011localhost\032\001v"));
  CALL(TF_GetSerializedConfigProto(c, config, status), Holds(config, "\020\002"));
  CALL(TF_GetSerializedFunctionDefLibrary(c, library, status), Holds(library, "loop_body"));
  CALL(TF_GetSerializedConfigProto(c, config, status));
  VALUE(TF_IsHostMemoryInput(c, 0, status));
  for (TF_Buffer* buffer : {handle, config, library}) TF_DeleteBuffer(buffer);
  Give(c, 0);
}

void RegisterVariables() {
  static TF_StringView name = {"scratch", 7};
  const Specs resource = {"variable: resource", "x: float"};
  const Specs reference = {"variable: Ref(float)", "x: float"};
  Define("ProbeAssign", resource, {"y: float"});
  Add("ProbeAssign", [](void*, Context* c) {
    TF_AssignVariable(c, 0, 1, true, Copy, status);
    Give(c, 0);
  });
  Define("ProbeUpdate", resource, {"y: float"});
  Add("ProbeUpdate", [](void*, Context* c) {
    TF_AssignUpdateVariable(c, 0, 1, 10, false, Copy, AddTimes, status);
    Give(c, 0);
  });
  Define("ProbeDescend", resource, {"y: float"});
  Add("ProbeDescend", Descend<false>);
  Define("ProbeSparseDescend", resource, {"y: float"});
  Add("ProbeSparseDescend", Descend<true>);
  Define("ProbeRefAssign", reference, {"y: Ref(float)"});
  Add("ProbeRefAssign",
      [](void*, Context* c) { TF_AssignRefVariable(c, 0, 0, 1, true, true, Copy, status); });
  Define("ProbeRefDescend", reference, {"y: Ref(float)"});
  Add("ProbeRefDescend", Descend<false>);
  Define("ProbeTemporary", {}, {"y: Ref(float)"});
  Add("ProbeTemporary", [](void*, Context* c) {
    const int64_t size = 2;
    CALL(TF_TemporaryVariable(c, TF_FLOAT, &size, 1, &name, Allocate, status));
  });
  Define("ProbeDestroy", {"variable: Ref(float)"}, {"y: float"});
  Add("ProbeDestroy",
      [](void*, Context* c) { CALL(TF_DestroyTemporaryVariable(c, 0, &name, status)); });
  Define("ProbeSession", {"variable: resource"}, {"y: float"});
  Add("ProbeSession", AskSession);
  Define("ProbeIteration", {"x: float"}, {"y: float"});
  Add("ProbeIteration", [](void*, Context* c) {
    Note("in a loop", TF_GetFrameId(c) != 0, TF_GetIterId(c));
    Give(c, 0);
  });
}
