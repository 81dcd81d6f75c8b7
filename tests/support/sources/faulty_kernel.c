/* A kernel for the stock op Relu. Tests break it with -DFAULT='statements', which see `x`, `y`,
 * `count` and `output`. */
#include <stdio.h>
#include <stdlib.h>
#include <tfhost/kernels.h>
#include <unistd.h>

static void compute(void* state, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* input;
  TF_GetInput(context, 0, &input, status);
  int64_t dims[8], count = TF_TensorElementCount(input);
  for (int axis = 0; axis < TF_NumDims(input); axis++) dims[axis] = TF_Dim(input, axis);
  TF_Tensor* output = TF_AllocateOutput(context, 0, TF_FLOAT, dims, TF_NumDims(input), 0, status);
  float *x = TF_TensorData(input), *y = TF_TensorData(output);
  for (int64_t i = 0; i < count; i++) y[i] = x[i] < 0 ? 0 : x[i];
  FAULT;
  TF_DeleteTensor(input);
  TF_DeleteTensor(output);
  TF_DeleteStatus(status);
}

void TF_InitKernel(void) {
  TF_Status* status = TF_NewStatus();
  TF_KernelBuilder* builder = TF_NewKernelBuilder("Relu", "CPU", NULL, compute, NULL);
  TF_KernelBuilder_Priority(builder, 10);
  TF_RegisterKernelBuilder("Relu", builder, status);
  TF_DeleteStatus(status);
}
