// The file functions of env.h, which the host's filesystems serve.
#include <memory>

#include "c_api/request.h"
#include "c_api/string_stream.h"
#include "tfhost/env.h"
#include "tfhost/extensions.h"

using tfhost::Request;

struct TF_WritableFileHandle {
  int64_t file;
};

void TF_CreateDir(const char* path, TF_Status* status) { Request("create_dir", path).Send(status); }

void TF_DeleteDir(const char* path, TF_Status* status) { Request("delete_dir", path).Send(status); }

void TF_DeleteFile(const char* path, TF_Status* status) {
  Request("delete_file", path).Send(status);
}

void TF_DeleteRecursively(const char* path, int64_t* undeleted_files,
                          int64_t* undeleted_directories, TF_Status* status) {
  Request request("delete_recursively", path);
  request.Send(status);
  *undeleted_files = request.undeleted_files;
  *undeleted_directories = request.undeleted_directories;
}

void TF_FileStat(const char* path, TF_FileStatistics* statistics, TF_Status* status) {
  Request request("stat", path);
  if (request.Send(status)) *statistics = request.statistics;
}

TF_StringStream* TF_GetChildren(const char* path, TF_Status* status) {
  Request request("children", path);
  request.Send(status);
  auto* stream = new TF_StringStream;
  for (std::string_view names = request.bytes(); !names.empty();) {
    names.remove_prefix(stream->strings.emplace_back(names.data()).size() + 1);
  }
  return stream;
}

void TF_NewWritableFile(const char* path, TF_WritableFileHandle** handle, TF_Status* status) {
  Request request("open", path);
  if (request.Send(status)) *handle = new TF_WritableFileHandle{request.file};
}

void TF_AppendWritableFile(TF_WritableFileHandle* handle, const char* data, size_t length,
                           TF_Status* status) {
  Request request("append", handle->file);
  request.data = data;
  request.size = length;
  request.Send(status);
}

void TF_FlushWritableFile(TF_WritableFileHandle* handle, TF_Status* status) {
  Request("flush", handle->file).Send(status);
}

void TF_SyncWritableFile(TF_WritableFileHandle* handle, TF_Status* status) {
  Request("sync", handle->file).Send(status);
}

void TF_CloseWritableFile(TF_WritableFileHandle* handle, TF_Status* status) {
  Request("close", handle->file).Send(status);
  delete handle;
}

size_t TFHost_ReadFile(const char* path, uint64_t offset, size_t size, char* buffer,
                       TF_Status* status) {
  Request request("read", path);
  request.offset = offset;
  request.size = size;
  return request.Send(status) ? request.bytes().copy(buffer, size) : 0;
}
