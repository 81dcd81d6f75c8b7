/* Trampolines into a filesystem plugin, one for each signature. Each takes the slot to call and
 * its arguments, and turns a C++ exception into a status. */
#ifndef TFHOST_RUNTIME_HOST_FILESYSTEM_CALLS_H_
#define TFHOST_RUNTIME_HOST_FILESYSTEM_CALLS_H_

#include "tfhost/buffer.h"
#include "tfhost/filesystem.h"

TFHOST_BEGIN_C

TF_CAPI_EXPORT void tfhost_fs_register(void (*slot)(TF_FilesystemPluginInfo*),
                                       TF_FilesystemPluginInfo* info, TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_init(void (*slot)(TF_Filesystem*, TF_Status*),
                                   TF_Filesystem* filesystem, TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_cleanup(void (*slot)(TF_Filesystem*), TF_Filesystem* filesystem,
                                      TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_flush_caches(void (*slot)(const TF_Filesystem*),
                                           const TF_Filesystem* filesystem, TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_new_reader(void (*slot)(const TF_Filesystem*, const char*,
                                                      TF_RandomAccessFile*, TF_Status*),
                                         const TF_Filesystem* filesystem, const char* path,
                                         TF_RandomAccessFile* file, TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_new_writer(void (*slot)(const TF_Filesystem*, const char*,
                                                      TF_WritableFile*, TF_Status*),
                                         const TF_Filesystem* filesystem, const char* path,
                                         TF_WritableFile* file, TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_new_region(void (*slot)(const TF_Filesystem*, const char*,
                                                      TF_ReadOnlyMemoryRegion*, TF_Status*),
                                         const TF_Filesystem* filesystem, const char* path,
                                         TF_ReadOnlyMemoryRegion* region, TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_on_path(void (*slot)(const TF_Filesystem*, const char*, TF_Status*),
                                      const TF_Filesystem* filesystem, const char* path,
                                      TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_on_paths(void (*slot)(const TF_Filesystem*, const char*, const char*,
                                                    TF_Status*),
                                       const TF_Filesystem* filesystem, const char* source,
                                       const char* target, TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_delete_tree(void (*slot)(const TF_Filesystem*, const char*, uint64_t*,
                                                       uint64_t*, TF_Status*),
                                          const TF_Filesystem* filesystem, const char* path,
                                          uint64_t* files, uint64_t* directories,
                                          TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_stat(void (*slot)(const TF_Filesystem*, const char*,
                                                TF_FileStatistics*, TF_Status*),
                                   const TF_Filesystem* filesystem, const char* path,
                                   TF_FileStatistics* statistics, TF_Status* status);
TF_CAPI_EXPORT bool tfhost_fs_is_directory(bool (*slot)(const TF_Filesystem*, const char*,
                                                        TF_Status*),
                                           const TF_Filesystem* filesystem, const char* path,
                                           TF_Status* status);
TF_CAPI_EXPORT int64_t tfhost_fs_file_size(int64_t (*slot)(const TF_Filesystem*, const char*,
                                                           TF_Status*),
                                           const TF_Filesystem* filesystem, const char* path,
                                           TF_Status* status);
TF_CAPI_EXPORT char* tfhost_fs_translate(char* (*slot)(const TF_Filesystem*, const char*),
                                         const TF_Filesystem* filesystem, const char* uri,
                                         TF_Status* status);
TF_CAPI_EXPORT int tfhost_fs_list(int (*slot)(const TF_Filesystem*, const char*, char***,
                                              TF_Status*),
                                  const TF_Filesystem* filesystem, const char* path,
                                  char*** entries, TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_get_options(
    void (*slot)(const TF_Filesystem*, TF_Filesystem_Option**, int*, TF_Status*),
    const TF_Filesystem* filesystem, TF_Filesystem_Option** options, int* count, TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_set_options(
    void (*slot)(const TF_Filesystem*, const TF_Filesystem_Option*, int, TF_Status*),
    const TF_Filesystem* filesystem, const TF_Filesystem_Option* options, int count,
    TF_Status* status);
TF_CAPI_EXPORT void tfhost_fs_set_option(void (*slot)(const TF_Filesystem*,
                                                      const TF_Filesystem_Option*, TF_Status*),
                                         const TF_Filesystem* filesystem,
                                         const TF_Filesystem_Option* option, TF_Status* status);
TF_CAPI_EXPORT int64_t tfhost_reader_read(int64_t (*slot)(const TF_RandomAccessFile*, uint64_t,
                                                          size_t, char*, TF_Status*),
                                          const TF_RandomAccessFile* file, uint64_t offset,
                                          size_t size, char* buffer, TF_Status* status);
TF_CAPI_EXPORT void tfhost_reader_cleanup(void (*slot)(TF_RandomAccessFile*),
                                          TF_RandomAccessFile* file, TF_Status* status);
TF_CAPI_EXPORT void tfhost_writer_append(void (*slot)(const TF_WritableFile*, const char*, size_t,
                                                      TF_Status*),
                                         const TF_WritableFile* file, const char* data, size_t size,
                                         TF_Status* status);
TF_CAPI_EXPORT int64_t tfhost_writer_tell(int64_t (*slot)(const TF_WritableFile*, TF_Status*),
                                          const TF_WritableFile* file, TF_Status* status);
TF_CAPI_EXPORT void tfhost_writer_finish(void (*slot)(const TF_WritableFile*, TF_Status*),
                                         const TF_WritableFile* file, TF_Status* status);
TF_CAPI_EXPORT void tfhost_writer_cleanup(void (*slot)(TF_WritableFile*), TF_WritableFile* file,
                                          TF_Status* status);
TF_CAPI_EXPORT const void* tfhost_region_data(const void* (*slot)(const TF_ReadOnlyMemoryRegion*),
                                              const TF_ReadOnlyMemoryRegion* region,
                                              TF_Status* status);
TF_CAPI_EXPORT uint64_t tfhost_region_length(uint64_t (*slot)(const TF_ReadOnlyMemoryRegion*),
                                             const TF_ReadOnlyMemoryRegion* region,
                                             TF_Status* status);
TF_CAPI_EXPORT void tfhost_region_cleanup(void (*slot)(TF_ReadOnlyMemoryRegion*),
                                          TF_ReadOnlyMemoryRegion* region, TF_Status* status);

/* Frees a listing and returns its names, each followed by a null byte, which spares Python two
 * calls for every name. The caller deletes the buffer. Returns null if any name was null. */
TF_CAPI_EXPORT TF_Buffer* tfhost_take_names(char** entries, int count, void (*plugin_free)(void*));

/* Reads in a new thread, and closes every descriptor that the plugin leaves open there. The end of
 * the file is TF_OK. */
TF_CAPI_EXPORT int64_t tfhost_reader_read_apart(
    int64_t (*slot)(const TF_RandomAccessFile*, uint64_t, size_t, char*, TF_Status*),
    const TF_RandomAccessFile* file, uint64_t offset, size_t size, char* buffer, TF_Status* status);

/* Makes `exit` flush the C streams and end the process, without the handlers registered so far. */
TF_CAPI_EXPORT void tfhost_skip_destructors_at_exit(void);

TFHOST_END_C

#endif /* TFHOST_RUNTIME_HOST_FILESYSTEM_CALLS_H_ */
