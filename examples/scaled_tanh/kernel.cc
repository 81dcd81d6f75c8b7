// The op that the pass writes, y = tanh(scale * x), and its CPU kernel.
#include <tfhost/kernels.h>
#include <tfhost/ops.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <vector>

namespace {

constexpr char kOp[] = "ScaledTanh";

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<TF_Status> NewStatus() { return {TF_NewStatus(), TF_DeleteStatus}; }
bool Failed(const TF_Status* status) { return TF_GetCode(status) != TF_OK; }

// One for each node. Threads share it, so Compute only reads it.
struct Kernel {
  float scale = 0;
};

void InferShape(TF_ShapeInferenceContext* context, TF_Status* status) {
  Owned<TF_ShapeHandle> shape(TF_NewShapeHandle(), TF_DeleteShapeHandle);
  TF_ShapeInferenceContextGetInput(context, 0, shape.get(), status);
  if (!Failed(status)) TF_ShapeInferenceContextSetOutput(context, 0, shape.get(), status);
}

void* Create(TF_OpKernelConstruction* node) {
  auto status = NewStatus();
  auto* kernel = new Kernel;
  TF_OpKernelConstruction_GetAttrFloat(node, "scale", &kernel->scale, status.get());
  if (Failed(status.get())) TF_OpKernelConstruction_Failure(node, status.get());
  return kernel;
}

void Destroy(void* state) { delete static_cast<Kernel*>(state); }

void Compute(void* state, TF_OpKernelContext* context) {
  auto status = NewStatus();
  TF_Tensor* handle = nullptr;
  TF_GetInput(context, 0, &handle, status.get());
  Owned<TF_Tensor> input(handle, TF_DeleteTensor);
  if (Failed(status.get())) return TF_OpKernelContext_Failure(context, status.get());

  std::vector<int64_t> dims(TF_NumDims(input.get()));
  for (size_t axis = 0; axis < dims.size(); axis++) dims[axis] = TF_Dim(input.get(), axis);
  Owned<TF_Tensor> output(TF_AllocateOutput(context, 0, TF_FLOAT, dims.data(), dims.size(),
                                            TF_TensorByteSize(input.get()), status.get()),
                          TF_DeleteTensor);
  if (Failed(status.get())) return TF_OpKernelContext_Failure(context, status.get());

  const float scale = static_cast<const Kernel*>(state)->scale;
  const auto* x = static_cast<const float*>(TF_TensorData(input.get()));
  auto* y = static_cast<float*>(TF_TensorData(output.get()));
  const int64_t count = TF_TensorElementCount(input.get());
  for (int64_t i = 0; i < count; i++) y[i] = std::tanh(scale * x[i]);
}

}  // namespace

void TF_InitKernel() {
  auto status = NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(kOp);
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderAddAttr(op, "scale: float");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, InferShape);
  TF_RegisterOpDefinition(op, status.get());
  if (!Failed(status.get())) {
    TF_KernelBuilder* kernel = TF_NewKernelBuilder(kOp, "CPU", Create, Compute, Destroy);
    TF_RegisterKernelBuilder(kOp, kernel, status.get());
  }
  if (Failed(status.get())) {
    std::fprintf(stderr, "cannot register %s: %s\n", kOp, TF_Message(status.get()));
  }
}
