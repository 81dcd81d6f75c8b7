/* A tensor is a handle: a type, a shape, and a share of a dense row-major buffer. Whoever is given
 * a handle deletes it; the buffer lasts until its last handle is gone. */
#ifndef TFHOST_TENSOR_H_
#define TFHOST_TENSOR_H_

#include "tfhost/buffer.h"
#include "tfhost/datatype.h"
#include "tfhost/macros.h"
#include "tfhost/status.h"

TFHOST_BEGIN_C

typedef struct TF_Tensor TF_Tensor;

typedef struct TF_AllocatorAttributes {
  size_t struct_size;
  TF_Bool on_host; /* All memory is host memory here. */
} TF_AllocatorAttributes;

#define TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE TF_OFFSET_OF_END(TF_AllocatorAttributes, on_host)

/* Wraps `data`, and calls `deallocator` (on any thread) when it is no longer needed. Null if the
 * shape is invalid or needs more than `length` bytes; `deallocator` has then been called.
 * Unaligned data, other than strings, is copied, and released at once. */
TF_CAPI_EXPORT TF_Tensor* TF_NewTensor(TF_DataType dtype, const int64_t* dims, int num_dims,
                                       void* data, size_t length,
                                       void (*deallocator)(void* data, size_t length, void* arg),
                                       void* arg);

/* Aligned, uninitialised memory for the shape, and at least `length` bytes. Null on failure. */
TF_CAPI_EXPORT TF_Tensor* TF_AllocateTensor(TF_DataType dtype, const int64_t* dims, int num_dims,
                                            size_t length);

/* Null is allowed. */
TF_CAPI_EXPORT void TF_DeleteTensor(TF_Tensor* tensor);

/* `tensor` itself if nothing else uses its buffer, which may then be overwritten; or null. */
TF_CAPI_EXPORT TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor);

TF_CAPI_EXPORT TF_DataType TF_TensorType(const TF_Tensor* tensor);
TF_CAPI_EXPORT int TF_NumDims(const TF_Tensor* tensor);
TF_CAPI_EXPORT int64_t TF_Dim(const TF_Tensor* tensor, int axis);
TF_CAPI_EXPORT int64_t TF_TensorElementCount(const TF_Tensor* tensor);
/* Of the buffer, which is the `length` that a tensor was made with if that is more than it needs.
 */
TF_CAPI_EXPORT size_t TF_TensorByteSize(const TF_Tensor* tensor);
TF_CAPI_EXPORT void* TF_TensorData(const TF_Tensor* tensor);

/* Changes this handle's shape, and no other's. The buffer must be large enough for it. */
TF_CAPI_EXPORT void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int num_dims);

/* Makes `to` share the buffer of `from`, under a type and shape of the same size in bytes. */
TF_CAPI_EXPORT void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType dtype, TF_Tensor* to,
                                         const int64_t* dims, int num_dims, TF_Status* status);

/* Makes `to` hold the value of a serialized TensorProto of numbers or booleans. */
TF_CAPI_EXPORT void TF_TensorFromProto(const TF_Buffer* from, TF_Tensor* to, TF_Status* status);

/* 64 bytes. */
TF_CAPI_EXPORT size_t TF_TensorDefaultAlignment(void);
TF_CAPI_EXPORT bool TF_TensorIsAligned(const TF_Tensor* tensor);

/* An element of a TF_STRING tensor. Those of a newly allocated tensor are empty. */
typedef struct TF_TString {
  uint64_t opaque[3];
} TF_TString;

TF_CAPI_EXPORT void TF_StringInit(TF_TString* string);
TF_CAPI_EXPORT void TF_StringCopy(TF_TString* string, const char* bytes, size_t size);
/* Borrows `bytes`, which must outlast the string. */
TF_CAPI_EXPORT void TF_StringAssignView(TF_TString* string, const char* bytes, size_t size);
TF_CAPI_EXPORT const char* TF_StringGetDataPointer(const TF_TString* string);
TF_CAPI_EXPORT size_t TF_StringGetSize(const TF_TString* string);
TF_CAPI_EXPORT void TF_StringDealloc(TF_TString* string);

TFHOST_END_C

#endif /* TFHOST_TENSOR_H_ */
