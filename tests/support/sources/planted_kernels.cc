// WeightedSum, of any number of float or double tensors; Lengths, of strings; Widen, of quantized
// numbers; and the stock Softmax, Neg and ResourceApplyGradientDescent.
#include <tfhost/kernels_experimental.h>
#include <tfhost/ops.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "planted.h"

namespace {

// The tensors of one call.
struct Call {
  explicit Call(TF_OpKernelContext* context) : context(context), inputs(TF_NumInputs(context)) {
    for (size_t i = 0; i < inputs.size(); i++) TF_GetInput(context, i, &inputs[i], status);
    for (int axis = 0; axis < TF_NumDims(inputs[0]); axis++) {
      dims.push_back(TF_Dim(inputs[0], axis));
    }
    count = TF_TensorElementCount(inputs[0]);
  }
  ~Call() {
    for (TF_Tensor* input : inputs) TF_DeleteTensor(input);
    if (!Bug("output-leaks")) TF_DeleteTensor(output);
    TF_DeleteStatus(status);
  }
  template <typename T>
  T* Allocate() {
    TF_DataType dtype = TF_ExpectedOutputDataType(context, 0);
    output = TF_AllocateOutput(context, 0, dtype, dims.data(), dims.size(), 0, status);
    return static_cast<T*>(TF_TensorData(output));
  }
  void Refuse(const char* why) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, why);
    TF_OpKernelContext_Failure(context, status);
  }

  TF_OpKernelContext* context;
  std::vector<TF_Tensor*> inputs;
  TF_Status* status = TF_NewStatus();
  TF_Tensor* output = nullptr;
  std::vector<int64_t> dims;
  int64_t count;
};

struct Sum {
  float weight;
  std::vector<double> scratch = std::vector<double>(300000);
  int64_t first_count = -1;
};

float latest_weight;

void* CreateSum(TF_OpKernelConstruction* node) {
  auto* sum = new Sum;
  TF_Status* status = TF_NewStatus();
  TF_OpKernelConstruction_GetAttrFloat(node, "weight", &sum->weight, status);
  TF_DeleteStatus(status);
  static const float first = sum->weight;
  if (Bug("static-attribute")) sum->weight = first;
  latest_weight = sum->weight;
  return sum;
}

template <typename T>
void ComputeSum(void* state, TF_OpKernelContext* context) {
  Sum& sum = *static_cast<Sum*>(state);
  if (Bug("global-attribute")) sum.weight = latest_weight;
  Call call(context);
  for (TF_Tensor* input : call.inputs) {
    if (TF_TensorElementCount(input) != call.count && !Bug("trusts-shapes")) {
      return call.Refuse("the sizes differ");
    }
  }
  if (Bug("empty-has-no-output") && call.count == 0) return;
  if (Bug("flattens")) call.dims = {call.count};
  T* y = call.Allocate<T>();
  int64_t count = Bug("skips-tail") ? call.count / 8 * 8 : call.count;
  if (Bug("remembers-size")) {
    if (sum.first_count < 0) sum.first_count = count;
    count = std::min(count, sum.first_count);
    std::fill_n(y, call.count, 0);
  }
  std::vector<double> own(count);
  double* total = Bug("shared-scratch") ? sum.scratch.data() : own.data();
  std::fill_n(total, count, 0);
  for (TF_Tensor* input : call.inputs) {
    T* x = static_cast<T*>(TF_TensorData(input));
    for (int64_t i = 0; i < count; i++) total[i] += sum.weight * x[i];
    if (Bug("scales-in-place") && count) x[0] *= sum.weight;
  }
  for (int64_t i = 0; i < count; i++) y[i] = total[i] + (Bug("adds-to-garbage") ? y[i] : 0);
  if (Bug("writes-one-more")) y[count] = 0;
}

void ComputeLengths(void*, TF_OpKernelContext* context) {
  Call call(context);
  auto* lengths = call.Allocate<int64_t>();
  auto* strings = static_cast<const TF_TString*>(TF_TensorData(call.inputs[0]));
  for (int64_t i = 0; i < call.count; i++) {
    lengths[i] = TF_StringGetSize(&strings[i]);
    if (Bug("fixed-text-buffer")) {
      char* copy = static_cast<char*>(malloc(64));
      free(memcpy(copy, TF_StringGetDataPointer(&strings[i]), std::min<int64_t>(lengths[i], 70)));
    }
  }
}

void ComputeSoftmax(void*, TF_OpKernelContext* context, TF_AsyncOpKernelDoneCallback* done) {
  {
    Call call(context);
    if (call.dims.empty()) {
      call.Refuse("a scalar");
      if (Bug("refusal-never-done")) return;
    } else {
      const int64_t width = call.dims.back();
      if (Bug("divides-by-zero")) call.count = call.count / width * width;
      double* y = call.Allocate<double>();
      const double* x = static_cast<const double*>(TF_TensorData(call.inputs[0]));
      for (int64_t row = 0; row < call.count; row += width, x += width, y += width) {
        double top = *std::max_element(x, x + width), total = 0;
        for (int64_t i = 0; i < width; i++) {
          total += y[i] = Bug("double-as-float") ? expf(x[i] - top) : exp(x[i] - top);
        }
        for (int64_t i = 0; i < width; i++) y[i] /= total;
      }
    }
  }
  TF_RunAsyncOpKernelDoneCallback(done);
}

void ComputeWiden(void*, TF_OpKernelContext* context) {
  Call call(context);
  const auto* x = static_cast<const int8_t*>(TF_TensorData(call.inputs[0]));
  int32_t* y = call.Allocate<int32_t>();
  for (int64_t i = 0; i < call.count; i++) y[i] = x[i + Bug("reads-one-more")];
}

template <typename T>
void ComputeNeg(void*, TF_OpKernelContext* context) {
  Call call(context);
  if (Bug("vectors-only") && call.dims.size() != 1) return call.Refuse("not a vector");
  const T* x = static_cast<const T*>(TF_TensorData(call.inputs[0]));
  T* y = call.Allocate<T>();
  for (int64_t i = 0; i < call.count; i++) {
    y[i] = Bug("drops-nan") && x[i] != x[i] ? 0 : -x[i];
    if (Bug("integer-as-double")) y[i] = static_cast<double>(y[i]);
  }
}

void ComputeDescent(void*, TF_OpKernelContext* context) {
  Call call(context);
  TF_GetInputTensorFromVariable(context, 0, true, false, false, nullptr, &call.output, call.status);
  const int64_t count = TF_TensorElementCount(call.output);
  if (TF_NumDims(call.inputs[1]) != 0) return call.Refuse("the rate is no scalar");
  if (TF_TensorElementCount(call.inputs[2]) != count) return call.Refuse("the sizes differ");
  const float rate = *static_cast<const float*>(TF_TensorData(call.inputs[1]));
  const auto* gradient = static_cast<const float*>(TF_TensorData(call.inputs[2]));
  auto* variable = static_cast<float*>(TF_TensorData(call.output));
  for (int64_t i = 0; i < count; i++) variable[i] -= (Bug("ascends") ? -rate : rate) * gradient[i];
}

void SameShape(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle* shape = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(context, 0, shape, status);
  TF_ShapeInferenceContextSetOutput(context, 0, shape, status);
  TF_DeleteShapeHandle(shape);
}

}  // namespace

void TF_InitKernel() {
  TF_Status* status = TF_NewStatus();
  auto define = [&](const char* name, const char* in, const char* out, auto... attrs) {
    TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
    TF_OpDefinitionBuilderAddInput(op, in);
    TF_OpDefinitionBuilderAddOutput(op, out);
    (TF_OpDefinitionBuilderAddAttr(op, attrs), ...);
    TF_OpDefinitionBuilderSetShapeInferenceFunction(op, SameShape);
    TF_RegisterOpDefinition(op, status);
  };
  define("WeightedSum", "x: N * T", "y: T", "N: int >= 1", "T: {float, double}", "weight: float");
  define("Lengths", "text: string", "lengths: int64");
  define("Widen", "x: T", "y: qint32", "T: {qint8}");

  auto add = [&](TF_KernelBuilder* kernel, TF_DataType dtype) {
    if (dtype != TF_STRING && !Bug("no-type-constraint"))
      TF_KernelBuilder_TypeConstraint(kernel, "T", dtype, status);
    TF_RegisterKernelBuilder("kernel", kernel, status);
  };
  auto destroy = [](void* state) { delete static_cast<Sum*>(state); };
  auto* doubles = Bug("float-code-for-double") ? ComputeSum<float> : ComputeSum<double>;
  add(TF_NewKernelBuilder("WeightedSum", "CPU", CreateSum, ComputeSum<float>, destroy), TF_FLOAT);
  add(TF_NewKernelBuilder("WeightedSum", "CPU", CreateSum, doubles, destroy), TF_DOUBLE);
  add(TF_NewKernelBuilder("Lengths", "CPU", nullptr, ComputeLengths, nullptr), TF_STRING);
  add(TF_NewAsyncKernelBuilder("Softmax", "CPU", nullptr, ComputeSoftmax, nullptr), TF_DOUBLE);
  add(TF_NewKernelBuilder("Widen", "CPU", nullptr, ComputeWiden, nullptr), TF_QINT8);
  add(TF_NewKernelBuilder("Neg", "CPU", nullptr, ComputeNeg<int64_t>, nullptr), TF_INT64);
  add(TF_NewKernelBuilder("Neg", "CPU", nullptr, ComputeNeg<float>, nullptr), TF_FLOAT);
  add(TF_NewKernelBuilder("ResourceApplyGradientDescent", "CPU", nullptr, ComputeDescent, nullptr),
      TF_FLOAT);
  TF_DeleteStatus(status);
}
