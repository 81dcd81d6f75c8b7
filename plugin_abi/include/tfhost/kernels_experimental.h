/* Kernels that read and change variables. An input of type `resource` is a variable's handle, and
 * one of type `Ref(T)` is a TensorFlow 1 variable.
 *
 * tfhost locks all of a node's variables for the whole of `compute`. A function here that fails
 * also fails the context. */
#ifndef TFHOST_KERNELS_EXPERIMENTAL_H_
#define TFHOST_KERNELS_EXPERIMENTAL_H_

#include "tfhost/kernels.h"

TFHOST_BEGIN_C

/* Copies the elements, and deletes both handles. TensorFlow needs it for a device's memory; tfhost
 * makes its own copies. */
typedef void (*TFHost_CopyFunction)(TF_OpKernelContext* context, TF_Tensor* source,
                                    TF_Tensor* target);

typedef struct TF_VariableInputLockHolder TF_VariableInputLockHolder;

/* Call these around an update, for TensorFlow's sake. */
TF_CAPI_EXPORT void TF_MaybeLockVariableInputMutexesInOrder(
    TF_OpKernelContext* context, bool do_lock, bool sparse, const int* inputs, size_t num_inputs,
    TFHost_CopyFunction copy, TF_VariableInputLockHolder** holder, TF_Status* status);
TF_CAPI_EXPORT void TF_ReleaseVariableInputLockHolder(TF_VariableInputLockHolder* holder);

/* The variable's own memory, to write to until `compute` returns. No earlier read shares it. The
 * caller deletes the handle. */
TF_CAPI_EXPORT void TF_GetInputTensorFromVariable(TF_OpKernelContext* context, int input,
                                                  bool lock_held, bool is_variant, bool sparse,
                                                  TFHost_CopyFunction copy, TF_Tensor** tensor,
                                                  TF_Status* status);

/* Gives the variable the value of another input. With `validate_shape`, a variable that has a value
 * must keep its shape. */
TF_CAPI_EXPORT void TF_AssignVariable(TF_OpKernelContext* context, int input, int value_input,
                                      bool validate_shape, TFHost_CopyFunction copy,
                                      TF_Status* status);
/* The same for a reference, which also becomes an output. */
TF_CAPI_EXPORT void TF_AssignRefVariable(TF_OpKernelContext* context, int input, int output,
                                         int value_input, bool use_locking, bool validate_shape,
                                         TFHost_CopyFunction copy, TF_Status* status);

/* Calls `update` with the variable's memory, an input of the same shape, and `operation`. It
 * deletes both handles. */
TF_CAPI_EXPORT void TF_AssignUpdateVariable(TF_OpKernelContext* context, int input, int value_input,
                                            int operation, int is_variant, TFHost_CopyFunction copy,
                                            void (*update)(TF_OpKernelContext*, TF_Tensor* variable,
                                                           TF_Tensor* value, int operation),
                                            TF_Status* status);

/* Does nothing for an input that is a resource. */
TF_CAPI_EXPORT void TF_OpKernelContext_ForwardRefInputToRefOutput(TF_OpKernelContext* context,
                                                                  int32_t input, int32_t output);

/* Makes output 0 a reference to a new variable. `allocate` gives `tensor` its memory, with
 * TF_AllocateTemp and TF_TensorBitcastFrom, and does not delete it. */
TF_CAPI_EXPORT void TF_TemporaryVariable(TF_OpKernelContext* context, TF_DataType dtype,
                                         const int64_t* dims, int num_dims, TF_StringView* name,
                                         void (*allocate)(TF_OpKernelContext*, TF_Tensor* tensor,
                                                          TF_DataType dtype, const int64_t* dims,
                                                          int num_dims, TF_Status* status),
                                         TF_Status* status);
/* Makes output 0 the last value of such a variable. */
TF_CAPI_EXPORT void TF_DestroyTemporaryVariable(TF_OpKernelContext* context, int input,
                                                TF_StringView* name, TF_Status* status);

/* --- TensorFlow has these three in kernels.h. They stand here so that a plugin which declares
 * them itself still compiles. --- */

/* The innermost loop that the node runs in, and its iteration. Both are 0 outside a loop. */
TF_CAPI_EXPORT uint64_t TF_GetFrameId(TF_OpKernelContext* context);
TF_CAPI_EXPORT int64_t TF_GetIterId(TF_OpKernelContext* context);
/* The container of a variable that names none. */
TF_CAPI_EXPORT TF_StringView TF_GetResourceMgrDefaultContainerName(TF_OpKernelContext* context);

TFHOST_END_C

#endif /* TFHOST_KERNELS_EXPERIMENTAL_H_ */
