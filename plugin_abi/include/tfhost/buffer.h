/* A run of bytes, usually a serialized protocol buffer, with the means to free it. */
#ifndef TFHOST_BUFFER_H_
#define TFHOST_BUFFER_H_

#include "tfhost/macros.h"

TFHOST_BEGIN_C

typedef struct TF_Buffer {
  const void* data;
  size_t length;
  /* Called once, by TF_DeleteBuffer. Null if `data` is only borrowed. */
  void (*data_deallocator)(void* data, size_t length);
} TF_Buffer;

/* The caller owns the result of either and passes it to TF_DeleteBuffer. */
TF_CAPI_EXPORT TF_Buffer* TF_NewBuffer(void);
TF_CAPI_EXPORT TF_Buffer* TF_NewBufferFromString(const void* bytes_to_copy, size_t length);
TF_CAPI_EXPORT void TF_DeleteBuffer(TF_Buffer* buffer);

/* A shallow copy; `buffer` still owns the data. */
TF_CAPI_EXPORT TF_Buffer TF_GetBuffer(TF_Buffer* buffer);

TFHOST_END_C

#endif /* TFHOST_BUFFER_H_ */
