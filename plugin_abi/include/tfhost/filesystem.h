/* The filesystem plugin ABI. A plugin exports TF_InitPlugin.
 *
 * Unless a comment says otherwise:
 *  - a slot may be null, and the host then emulates it or reports TF_UNIMPLEMENTED;
 *  - pointer arguments are not null, belong to the host and last only for the call;
 *  - a path has been through translate_name;
 *  - a missing path or parent is TF_NOT_FOUND, and a path of the wrong kind (a file where a
 *    directory must be, or the reverse) is TF_FAILED_PRECONDITION;
 *  - memory that passes to the host comes from plugin_memory_allocate.
 */
#ifndef TFHOST_FILESYSTEM_H_
#define TFHOST_FILESYSTEM_H_

#include "tfhost/file_statistics.h"
#include "tfhost/macros.h"
#include "tfhost/status.h"

/* TensorFlow 2.22 removed six slots from the middle of TF_FilesystemOps and kept its version
 * numbers. Define this as 221 to build for earlier versions. tfhost loads either. */
#ifndef TFHOST_FILESYSTEM_LAYOUT
#define TFHOST_FILESYSTEM_LAYOUT 222
#endif

TFHOST_BEGIN_C

/* The host owns these four handles. The plugin owns what they point to, until `cleanup`. */
typedef struct TF_Filesystem {
  void* plugin_filesystem;
} TF_Filesystem;

typedef struct TF_RandomAccessFile {
  void* plugin_file;
} TF_RandomAccessFile;

typedef struct TF_WritableFile {
  void* plugin_file;
} TF_WritableFile;

typedef struct TF_ReadOnlyMemoryRegion {
  void* plugin_memory_region;
} TF_ReadOnlyMemoryRegion;

typedef enum TF_Filesystem_Option_Type {
  TF_Filesystem_Option_Type_Int = 0,
  TF_Filesystem_Option_Type_Real = 1,
  TF_Filesystem_Option_Type_Buffer = 2,
  TF_Filesystem_Num_Option_Types = 3
} TF_Filesystem_Option_Type;

typedef union TF_Filesystem_Option_Value_Union {
  int64_t int_val;
  double real_val;
  struct {
    char* buf;
    int buf_length;
  } buffer_val;
} TF_Filesystem_Option_Value_Union;

typedef struct TF_Filesystem_Option_Value {
  int type_tag; /* A TF_Filesystem_Option_Type, shared by all the values. */
  int num_values;
  TF_Filesystem_Option_Value_Union* values;
} TF_Filesystem_Option_Value;

/* Every pointer below an option is an allocation of its own, with the option's owner. */
typedef struct TF_Filesystem_Option {
  char* name;
  char* description;
  int per_file;
  TF_Filesystem_Option_Value* value;
} TF_Filesystem_Option;

typedef struct TF_RandomAccessFileOps {
  /* Required. The last call on a file. */
  void (*cleanup)(TF_RandomAccessFile* file);
  /* Called from many threads at once. Returns `n` with TF_OK, fewer with TF_OUT_OF_RANGE at the
   * end of the file, or -1 with any other code. */
  int64_t (*read)(const TF_RandomAccessFile* file, uint64_t offset, size_t n, char* buffer,
                  TF_Status* status);
} TF_RandomAccessFileOps;

/* Called from one thread at a time. */
typedef struct TF_WritableFileOps {
  /* Required. The last call on a file, whether or not it was closed. */
  void (*cleanup)(TF_WritableFile* file);
  /* Writes all `n` bytes, or fails. A full disk is TF_RESOURCE_EXHAUSTED. */
  void (*append)(const TF_WritableFile* file, const char* buffer, size_t n, TF_Status* status);
  /* The offset of the next byte, or -1 on failure. */
  int64_t (*tell)(const TF_WritableFile* file, TF_Status* status);
  /* Hands buffered bytes to the store. If null, there is nothing to do. */
  void (*flush)(const TF_WritableFile* file, TF_Status* status);
  /* Returns once the bytes are durable. If null, `flush` is called. */
  void (*sync)(const TF_WritableFile* file, TF_Status* status);
  /* Completes the file. Called at most once; `cleanup` follows. */
  void (*close)(const TF_WritableFile* file, TF_Status* status);
} TF_WritableFileOps;

/* All three are required. The bytes stay valid until `cleanup`. */
typedef struct TF_ReadOnlyMemoryRegionOps {
  void (*cleanup)(TF_ReadOnlyMemoryRegion* region);
  const void* (*data)(const TF_ReadOnlyMemoryRegion* region);
  uint64_t (*length)(const TF_ReadOnlyMemoryRegion* region);
} TF_ReadOnlyMemoryRegionOps;

#if TFHOST_FILESYSTEM_LAYOUT < 222
typedef struct TF_TransactionToken {
  void* token;
  TF_Filesystem* owner;
} TF_TransactionToken;
#endif

/* Called from many threads at once. */
typedef struct TF_FilesystemOps {
  /* Both required. A process has one filesystem for each scheme. */
  void (*init)(TF_Filesystem* filesystem, TF_Status* status);
  void (*cleanup)(TF_Filesystem* filesystem);

  /* Each needs the table for its kind of file. After a failure, `cleanup` is not called. */
  void (*new_random_access_file)(const TF_Filesystem* filesystem, const char* path,
                                 TF_RandomAccessFile* file, TF_Status* status);
  /* Starts from an empty file. */
  void (*new_writable_file)(const TF_Filesystem* filesystem, const char* path,
                            TF_WritableFile* file, TF_Status* status);
  /* Keeps what is there, and creates the file if need be. */
  void (*new_appendable_file)(const TF_Filesystem* filesystem, const char* path,
                              TF_WritableFile* file, TF_Status* status);
  /* An empty file is TF_INVALID_ARGUMENT. */
  void (*new_read_only_memory_region_from_file)(const TF_Filesystem* filesystem, const char* path,
                                                TF_ReadOnlyMemoryRegion* region, TF_Status* status);

  /* One level. TF_ALREADY_EXISTS if anything has that name. */
  void (*create_dir)(const TF_Filesystem* filesystem, const char* path, TF_Status* status);
  /* Every missing level. Succeeds if the directory exists. */
  void (*recursively_create_dir)(const TF_Filesystem* filesystem, const char* path,
                                 TF_Status* status);
  void (*delete_file)(const TF_Filesystem* filesystem, const char* path, TF_Status* status);
  /* TF_FAILED_PRECONDITION unless the directory is empty. */
  void (*delete_dir)(const TF_Filesystem* filesystem, const char* path, TF_Status* status);
  /* Counts what it had to leave. If it cannot start, that is one directory. */
  void (*delete_recursively)(const TF_Filesystem* filesystem, const char* path,
                             uint64_t* undeleted_files, uint64_t* undeleted_dirs,
                             TF_Status* status);
  /* Both replace `dst`, and change nothing when they fail. */
  void (*rename_file)(const TF_Filesystem* filesystem, const char* src, const char* dst,
                      TF_Status* status);
  void (*copy_file)(const TF_Filesystem* filesystem, const char* src, const char* dst,
                    TF_Status* status);

  /* Answers through the status: TF_OK or TF_NOT_FOUND. */
  void (*path_exists)(const TF_Filesystem* filesystem, const char* path, TF_Status* status);
  /* Whether all exist. `statuses` is null, or has one status for each path. */
  bool (*paths_exist)(const TF_Filesystem* filesystem, char** paths, int num_files,
                      TF_Status** statuses);
  void (*stat)(const TF_Filesystem* filesystem, const char* path, TF_FileStatistics* stats,
               TF_Status* status);
  bool (*is_directory)(const TF_Filesystem* filesystem, const char* path, TF_Status* status);
  int64_t (*get_file_size)(const TF_Filesystem* filesystem, const char* path, TF_Status* status);

  /* Turns a URI into what the other slots receive. The result is never null and passes to the
   * host. If the slot is null they get the cleaned path, without the scheme and the host name. */
  char* (*translate_name)(const TF_Filesystem* filesystem, const char* uri);

  /* Both return a count, or -1 on failure. The array and each string in it pass to the host.
   * Children are bare names, without "." and "..". */
  int (*get_children)(const TF_Filesystem* filesystem, const char* path, char*** entries,
                      TF_Status* status);
  int (*get_matching_paths)(const TF_Filesystem* filesystem, const char* glob, char*** entries,
                            TF_Status* status);

  void (*flush_caches)(const TF_Filesystem* filesystem);

#if TFHOST_FILESYSTEM_LAYOUT < 222
  /* tfhost never calls these. */
  int (*start_transaction)(const TF_Filesystem* filesystem, TF_TransactionToken** token,
                           TF_Status* status);
  int (*end_transaction)(const TF_Filesystem* filesystem, TF_TransactionToken* token,
                         TF_Status* status);
  int (*add_to_transaction)(const TF_Filesystem* filesystem, const char* path,
                            TF_TransactionToken* token, TF_Status* status);
  int (*get_transaction_for_path)(const TF_Filesystem* filesystem, const char* path,
                                  TF_TransactionToken** token, TF_Status* status);
  int (*get_or_start_transaction_for_path)(const TF_Filesystem* filesystem, const char* path,
                                           TF_TransactionToken** token, TF_Status* status);
  char* (*decode_transaction_token)(const TF_Filesystem* filesystem,
                                    const TF_TransactionToken* token);
#endif

  /* What a getter returns passes to the host; a setter copies what it keeps. An unknown name is
   * TF_NOT_FOUND. */
  void (*get_filesystem_configuration)(const TF_Filesystem* filesystem,
                                       TF_Filesystem_Option** options, int* num_options,
                                       TF_Status* status);
  void (*set_filesystem_configuration)(const TF_Filesystem* filesystem,
                                       const TF_Filesystem_Option* options, int num_options,
                                       TF_Status* status);
  void (*get_filesystem_configuration_option)(const TF_Filesystem* filesystem, const char* key,
                                              TF_Filesystem_Option** option, TF_Status* status);
  void (*set_filesystem_configuration_option)(const TF_Filesystem* filesystem,
                                              const TF_Filesystem_Option* option,
                                              TF_Status* status);
  void (*get_filesystem_configuration_keys)(const TF_Filesystem* filesystem, char** keys,
                                            int* num_keys, TF_Status* status);
} TF_FilesystemOps;

/* A host refuses another ABI number, and only warns of another API number. */
#define TF_FILESYSTEM_OPS_ABI 0
#define TF_FILESYSTEM_OPS_API 0
#define TF_FILESYSTEM_OPS_SIZE sizeof(TF_FilesystemOps)
#define TF_RANDOM_ACCESS_FILE_OPS_ABI 0
#define TF_RANDOM_ACCESS_FILE_OPS_API 0
#define TF_RANDOM_ACCESS_FILE_OPS_SIZE sizeof(TF_RandomAccessFileOps)
#define TF_WRITABLE_FILE_OPS_ABI 0
#define TF_WRITABLE_FILE_OPS_API 0
#define TF_WRITABLE_FILE_OPS_SIZE sizeof(TF_WritableFileOps)
#define TF_READ_ONLY_MEMORY_REGION_OPS_ABI 0
#define TF_READ_ONLY_MEMORY_REGION_OPS_API 0
#define TF_READ_ONLY_MEMORY_REGION_OPS_SIZE sizeof(TF_ReadOnlyMemoryRegionOps)

/* One scheme. The name and the tables pass to the host, which copies and then frees them. */
typedef struct TF_FilesystemPluginOps {
  char* scheme; /* Required. Without "://"; empty for bare paths. */
  int filesystem_ops_abi;
  int filesystem_ops_api;
  size_t filesystem_ops_size;
  TF_FilesystemOps* filesystem_ops; /* Required. */
  int random_access_file_ops_abi;
  int random_access_file_ops_api;
  size_t random_access_file_ops_size;
  TF_RandomAccessFileOps* random_access_file_ops;
  int writable_file_ops_abi;
  int writable_file_ops_api;
  size_t writable_file_ops_size;
  TF_WritableFileOps* writable_file_ops;
  int read_only_memory_region_ops_abi;
  int read_only_memory_region_ops_api;
  size_t read_only_memory_region_ops_size;
  TF_ReadOnlyMemoryRegionOps* read_only_memory_region_ops;
} TF_FilesystemPluginOps;

typedef struct TF_FilesystemPluginInfo {
  size_t num_schemes;
  TF_FilesystemPluginOps* ops; /* One for each scheme. Passes to the host. */
  /* Both required, since host and plugin may not share an allocator. */
  void* (*plugin_memory_allocate)(size_t size);
  void (*plugin_memory_free)(void* ptr);
} TF_FilesystemPluginInfo;

#ifndef TFHOST_CFFI
/* Fills in the version numbers and sizes of the tables as this header declares them. */
static inline void TF_SetFilesystemVersionMetadata(TF_FilesystemPluginOps* ops) {
  ops->filesystem_ops_abi = TF_FILESYSTEM_OPS_ABI;
  ops->filesystem_ops_api = TF_FILESYSTEM_OPS_API;
  ops->filesystem_ops_size = TF_FILESYSTEM_OPS_SIZE;
  ops->random_access_file_ops_abi = TF_RANDOM_ACCESS_FILE_OPS_ABI;
  ops->random_access_file_ops_api = TF_RANDOM_ACCESS_FILE_OPS_API;
  ops->random_access_file_ops_size = TF_RANDOM_ACCESS_FILE_OPS_SIZE;
  ops->writable_file_ops_abi = TF_WRITABLE_FILE_OPS_ABI;
  ops->writable_file_ops_api = TF_WRITABLE_FILE_OPS_API;
  ops->writable_file_ops_size = TF_WRITABLE_FILE_OPS_SIZE;
  ops->read_only_memory_region_ops_abi = TF_READ_ONLY_MEMORY_REGION_OPS_ABI;
  ops->read_only_memory_region_ops_api = TF_READ_ONLY_MEMORY_REGION_OPS_API;
  ops->read_only_memory_region_ops_size = TF_READ_ONLY_MEMORY_REGION_OPS_SIZE;
}

/* The plugin defines this. It is called once in a process, with `info` zeroed. */
TF_CAPI_EXPORT void TF_InitPlugin(TF_FilesystemPluginInfo* info);
#endif

TFHOST_END_C

#endif /* TFHOST_FILESYSTEM_H_ */
