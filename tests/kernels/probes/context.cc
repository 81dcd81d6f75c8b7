// What `compute` is told, and what tensors and strings do.
#include <dlfcn.h>

#include <cstring>

#include "probe.h"

static void AskContext(void*, Context* c) {
  VALUE(TF_NumInputs(c));
  VALUE(TF_NumOutputs(c));
  VALUE(TF_InputDatatype(c, 2));
  VALUE(TF_ExpectedOutputDataType(c, 1));
  VALUE(Text(TF_GetOpKernelName(c)));
  VALUE(Text(TF_GetDeviceName(c)));
  VALUE(TF_GetDeviceId(c));
  VALUE(Text(TF_GetResourceMgrDefaultContainerName(c)));
  VALUE(TF_GetFrameId(c));
  VALUE(TF_GetIterId(c));
  VALUE(TF_StepId(c) == TF_GetStepId(c));
  TF_IncNumDeferredOps(c);
  TF_DecNumDeferredOps(c);
  CALL(TF_GetStream(c, status));

  for (int i : {-1, 0, 2, 3}) {
    TF_Tensor* x = nullptr;
    bool is = false;
    CALL(TF_GetInput(c, i, &x, status), Describe(x));
    CALL(is = TF_IsRefInput(c, i, status), is);
    CALL(is = TF_IsHostMemoryInput(c, i, status), is);
    CALL(is = TF_IsHostMemoryOutput(c, i, status), is);
    TF_DeleteTensor(x);
  }
  for (const char* name : {"x", "many", "absent"}) {
    TF_Tensor* x = nullptr;
    TF_InputRange_Args range = {TF_InputRange_Args_STRUCT_SIZE, nullptr, -7, -7, status};
    CALL(TF_GetInputByName(c, name, &x, status), Describe(x));
    CALL(TF_InputRange(c, name, &range), range.start, range.stop);
    TF_DeleteTensor(x);
  }

  const int64_t dims[] = {2, 3};
  TF_AllocatorAttributes attributes = {TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE, 1};
  TF_Tensor *y = nullptr, *temp = nullptr;
  CALL(y = TF_AllocateOutput(c, 0, TF_FLOAT, dims, 2, 1, status), Describe(y));
  std::fill_n(Floats(y), 6, 1.f);
  TF_DeleteTensor(y);
  CALL(y = TF_GetMutableOutput(c, 0, status), Describe(y));
  CALL(TF_GetMutableOutput(c, 2, status));
  CALL(TF_SetOutput(c, 2, y, status));
  CALL(temp = TF_AllocateTemp(c, TF_INT32, dims, 0, &attributes, status), Describe(temp));
  *static_cast<int32_t*>(TF_TensorData(temp)) = 4;
  CALL(TF_SetOutput(c, 1, temp, status));
  TF_DeleteTensor(y);
  TF_DeleteTensor(temp);
}

static void AskTensors(void*, Context* c) {
  alignas(64) static float room[32] = {1, 2, 3, 4};
  const int64_t dims[] = {2, 3}, none[] = {0, 3};
  const auto count = [](void*, size_t, void* calls) { ++*static_cast<int*>(calls); };
  for (int offset : {0, 1}) {
    for (size_t length : {20, 24, 32}) {
      int calls = 0;
      TF_Tensor* t = TF_NewTensor(TF_FLOAT, dims, 2, room + offset, length, count, &calls);
      Note("TF_NewTensor", offset, length, Describe(t), calls);
      if (t) Note("its data", TF_TensorIsAligned(t), Floats(t) == room + offset, *Floats(t));
      TF_DeleteTensor(t);
      VALUE(calls);
    }
  }
  for (size_t length : {24, 40}) {
    TF_Tensor* t = TF_AllocateTensor(TF_FLOAT, dims, 2, length);
    Note("TF_AllocateTensor", Describe(t), TF_TensorElementCount(t), TF_TensorIsAligned(t));
    VALUE(TF_TensorMaybeMove(t) == t);
    TF_DeleteTensor(t);
  }
  TF_Tensor* empty = TF_AllocateTensor(TF_FLOAT, none, 2, 0);
  TF_Tensor* t = TF_AllocateTensor(TF_FLOAT, dims, 2, 24);
  VALUE(Describe(empty));
  CALL(TF_TensorBitcastFrom(t, TF_INT64, empty, dims + 1, 1, status), Describe(empty));
  CALL(TF_TensorBitcastFrom(t, TF_INT8, empty, dims + 1, 1, status), Describe(empty));
  VALUE(TF_TensorMaybeMove(t) == t);
  TF_SetShape(t, dims, 1);
  VALUE(Describe(t));
  TF_DeleteTensor(t);
  TF_DeleteTensor(empty);
  for (int type = 1; type <= 33; ++type) Note("size", type, TF_DataTypeSize(TF_DataType(type)));

  const std::string bytes(100, 'x');
  for (size_t size : {0, 22, 23, 31, 32, 100}) {
    TF_TString s;
    TF_StringInit(&s);
    TF_StringCopy(&s, bytes.data(), size);
    Note("copy", TF_StringGetType(&s), TF_StringGetSize(&s), TF_StringGetCapacity(&s),
         std::strlen(TF_StringGetDataPointer(&s)));
    TF_StringAssignView(&s, bytes.data(), size);
    Note("view", TF_StringGetType(&s), TF_StringGetSize(&s), TF_StringGetCapacity(&s),
         TF_StringGetDataPointer(&s) == bytes.data());
    TF_StringDealloc(&s);
  }
  Give(c, 0);
}

extern "C" int probe_export() { return 1; }

static void AskLinker(void*, Context* c) {
  Dl_info own;
  VALUE(dladdr(reinterpret_cast<void*>(AskLinker), &own) ? own.dli_fname : "");
  void* self = dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  void* framework = dlopen("libtensorflow_framework.so.2", RTLD_NOW);
  for (void* scope : {RTLD_DEFAULT, RTLD_NEXT, self, framework}) {
    VALUE(dlsym(scope, "TF_NewStatus") == TF_NewStatus);
    VALUE(dlsym(scope, "TF_Teleport") == nullptr && dlerror() != nullptr);
    VALUE(dlsym(scope, "probe_export") == probe_export);
    VALUE(dlsym(scope, "strlen") != nullptr);
  }
  CALL(TF_GetSymbolFromLibrary(self, "TF_NumInputs", status));
  CALL(TF_GetSymbolFromLibrary(self, "absent", status));
  CALL(TF_LoadSharedLibrary("libabsent.so", status));
  Give(c, 0);
}

template <int kMark>
static TF_KernelBuilder* Marked() {
  const auto compute = [](void*, Context* c) { Give(c, kMark); };
  return TF_NewKernelBuilder("ProbeKernelDef", "GPU", nullptr, compute, nullptr);
}

void RegisterContext() {
  Define("ProbeContext", {"x: float", "many: N * int32"}, {"y: float", "n: int32"}, {"N: int"});
  TF_KernelBuilder* builder =
      TF_NewKernelBuilder("ProbeContext", "CPU", nullptr, AskContext, nullptr);
  TF_KernelBuilder_HostMemory(builder, "many");
  TF_KernelBuilder_HostMemory(builder, "y");
  TF_RegisterKernelBuilder("ProbeContext", builder, status);
  Define("ProbeTensors", {}, {"y: float"});
  Add("ProbeTensors", AskTensors);
  Define("ProbeLinker", {}, {"y: float"});
  Add("ProbeLinker", AskLinker);

  // Two KernelDefs for the CPU: one for any T, and one of priority 5 for int32.
  Define("ProbeKernelDef", {}, {"y: float"}, {"T: type"});
  const std::string def = "\n\016ProbeKernelDef\022\003CPU";
  const std::string narrow = def + "\032\012\n\001T\022\005\n\0032\001\0030\005";
  TF_RegisterKernelBuilderWithKernelDef(def.c_str(), "any", Marked<1>(), status);
  TF_RegisterKernelBuilderWithKernelDef(narrow.c_str(), "int32", Marked<2>(), status);
}

void TF_InitKernel() {
  RegisterAttributes();
  RegisterContext();
  RegisterEnv();
  RegisterVariables();
}
