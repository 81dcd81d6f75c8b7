/* Clocks, threads, files and libraries. */
#ifndef TFHOST_ENV_H_
#define TFHOST_ENV_H_

#include "tfhost/file_statistics.h"
#include "tfhost/macros.h"
#include "tfhost/status.h"

TFHOST_BEGIN_C

/* The time since the Unix epoch. */
TF_CAPI_EXPORT uint64_t TF_NowNanos(void);
TF_CAPI_EXPORT uint64_t TF_NowMicros(void);
TF_CAPI_EXPORT uint64_t TF_NowSeconds(void);

typedef struct TF_Thread TF_Thread;

typedef struct TF_ThreadOptions {
  size_t stack_size; /* In bytes, like the next. Zero leaves it to the system. */
  size_t guard_size;
  int numa_node; /* -1 for any. tfhost ignores it. */
} TF_ThreadOptions;

TF_CAPI_EXPORT void TF_DefaultThreadOptions(TF_ThreadOptions* options);

/* Runs `work(argument)` in a new thread. Returns null if the system has none to give. */
TF_CAPI_EXPORT TF_Thread* TF_StartThread(const TF_ThreadOptions* options, const char* name,
                                         void (*work)(void*), void* argument);

/* Waits for the thread to end, and frees it. */
TF_CAPI_EXPORT void TF_JoinThread(TF_Thread* thread);

/* Makes an empty file in the temporary directory, whose name ends in `extension`, and returns its
 * path, or null. The caller deletes the file and passes the path to `free`. */
TF_CAPI_EXPORT char* TF_GetTempFileName(const char* extension);

typedef struct TF_StringStream TF_StringStream;

/* The temporary directories, best first. The caller passes the result to TF_StringStreamDone. */
TF_CAPI_EXPORT TF_StringStream* TF_GetLocalTempDirectories(void);

/* False at the end. Otherwise `*result` is the next string, which lasts as long as the stream. */
TF_CAPI_EXPORT bool TF_StringStreamNext(TF_StringStream* stream, const char** result);
TF_CAPI_EXPORT void TF_StringStreamDone(TF_StringStream* stream);

/* Files. A path is local, or a URI of any scheme that the host serves, such as s3://bucket/key.
 * TensorFlow has no function to read one; extensions.h has. */

/* TF_ALREADY_EXISTS if the path is taken. */
TF_CAPI_EXPORT void TF_CreateDir(const char* path, TF_Status* status);
/* TF_FAILED_PRECONDITION unless the directory is empty. */
TF_CAPI_EXPORT void TF_DeleteDir(const char* path, TF_Status* status);
TF_CAPI_EXPORT void TF_DeleteFile(const char* path, TF_Status* status);
/* Counts what a failure leaves behind. A path that cannot be listed counts as one directory. */
TF_CAPI_EXPORT void TF_DeleteRecursively(const char* path, int64_t* undeleted_files,
                                         int64_t* undeleted_directories, TF_Status* status);
/* A failure leaves `statistics` as it was. */
TF_CAPI_EXPORT void TF_FileStat(const char* path, TF_FileStatistics* statistics, TF_Status* status);
/* The names in a directory, or none on failure. Either way the caller passes the result to
 * TF_StringStreamDone. */
TF_CAPI_EXPORT TF_StringStream* TF_GetChildren(const char* path, TF_Status* status);

typedef struct TF_WritableFileHandle TF_WritableFileHandle;

/* Creates the file, or empties it. A failure leaves `handle` as it was. */
TF_CAPI_EXPORT void TF_NewWritableFile(const char* path, TF_WritableFileHandle** handle,
                                       TF_Status* status);
TF_CAPI_EXPORT void TF_AppendWritableFile(TF_WritableFileHandle* handle, const char* data,
                                          size_t length, TF_Status* status);
/* After a flush the data outlasts this process, and after a sync this machine's crash. */
TF_CAPI_EXPORT void TF_FlushWritableFile(TF_WritableFileHandle* handle, TF_Status* status);
TF_CAPI_EXPORT void TF_SyncWritableFile(TF_WritableFileHandle* handle, TF_Status* status);
/* Frees the handle, whatever the status. */
TF_CAPI_EXPORT void TF_CloseWritableFile(TF_WritableFileHandle* handle, TF_Status* status);

/* Both return null with TF_NOT_FOUND on failure. A library stays loaded for good. */
TF_CAPI_EXPORT void* TF_LoadSharedLibrary(const char* path, TF_Status* status);
TF_CAPI_EXPORT void* TF_GetSymbolFromLibrary(void* library, const char* name, TF_Status* status);

TFHOST_END_C

#endif /* TFHOST_ENV_H_ */
