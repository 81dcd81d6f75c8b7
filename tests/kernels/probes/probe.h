// Probes are kernels that write down the answers of the C API, to be compared with TensorFlow's.
// Each answer is a line "question = answer" in the file $PROBE_LOG.
#pragma once

#include <tensorflow/c/env.h>
#include <tensorflow/c/kernels.h>
#include <tensorflow/c/kernels_experimental.h>
#include <tensorflow/c/ops.h>
#include <tensorflow/c/tf_tstring.h>

#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <sstream>
#include <string>

using Context = TF_OpKernelContext;
using Node = TF_OpKernelConstruction;
using Specs = std::initializer_list<const char*>;

inline thread_local TF_Status* status = TF_NewStatus();

template <typename... Values>
void Note(const std::string& question, const Values&... values) {
  std::ostringstream line;
  line << question << " =";
  ((line << ' ' << values), ...);
  if (const char* path = std::getenv("PROBE_LOG"))
    std::ofstream(path, std::ios::app) << line.str() << '\n';
}

#define VALUE(expression) Note(#expression, expression)
// Notes the status that a call leaves, and then any values. UNKNOWN means that it set none.
#define CALL(call, ...)                             \
  do {                                              \
    TF_SetStatus(status, TF_UNKNOWN, "untouched");  \
    call;                                           \
    Note(#call, TF_GetCode(status), ##__VA_ARGS__); \
  } while (false)

inline std::string Text(TF_StringView view) { return {view.data, view.len}; }

inline float* Floats(const TF_Tensor* tensor) { return static_cast<float*>(TF_TensorData(tensor)); }

inline std::string Describe(const TF_Tensor* tensor) {
  if (tensor == nullptr) return "null";
  std::ostringstream text;
  text << "type " << TF_TensorType(tensor) << " shape";
  for (int axis = 0; axis < TF_NumDims(tensor); ++axis) text << ' ' << TF_Dim(tensor, axis);
  text << " bytes " << TF_TensorByteSize(tensor);
  return text.str();
}

inline void Define(const char* name, Specs inputs, Specs outputs, Specs attributes = {},
                   void (*infer)(TF_ShapeInferenceContext*, TF_Status*) = nullptr) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  for (const char* spec : inputs) TF_OpDefinitionBuilderAddInput(op, spec);
  for (const char* spec : outputs) TF_OpDefinitionBuilderAddOutput(op, spec);
  for (const char* spec : attributes) TF_OpDefinitionBuilderAddAttr(op, spec);
  TF_OpDefinitionBuilderSetIsStateful(op, true);
  TF_OpDefinitionBuilderSetAllowsUninitializedInput(op, true);
  if (infer) TF_OpDefinitionBuilderSetShapeInferenceFunction(op, infer);
  TF_RegisterOpDefinition(op, status);
}

inline void Add(const char* op, void (*compute)(void*, Context*),
                void* (*create)(Node*) = nullptr) {
  TF_RegisterKernelBuilder(op, TF_NewKernelBuilder(op, "CPU", create, compute, nullptr), status);
}

inline void Give(Context* context, float value) {
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, nullptr, 0, sizeof value, status);
  *Floats(y) = value;
  TF_DeleteTensor(y);
}

void RegisterAttributes();
void RegisterContext();
void RegisterEnv();
void RegisterVariables();
