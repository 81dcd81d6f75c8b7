/* Ops and kernels that between them use the whole kernel API. With -DWITH_TENSORFLOW_HEADERS it is
 * C++ against TensorFlow's own headers. PREFIX tells the ops of one build from another's. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef WITH_TENSORFLOW_HEADERS
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/kernels_experimental.h"
#include "tensorflow/c/ops.h"
#else
#include <tfhost/kernels.h>
#include <tfhost/ops.h>
#endif

#ifndef PREFIX
#define PREFIX "Demo"
#endif

typedef TF_OpKernelContext Context;
typedef TF_OpKernelConstruction Node;

static TF_Tensor* input(Context* context, int index) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* tensor = NULL;
  TF_GetInput(context, index, &tensor, status);
  TF_DeleteStatus(status);
  return tensor;
}

static void finish(Context* context, TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(context, status);
  TF_DeleteStatus(status);
}

/* The output's memory, which the context keeps alive. */
static void* output(Context* context, int index, const int64_t* dims, int rank) {
  TF_Status* status = TF_NewStatus();
  TF_DataType dtype = TF_ExpectedOutputDataType(context, index);
  TF_Tensor* tensor = TF_AllocateOutput(context, index, dtype, dims, rank, 0, status);
  void* data = tensor ? TF_TensorData(tensor) : NULL;
  TF_DeleteTensor(tensor);
  finish(context, status);
  return data;
}

static void* output_like(Context* context, const TF_Tensor* like) {
  int64_t dims[16];
  for (int axis = 0; axis < TF_NumDims(like); ++axis) dims[axis] = TF_Dim(like, axis);
  return output(context, 0, dims, TF_NumDims(like));
}

/* Scale: y = x * factor, in place where it may be. It declines a negative factor. */

static void* create_scale(Node* node) {
  TF_Status* status = TF_NewStatus();
  float* factor = (float*)malloc(sizeof(float));
  TF_OpKernelConstruction_GetAttrFloat(node, "factor", factor, status);
  if (*factor < 0) TF_SetStatus(status, TF_UNIMPLEMENTED, "the factor is negative");
  if (*factor == 0) TF_SetStatus(status, TF_INVALID_ARGUMENT, "the factor is zero");
  TF_OpKernelConstruction_Failure(node, status);
  TF_DeleteStatus(status);
  return factor;
}

static void scale(void* factor, Context* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x = input(context, 0);
  int64_t dims[16];
  for (int axis = 0; axis < TF_NumDims(x); ++axis) dims[axis] = TF_Dim(x, axis);
  const int first = 0;
  int forwarded;
  TF_Tensor* y = TF_ForwardInputOrAllocateOutput(context, &first, 1, 0, dims, TF_NumDims(x),
                                                 &forwarded, status);
  for (int64_t i = 0; i < TF_TensorElementCount(x); ++i) {
    ((float*)TF_TensorData(y))[i] = ((float*)TF_TensorData(x))[i] * *(float*)factor;
  }
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  finish(context, status);
}

static void same_shape(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle* shape = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(context, 0, shape, status);
  TF_ShapeInferenceContextSetOutput(context, 0, shape, status);
  TF_DeleteShapeHandle(shape);
}

/* Sum: adds a list of tensors, by way of scratch memory. */

static void sum(void* state, Context* context) {
  TF_Status* status = TF_NewStatus();
  TF_InputRange_Args range = {sizeof range, NULL, 0, 0, status};
  TF_InputRange(context, "values", &range);
  TF_Tensor* first = input(context, range.start);
  const int64_t count = TF_TensorElementCount(first);
  TF_AllocatorAttributes attributes = {TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE, 1};
  TF_Tensor* scratch = TF_AllocateTemp(context, TF_FLOAT, &count, 1, &attributes, status);
  float* total = (float*)memset(TF_TensorData(scratch), 0, count * sizeof(float));
  for (int index = range.start; index < range.stop; ++index) {
    TF_Tensor* value = input(context, index);
    if (TF_TensorElementCount(value) != count) {
      TF_SetStatus(status, TF_INVALID_ARGUMENT, "the sizes differ");
    } else {
      for (int64_t i = 0; i < count; ++i) total[i] += ((float*)TF_TensorData(value))[i];
    }
    TF_DeleteTensor(value);
  }
  memcpy(output_like(context, first), total, count * sizeof(float));
  TF_DeleteTensor(scratch);
  TF_DeleteTensor(first);
  finish(context, status);
}

/* Positives: the elements above zero, so that the output's size depends on the data. */

static void positives(void* state, Context* context) {
  TF_Tensor* x = input(context, 0);
  const float* values = (float*)TF_TensorData(x);
  int64_t count = 0;
  for (int64_t i = 0; i < TF_TensorElementCount(x); ++i) count += values[i] > 0;
  float* kept = (float*)output(context, 0, &count, 1);
  for (int64_t i = 0; i < TF_TensorElementCount(x); ++i) {
    if (values[i] > 0) *kept++ = values[i];
  }
  TF_DeleteTensor(x);
}

/* Address: where its input lies. */

static void address(void* state, Context* context) {
  TF_Tensor* x = input(context, 0);
  *(int64_t*)output(context, 0, NULL, 0) = (int64_t)(intptr_t)TF_TensorData(x);
  TF_DeleteTensor(x);
}

/* Previous: gives the input of its last call, whose tensor it has kept. */

static void* create_slot(Node* node) { return calloc(1, sizeof(TF_Tensor*)); }

static void previous(void* state, Context* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor **kept = (TF_Tensor**)state, *x = input(context, 0);
  TF_SetOutput(context, 0, *kept ? *kept : x, status);
  TF_DeleteTensor(*kept);
  *kept = x;
  finish(context, status);
}

static void destroy_slot(void* state) {
  TF_DeleteTensor(*(TF_Tensor**)state);
  free(state);
}

/* Table: gives its tensor attribute, the attribute's address, and how many there have been. */

static int64_t tables_created;

static void* create_table(Node* node) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor** kept = (TF_Tensor**)create_slot(node);
  TF_OpKernelConstruction_GetAttrTensor(node, "value", kept, status);
  TF_DeleteStatus(status);
  ++tables_created;
  return kept;
}

static void table(void* state, Context* context) {
  TF_Status* status = TF_NewStatus();
  TF_SetOutput(context, 0, *(TF_Tensor**)state, status);
  *(int64_t*)output(context, 1, NULL, 0) = (int64_t)(intptr_t)TF_TensorData(*(TF_Tensor**)state);
  *(int64_t*)output(context, 2, NULL, 0) = tables_created;
  finish(context, status);
}

/* Attributes: gives a line of text with what each getter returned. */

static void* create_text(Node* node) {
  TF_Status* status = TF_NewStatus();
  int32_t count, size, small, ints[4], rank;
  int64_t large, dims[4];
  float real, reals[4];
  TF_Bool flag, flags[4];
  TF_DataType type, types[4];
  char word[16] = "", storage[32], *words[4];
  size_t lengths[4];
  TF_OpKernelConstruction_GetAttrInt32(node, "small", &small, status);
  TF_OpKernelConstruction_GetAttrInt64(node, "large", &large, status);
  TF_OpKernelConstruction_GetAttrFloat(node, "real", &real, status);
  TF_OpKernelConstruction_GetAttrBool(node, "flag", &flag, status);
  TF_OpKernelConstruction_GetAttrType(node, "kind", &type, status);
  TF_OpKernelConstruction_GetAttrString(node, "word", word, sizeof word - 1, status);
  TF_OpKernelConstruction_GetAttrInt32List(node, "ints", ints, 4, status);
  TF_OpKernelConstruction_GetAttrFloatList(node, "reals", reals, 4, status);
  TF_OpKernelConstruction_GetAttrBoolList(node, "flags", flags, 4, status);
  TF_OpKernelConstruction_GetAttrTypeList(node, "kinds", types, 4, status);
  TF_OpKernelConstruction_GetAttrSize(node, "shape", &count, &rank, status);
  TF_OpKernelConstruction_GetAttrTensorShape(node, "shape", dims, rank, status);
  TF_OpKernelConstruction_GetAttrSize(node, "words", &count, &size, status);
  TF_OpKernelConstruction_GetAttrStringList(node, "words", words, lengths, count, storage, size,
                                            status);
  const int has = TF_OpKernelConstruction_HasAttr(node, "word", status);
  const int lacks = !TF_OpKernelConstruction_HasAttr(node, "absent", status);
  const TF_StringView name = TF_OpKernelConstruction_GetName(node);
  char* text = (char*)calloc(1, 400);
  int at = sprintf(text, "%.*s %d %lld %g %d %d %s %d %g %d %d %d:%lld,%lld %d:%d:%.*s %d%d",
                   (int)name.len, name.data, small, (long long)large, real, flag, type, word,
                   ints[1], reals[1], flags[1], types[1], rank, (long long)dims[0],
                   (long long)dims[1], count, size, (int)lengths[1], words[1], has, lacks);
  TF_OpKernelConstruction_GetAttrInt32(node, "large", &small, status);
  at += sprintf(text + at, " %d", TF_GetCode(status));
  TF_OpKernelConstruction_GetAttrFloat(node, "small", &real, status);
  sprintf(text + at, " %d", TF_GetCode(status));
  TF_DeleteStatus(status);
  return text;
}

static void text(void* state, Context* context) {
  const int64_t size = strlen((char*)state);
  memcpy(output(context, 0, &size, 1), state, size);
}

/* Twice: repeats each string. */

static void twice(void* state, Context* context) {
  TF_Tensor* x = input(context, 0);
  TF_TString* doubled = (TF_TString*)output_like(context, x);
  for (int64_t i = 0; i < TF_TensorElementCount(x); ++i) {
    const TF_TString* string = (TF_TString*)TF_TensorData(x) + i;
#ifdef WITH_TENSORFLOW_HEADERS
    TF_TString_Copy(&doubled[i], TF_TString_GetDataPointer(string), TF_TString_GetSize(string));
    TF_TString_Append(&doubled[i], string);
#else
    const size_t size = TF_StringGetSize(string);
    char* bytes = (char*)malloc(2 * size + 1);
    memcpy(bytes, TF_StringGetDataPointer(string), size);
    memcpy(bytes + size, bytes, size);
    TF_StringCopy(&doubled[i], bytes, 2 * size);
    free(bytes);
#endif
  }
  TF_DeleteTensor(x);
}

/* Later: flattens its input with no copy, on another thread. */

typedef struct {
  Context* context;
  TF_AsyncOpKernelDoneCallback* done;
} Job;

static void* flatten(void* data) {
  Job job = *(Job*)data;
  free(data);
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x = NULL;
  TF_GetInputByName(job.context, "x", &x, status);
  const int64_t none = 0, count = TF_TensorElementCount(x);
  TF_Tensor* flat = TF_AllocateTensor(TF_FLOAT, &none, 1, 0);
  TF_TensorBitcastFrom(x, TF_FLOAT, flat, &count, 1, status);
  TF_SetOutput(job.context, 0, flat, status);
  TF_DeleteTensor(x);
  TF_DeleteTensor(flat);
  finish(job.context, status);
  TF_RunAsyncOpKernelDoneCallback(job.done);
  return NULL;
}

static void later(void* state, Context* context, TF_AsyncOpKernelDoneCallback* done) {
  Job* job = (Job*)malloc(sizeof(Job));
  job->context = context;
  job->done = done;
  pthread_t thread;
  pthread_create(&thread, NULL, flatten, job);
  pthread_detach(thread);
}

/* Swap: the shape of a transposed matrix. It has no kernel. */
static void rearranged_shape(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle *matrix = TF_NewShapeHandle(), *rows = TF_NewShapeHandle();
  TF_DimensionHandle* columns = TF_NewDimensionHandle();
  TF_ShapeInferenceContextGetInput(context, 0, matrix, status);
  TF_ShapeInferenceContextWithRank(context, matrix, 2, matrix, status);
  if (TF_GetCode(status) == TF_OK) {
    TF_ShapeInferenceContextDim(context, matrix, -1, columns);
    TF_ShapeHandle* vector =
        TF_ShapeInferenceContextVectorFromSize(context, TF_DimensionHandleValue(columns));
    TF_ShapeInferenceContextSubshape(context, matrix, 0, 1, rows, status);
    TF_ShapeInferenceContextConcatenateShapes(context, vector, rows, matrix, status);
    TF_ShapeInferenceContextSetOutput(context, 0, matrix, status);
    TF_DeleteShapeHandle(vector);
  }
  TF_DeleteShapeHandle(matrix);
  TF_DeleteShapeHandle(rows);
  TF_DeleteDimensionHandle(columns);
}

/* `specs` has a letter for its kind before each spec, and a semicolon after it. */
static void define(const char* name, const char* specs,
                   void (*shape)(TF_ShapeInferenceContext*, TF_Status*)) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  char* copy = strdup(specs);
  for (char* spec = strtok(copy, ";"); spec; spec = strtok(NULL, ";")) {
    if (*spec == 'i') TF_OpDefinitionBuilderAddInput(op, spec + 2);
    if (*spec == 'o') TF_OpDefinitionBuilderAddOutput(op, spec + 2);
    if (*spec == 'a') TF_OpDefinitionBuilderAddAttr(op, spec + 2);
    if (*spec == 's') TF_OpDefinitionBuilderSetIsStateful(op, true);
    if (*spec == 'd') TF_OpDefinitionBuilderDeprecated(op, 100, spec + 2);
  }
  free(copy);
  if (shape) TF_OpDefinitionBuilderSetShapeInferenceFunction(op, shape);
  TF_Status* status = TF_NewStatus();
  TF_RegisterOpDefinition(op, status);
  TF_DeleteStatus(status);
}

static void add(const char* name, void* (*create)(Node*), void (*compute)(void*, Context*),
                void (*destroy)(void*)) {
  TF_Status* status = TF_NewStatus();
  TF_RegisterKernelBuilder(name, TF_NewKernelBuilder(name, "CPU", create, compute, destroy),
                           status);
  TF_DeleteStatus(status);
}

void TF_InitKernel(void) {
  TF_Status* status = TF_NewStatus();
  define(PREFIX "Scale", "i x: T;o y: T;a T: {float, double} = DT_FLOAT;a factor: float = 2.0",
         same_shape);
  TF_KernelBuilder* builder = TF_NewKernelBuilder(PREFIX "Scale", "CPU", create_scale, scale, free);
  TF_KernelBuilder_TypeConstraint(builder, "T", TF_FLOAT, status);
  TF_RegisterKernelBuilder("Scale", builder, status);

  define(PREFIX "Sum", "i values: N * float;o y: float;a N: int >= 1", same_shape);
  add(PREFIX "Sum", NULL, sum, NULL);
  define(PREFIX "Positives", "i x: float;o y: float", NULL);
  add(PREFIX "Positives", NULL, positives, NULL);
  define(PREFIX "Address", "i x: float;o address: int64;s", NULL);
  add(PREFIX "Address", NULL, address, NULL);
  define(PREFIX "Previous", "i x: float;o y: float;s", NULL);
  add(PREFIX "Previous", create_slot, previous, destroy_slot);
  define(PREFIX "Table", "o y: float;o address: int64;o created: int64;a value: tensor", NULL);
  add(PREFIX "Table", create_table, table, destroy_slot);
  define(PREFIX "Attributes",
         "o text: uint8;a small: int = -3;a large: int = 5000000000;a real: float = 0.5;"
         "a flag: bool = true;a kind: type = DT_INT64;a word: string = 'plain';"
         "a ints: list(int) = [1, -2];a reals: list(float) = [1, 2.5];"
         "a flags: list(bool) = [false, true];a kinds: list(type) = [DT_FLOAT, DT_BOOL];"
         "a words: list(string) = ['a', 'bcd'];"
         "a shape: shape = { dim { size: -1 } dim { size: 7 } }",
         NULL);
  add(PREFIX "Attributes", create_text, text, free);
  define(PREFIX "Twice", "i x: string;o y: string", same_shape);
  add(PREFIX "Twice", NULL, twice, NULL);
  define(PREFIX "Later", "i x: float;o y: float", NULL);
  builder = TF_NewAsyncKernelBuilder(PREFIX "Later", "CPU", NULL, later, NULL);
  TF_RegisterKernelBuilder("Later", builder, status);
  define(PREFIX "Swap", "i x: float;o y: float", rearranged_shape);
  define(PREFIX "Retired", "i x: float;o y: float;d use Positives", NULL);
  add(PREFIX "Retired", NULL, positives, NULL);
  TF_DeleteStatus(status);
}
