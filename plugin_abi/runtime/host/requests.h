/* How the host serves a plugin that asks for its files, or about the session that it runs in. */
#ifndef TFHOST_RUNTIME_HOST_REQUESTS_H_
#define TFHOST_RUNTIME_HOST_REQUESTS_H_

#include "tfhost/buffer.h"
#include "tfhost/file_statistics.h"
#include "tfhost/tensor.h"

TFHOST_BEGIN_C

typedef struct tfhost_Request {
  const char* operation; /* The name of a handler in tfhost/plugins/requests.py. */
  uint64_t session;      /* 0 outside a kernel. */
  const char* path;
  int64_t file; /* The number of an open file. Opening sets it. */
  uint64_t offset;
  const char* data;
  size_t size;
  TF_DataType dtype; /* Of a new variable, whose name is `path`. */

  /* The host sets these. */
  TF_FileStatistics statistics;
  int64_t undeleted_files;
  int64_t undeleted_directories;
  TF_Tensor* handle; /* Of a new variable. */
  TF_Buffer* reply;  /* Bytes, or names that each end in a null character. */
} tfhost_Request;

typedef void (*tfhost_RequestHandler)(tfhost_Request* request, TF_Status* status);

/* With null, every later request fails. */
TF_CAPI_EXPORT void tfhost_set_request_handler(tfhost_RequestHandler handler);

TFHOST_END_C

#endif /* TFHOST_RUNTIME_HOST_REQUESTS_H_ */
