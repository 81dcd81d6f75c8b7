/* A kernel plugin. It defines the op ScaledSquare, y = scale * x * x, and computes it on the CPU.
 */
#include <stdio.h>
#include <stdlib.h>
#include <tfhost/kernels.h>
#include <tfhost/ops.h>

static const char OP_NAME[] = "ScaledSquare";

/* One for each node. Threads share it, so `compute` only reads it. */
typedef struct {
  float scale;
} Kernel;

static bool is_ok(const TF_Status* status) { return TF_GetCode(status) == TF_OK; }

/* The output has the shape of the input. */
static void infer_shape(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle* shape = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(context, 0, shape, status);
  if (is_ok(status)) TF_ShapeInferenceContextSetOutput(context, 0, shape, status);
  TF_DeleteShapeHandle(shape);
}

static void* create(TF_OpKernelConstruction* node) {
  TF_Status* status = TF_NewStatus();
  Kernel* kernel = malloc(sizeof(Kernel));
  if (kernel == NULL) {
    TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
  } else {
    TF_OpKernelConstruction_GetAttrFloat(node, "scale", &kernel->scale, status);
  }
  if (!is_ok(status)) TF_OpKernelConstruction_Failure(node, status);
  TF_DeleteStatus(status);
  return kernel;
}

static TF_Tensor* allocate_output_like(TF_OpKernelContext* context, const TF_Tensor* input,
                                       TF_Status* status) {
  int rank = TF_NumDims(input);
  int64_t dims[rank + 1]; /* A scalar has rank 0, and an array cannot be empty. */
  for (int axis = 0; axis < rank; axis++) dims[axis] = TF_Dim(input, axis);
  return TF_AllocateOutput(context, 0, TF_FLOAT, dims, rank, TF_TensorByteSize(input), status);
}

static void compute(void* state, TF_OpKernelContext* context) {
  const Kernel* kernel = state;
  TF_Status* status = TF_NewStatus();
  TF_Tensor* input = NULL;
  TF_Tensor* output = NULL;
  TF_GetInput(context, 0, &input, status);
  if (is_ok(status)) output = allocate_output_like(context, input, status);
  if (is_ok(status)) {
    const float* x = TF_TensorData(input);
    float* y = TF_TensorData(output);
    int64_t count = TF_TensorElementCount(input);
    for (int64_t i = 0; i < count; i++) y[i] = kernel->scale * x[i] * x[i];
  } else {
    TF_OpKernelContext_Failure(context, status);
  }
  TF_DeleteTensor(output); /* Only the handle: the host keeps the values. */
  TF_DeleteTensor(input);
  TF_DeleteStatus(status);
}

static void register_op(TF_Status* status) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(OP_NAME);
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderAddAttr(op, "scale: float = 2.0");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, infer_shape);
  TF_RegisterOpDefinition(op, status);
}

void TF_InitKernel(void) {
  TF_Status* status = TF_NewStatus();
  register_op(status);
  if (is_ok(status)) {
    TF_KernelBuilder* kernel = TF_NewKernelBuilder(OP_NAME, "CPU", create, compute, free);
    TF_RegisterKernelBuilder(OP_NAME, kernel, status);
  }
  if (!is_ok(status)) fprintf(stderr, "cannot register %s: %s\n", OP_NAME, TF_Message(status));
  TF_DeleteStatus(status);
}
