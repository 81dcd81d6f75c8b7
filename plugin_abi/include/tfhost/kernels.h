/* The kernel plugin ABI. A plugin exports TF_InitKernel, which registers ops (see ops.h) and the
 * kernels that compute them. */
#ifndef TFHOST_KERNELS_H_
#define TFHOST_KERNELS_H_

#include "tfhost/buffer.h"
#include "tfhost/datatype.h"
#include "tfhost/macros.h"
#include "tfhost/status.h"
#include "tfhost/tensor.h"

TFHOST_BEGIN_C

typedef struct TF_KernelBuilder TF_KernelBuilder;
/* One node's name and attributes. It lasts for one call of `create`. */
typedef struct TF_OpKernelConstruction TF_OpKernelConstruction;
/* One node's inputs and outputs. It lasts for one call of `compute`. */
typedef struct TF_OpKernelContext TF_OpKernelContext;
typedef struct TF_AsyncOpKernelDoneCallback TF_AsyncOpKernelDoneCallback;

/* Borrowed text, with no terminating null. */
typedef struct TF_StringView {
  const char* data;
  size_t len;
} TF_StringView;

#ifndef TFHOST_CFFI
/* The plugin defines this. It is called once in a process. */
TF_CAPI_EXPORT void TF_InitKernel(void);
#endif

/* --- Registration. Every string is copied. --- */

/* `create` (optional) is called once for a node, and returns the `state` of the other two. It may
 * fail with TF_UNIMPLEMENTED to leave the node to another kernel. `compute` may be called from
 * several threads at once. `destroy` (optional) is called even after a failed `create`.
 * Only kernels for the devices "CPU" and "DEFAULT" are used. */
TF_CAPI_EXPORT TF_KernelBuilder* TF_NewKernelBuilder(
    const char* op_name, const char* device, void* (*create)(TF_OpKernelConstruction*),
    void (*compute)(void* state, TF_OpKernelContext*), void (*destroy)(void* state));

/* The run waits, and the context lasts, until some thread passes `done` to the function below. */
TF_CAPI_EXPORT TF_KernelBuilder* TF_NewAsyncKernelBuilder(
    const char* op_name, const char* device, void* (*create)(TF_OpKernelConstruction*),
    void (*compute)(void* state, TF_OpKernelContext*, TF_AsyncOpKernelDoneCallback* done),
    void (*destroy)(void* state));
TF_CAPI_EXPORT void TF_RunAsyncOpKernelDoneCallback(TF_AsyncOpKernelDoneCallback* done);

/* Only for nodes whose attribute has this type. tfhost reads several constraints on one attribute
 * as alternatives. To load in TensorFlow too, register a kernel for each type instead. */
TF_CAPI_EXPORT void TF_KernelBuilder_TypeConstraint(TF_KernelBuilder* builder,
                                                    const char* attr_name, TF_DataType dtype,
                                                    TF_Status* status);
/* Of the kernels that fit a node, the highest priority is tried first. The default is 0. */
TF_CAPI_EXPORT void TF_KernelBuilder_Priority(TF_KernelBuilder* builder, int32_t priority);
/* Only for nodes whose `_kernel` attribute is `label`. */
TF_CAPI_EXPORT void TF_KernelBuilder_Label(TF_KernelBuilder* builder, const char* label);
/* Changes only what TF_IsHostMemoryInput and TF_IsHostMemoryOutput say. */
TF_CAPI_EXPORT void TF_KernelBuilder_HostMemory(TF_KernelBuilder* builder, const char* arg_name);

/* Takes the builder, whatever the status. */
TF_CAPI_EXPORT void TF_RegisterKernelBuilder(const char* kernel_name, TF_KernelBuilder* builder,
                                             TF_Status* status);
/* The same, but a serialized KernelDef, unless it is null, replaces the builder's op, device,
 * constraints, label and priority. It ends at its first null character. */
TF_CAPI_EXPORT void TF_RegisterKernelBuilderWithKernelDef(const char* kernel_def,
                                                          const char* kernel_name,
                                                          TF_KernelBuilder* builder,
                                                          TF_Status* status);
/* For a builder that will not be registered. */
TF_CAPI_EXPORT void TF_DeleteKernelBuilder(TF_KernelBuilder* builder);

/* Serialized KernelLists of what plugins have registered, which the caller deletes. */
TF_CAPI_EXPORT TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status);
TF_CAPI_EXPORT TF_Buffer* TF_GetRegisteredKernelsForOp(const char* op_name, TF_Status* status);

/* --- In `create` --- */

/* Copies the status. */
TF_CAPI_EXPORT void TF_OpKernelConstruction_Failure(TF_OpKernelConstruction* node,
                                                    TF_Status* status);
TF_CAPI_EXPORT TF_StringView TF_OpKernelConstruction_GetName(TF_OpKernelConstruction* node);
/* A serialized NodeDef, which the caller deletes. */
TF_CAPI_EXPORT TF_Buffer* TF_OpKernelConstruction_GetNodeDef(TF_OpKernelConstruction* node,
                                                             TF_Status* status);

/* An attribute that the node leaves out has the default of the op's definition. Where there is
 * none, the getters of sizes and of lists of numbers or types fail with TF_INVALID_ARGUMENT, and
 * the others with TF_NOT_FOUND. */
TF_CAPI_EXPORT bool TF_OpKernelConstruction_HasAttr(TF_OpKernelConstruction* node, const char* name,
                                                    TF_Status* status);
/* `list_size` is -1 for what is not a list. `total_size` counts the bytes of strings or the
 * dimensions of shapes, and is -1 for an unknown rank and for other kinds. */
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrSize(TF_OpKernelConstruction* node,
                                                        const char* name, int32_t* list_size,
                                                        int32_t* total_size, TF_Status* status);

TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrType(TF_OpKernelConstruction* node,
                                                        const char* name, TF_DataType* value,
                                                        TF_Status* status);
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrInt32(TF_OpKernelConstruction* node,
                                                         const char* name, int32_t* value,
                                                         TF_Status* status);
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrInt64(TF_OpKernelConstruction* node,
                                                         const char* name, int64_t* value,
                                                         TF_Status* status);
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrFloat(TF_OpKernelConstruction* node,
                                                         const char* name, float* value,
                                                         TF_Status* status);
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrBool(TF_OpKernelConstruction* node,
                                                        const char* name, TF_Bool* value,
                                                        TF_Status* status);
/* Copies at most `max_length` bytes, and adds no terminating null. */
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrString(TF_OpKernelConstruction* node,
                                                          const char* name, char* value,
                                                          size_t max_length, TF_Status* status);
/* The tensor shares the graph's memory, and is read-only. It may be kept after `create`. */
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrTensor(TF_OpKernelConstruction* node,
                                                          const char* name, TF_Tensor** value,
                                                          TF_Status* status);
/* `num_dims` must be the shape's rank. An unknown dimension is -1. */
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrTensorShape(TF_OpKernelConstruction* node,
                                                               const char* name, int64_t* dims,
                                                               size_t num_dims, TF_Status* status);
/* A serialized NameAttrList, which the caller deletes. */
TF_CAPI_EXPORT TF_Buffer* TF_OpKernelConstruction_GetAttrFunction(TF_OpKernelConstruction* node,
                                                                  const char* name,
                                                                  TF_Status* status);

/* Each of these writes at most `max_values` items. */
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrTypeList(TF_OpKernelConstruction* node,
                                                            const char* name, TF_DataType* values,
                                                            int max_values, TF_Status* status);
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrInt32List(TF_OpKernelConstruction* node,
                                                             const char* name, int32_t* values,
                                                             int max_values, TF_Status* status);
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrInt64List(TF_OpKernelConstruction* node,
                                                             const char* name, int64_t* values,
                                                             int max_values, TF_Status* status);
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrFloatList(TF_OpKernelConstruction* node,
                                                             const char* name, float* values,
                                                             int max_values, TF_Status* status);
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrBoolList(TF_OpKernelConstruction* node,
                                                            const char* name, TF_Bool* values,
                                                            int max_values, TF_Status* status);
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrTensorList(TF_OpKernelConstruction* node,
                                                              const char* name, TF_Tensor** values,
                                                              int max_values, TF_Status* status);
/* Each value points into `storage` and has no terminating null. */
TF_CAPI_EXPORT void TF_OpKernelConstruction_GetAttrStringList(TF_OpKernelConstruction* node,
                                                              const char* name, char** values,
                                                              size_t* lengths, int max_values,
                                                              void* storage, size_t storage_size,
                                                              TF_Status* status);

/* --- In `compute`. The caller deletes every tensor that it gets, outputs too. --- */

/* Copies the status, and ends the run once `compute` returns. */
TF_CAPI_EXPORT void TF_OpKernelContext_Failure(TF_OpKernelContext* context, TF_Status* status);

TF_CAPI_EXPORT int TF_NumInputs(TF_OpKernelContext* context);
TF_CAPI_EXPORT int TF_NumOutputs(TF_OpKernelContext* context);
TF_CAPI_EXPORT TF_DataType TF_InputDatatype(TF_OpKernelContext* context, int index);
TF_CAPI_EXPORT TF_DataType TF_ExpectedOutputDataType(TF_OpKernelContext* context, int index);

/* Inputs are read-only. */
TF_CAPI_EXPORT void TF_GetInput(TF_OpKernelContext* context, int index, TF_Tensor** tensor,
                                TF_Status* status);
/* By the name in the op's definition, for an input that is not a list. */
TF_CAPI_EXPORT void TF_GetInputByName(TF_OpKernelContext* context, const char* name,
                                      TF_Tensor** tensor, TF_Status* status);

typedef struct TF_InputRange_Args {
  size_t struct_size;
  void* priv; /* Reserved. */
  int start;
  int stop;
  TF_Status* status; /* The caller supplies it. */
} TF_InputRange_Args;

#define TF_InputRange_Args_STRUCT_SIZE TF_OFFSET_OF_END(TF_InputRange_Args, status)

/* The indices, [start, stop), of the tensors of a named input. */
TF_CAPI_EXPORT void TF_InputRange(TF_OpKernelContext* context, const char* name,
                                  TF_InputRange_Args* args);

/* Aligned and uninitialised. The size follows from the shape, whatever `length` says. */
TF_CAPI_EXPORT TF_Tensor* TF_AllocateOutput(TF_OpKernelContext* context, int index,
                                            TF_DataType dtype, const int64_t* dims, int num_dims,
                                            size_t length, TF_Status* status);

/* Reuses the memory of the first candidate input that has the output's type and size and that
 * nothing else will read. `forwarded` (optional) receives its index, or -1. */
TF_CAPI_EXPORT TF_Tensor* TF_ForwardInputOrAllocateOutput(TF_OpKernelContext* context,
                                                          const int* candidates, int num_candidates,
                                                          int index, const int64_t* dims,
                                                          int num_dims, int* forwarded,
                                                          TF_Status* status);

/* Makes an output share the tensor's buffer. */
TF_CAPI_EXPORT void TF_SetOutput(TF_OpKernelContext* context, int index, const TF_Tensor* tensor,
                                 TF_Status* status);
/* An output that has been allocated or set. */
TF_CAPI_EXPORT TF_Tensor* TF_GetMutableOutput(TF_OpKernelContext* context, int index,
                                              TF_Status* status);

/* Scratch memory, aligned and uninitialised. `attributes` may be null. */
TF_CAPI_EXPORT TF_Tensor* TF_AllocateTemp(TF_OpKernelContext* context, TF_DataType dtype,
                                          const int64_t* dims, int num_dims,
                                          TF_AllocatorAttributes* attributes, TF_Status* status);

/* The node's name, and the name of the tensor that it reads at an input. */
TF_CAPI_EXPORT TF_StringView TF_GetOpKernelName(TF_OpKernelContext* context);
TF_CAPI_EXPORT TF_StringView TF_GetOpKernelRequestedInput(TF_OpKernelContext* context,
                                                          size_t index);
TF_CAPI_EXPORT int TF_GetGraphDefVersion(TF_OpKernelContext* context);
/* Both give a number that all kernels of a run share, and that differs in the next run. */
TF_CAPI_EXPORT int64_t TF_StepId(TF_OpKernelContext* context);
TF_CAPI_EXPORT int64_t TF_GetStepId(TF_OpKernelContext* context);

/* They count work that is queued on a device, and do nothing here. A kernel whose work outlasts
 * `compute` must be asynchronous. */
TF_CAPI_EXPORT void TF_IncNumDeferredOps(TF_OpKernelContext* context);
TF_CAPI_EXPORT void TF_DecNumDeferredOps(TF_OpKernelContext* context);

/* Each fills a new, empty buffer. The ConfigProto holds the session's number of threads, and the
 * ResourceHandleProto the device and name of an input that is a variable. */
TF_CAPI_EXPORT void TF_GetSerializedFunctionDefLibrary(TF_OpKernelContext* context,
                                                       TF_Buffer* library, TF_Status* status);
TF_CAPI_EXPORT void TF_GetSerializedConfigProto(TF_OpKernelContext* context, TF_Buffer* config,
                                                TF_Status* status);
TF_CAPI_EXPORT void TF_GetSerializedResourceHandleProto(TF_OpKernelContext* context, int input,
                                                        TF_Buffer* handle, TF_Status* status);

/* There is one device, the CPU. */
TF_CAPI_EXPORT int TF_GetDeviceId(TF_OpKernelContext* context);
TF_CAPI_EXPORT TF_StringView TF_GetDeviceName(TF_OpKernelContext* context);
/* As on TensorFlow's CPU: true of strings, resources, and what TF_KernelBuilder_HostMemory names.
 */
TF_CAPI_EXPORT bool TF_IsHostMemoryInput(TF_OpKernelContext* context, int index, TF_Status* status);
TF_CAPI_EXPORT bool TF_IsHostMemoryOutput(TF_OpKernelContext* context, int index,
                                          TF_Status* status);
/* See kernels_experimental.h. The type of a reference is its value's plus 100. */
TF_CAPI_EXPORT bool TF_IsRefInput(TF_OpKernelContext* context, int index, TF_Status* status);

TFHOST_END_C

#endif /* TFHOST_KERNELS_H_ */
