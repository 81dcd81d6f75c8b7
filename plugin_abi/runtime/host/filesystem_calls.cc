#include "host/filesystem_calls.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include "c_api/status.h"

using tfhost::Guarded;

namespace {

// Gives this thread a table of descriptors that closes with it, if the system allows one.
void UnshareDescriptors() {
#ifdef SYS_close_range
  constexpr unsigned kUnshare = 2;
  if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, kUnshare) == 0) return;
#endif
  unshare(CLONE_FILES);
}

void ExitNow(int status, void*) {
  std::fflush(nullptr);
  _exit(status);
}

}  // namespace

void tfhost_fs_register(void (*slot)(TF_FilesystemPluginInfo*), TF_FilesystemPluginInfo* info,
                        TF_Status* status) {
  Guarded(status, [&] { slot(info); });
}

void tfhost_fs_init(void (*slot)(TF_Filesystem*, TF_Status*), TF_Filesystem* filesystem,
                    TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, status); });
}

void tfhost_fs_cleanup(void (*slot)(TF_Filesystem*), TF_Filesystem* filesystem, TF_Status* status) {
  Guarded(status, [&] { slot(filesystem); });
}

void tfhost_fs_flush_caches(void (*slot)(const TF_Filesystem*), const TF_Filesystem* filesystem,
                            TF_Status* status) {
  Guarded(status, [&] { slot(filesystem); });
}

void tfhost_fs_new_reader(void (*slot)(const TF_Filesystem*, const char*, TF_RandomAccessFile*,
                                       TF_Status*),
                          const TF_Filesystem* filesystem, const char* path,
                          TF_RandomAccessFile* file, TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, path, file, status); });
}

void tfhost_fs_new_writer(void (*slot)(const TF_Filesystem*, const char*, TF_WritableFile*,
                                       TF_Status*),
                          const TF_Filesystem* filesystem, const char* path, TF_WritableFile* file,
                          TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, path, file, status); });
}

void tfhost_fs_new_region(void (*slot)(const TF_Filesystem*, const char*, TF_ReadOnlyMemoryRegion*,
                                       TF_Status*),
                          const TF_Filesystem* filesystem, const char* path,
                          TF_ReadOnlyMemoryRegion* region, TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, path, region, status); });
}

void tfhost_fs_on_path(void (*slot)(const TF_Filesystem*, const char*, TF_Status*),
                       const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, path, status); });
}

void tfhost_fs_on_paths(void (*slot)(const TF_Filesystem*, const char*, const char*, TF_Status*),
                        const TF_Filesystem* filesystem, const char* source, const char* target,
                        TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, source, target, status); });
}

void tfhost_fs_delete_tree(void (*slot)(const TF_Filesystem*, const char*, uint64_t*, uint64_t*,
                                        TF_Status*),
                           const TF_Filesystem* filesystem, const char* path, uint64_t* files,
                           uint64_t* directories, TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, path, files, directories, status); });
}

void tfhost_fs_stat(void (*slot)(const TF_Filesystem*, const char*, TF_FileStatistics*, TF_Status*),
                    const TF_Filesystem* filesystem, const char* path,
                    TF_FileStatistics* statistics, TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, path, statistics, status); });
}

bool tfhost_fs_is_directory(bool (*slot)(const TF_Filesystem*, const char*, TF_Status*),
                            const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  return Guarded(status, [&] { return slot(filesystem, path, status); });
}

int64_t tfhost_fs_file_size(int64_t (*slot)(const TF_Filesystem*, const char*, TF_Status*),
                            const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  return Guarded(status, [&] { return slot(filesystem, path, status); });
}

char* tfhost_fs_translate(char* (*slot)(const TF_Filesystem*, const char*),
                          const TF_Filesystem* filesystem, const char* uri, TF_Status* status) {
  return Guarded(status, [&] { return slot(filesystem, uri); });
}

int tfhost_fs_list(int (*slot)(const TF_Filesystem*, const char*, char***, TF_Status*),
                   const TF_Filesystem* filesystem, const char* path, char*** entries,
                   TF_Status* status) {
  return Guarded(status, [&] { return slot(filesystem, path, entries, status); });
}

void tfhost_fs_get_options(void (*slot)(const TF_Filesystem*, TF_Filesystem_Option**, int*,
                                        TF_Status*),
                           const TF_Filesystem* filesystem, TF_Filesystem_Option** options,
                           int* count, TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, options, count, status); });
}

void tfhost_fs_set_options(void (*slot)(const TF_Filesystem*, const TF_Filesystem_Option*, int,
                                        TF_Status*),
                           const TF_Filesystem* filesystem, const TF_Filesystem_Option* options,
                           int count, TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, options, count, status); });
}

void tfhost_fs_set_option(void (*slot)(const TF_Filesystem*, const TF_Filesystem_Option*,
                                       TF_Status*),
                          const TF_Filesystem* filesystem, const TF_Filesystem_Option* option,
                          TF_Status* status) {
  Guarded(status, [&] { slot(filesystem, option, status); });
}

int64_t tfhost_reader_read(int64_t (*slot)(const TF_RandomAccessFile*, uint64_t, size_t, char*,
                                           TF_Status*),
                           const TF_RandomAccessFile* file, uint64_t offset, size_t size,
                           char* buffer, TF_Status* status) {
  return Guarded(status, [&] { return slot(file, offset, size, buffer, status); });
}

int64_t tfhost_reader_read_apart(int64_t (*slot)(const TF_RandomAccessFile*, uint64_t, size_t,
                                                 char*, TF_Status*),
                                 const TF_RandomAccessFile* file, uint64_t offset, size_t size,
                                 char* buffer, TF_Status* status) {
  int64_t count = -1;
  Guarded(status, [&] {
    std::thread([&] {
      UnshareDescriptors();
      count = tfhost_reader_read(slot, file, offset, size, buffer, status);
    }).join();
  });
  if (TF_GetCode(status) == TF_OUT_OF_RANGE) TF_SetStatus(status, TF_OK, "");
  return count;
}

void tfhost_reader_cleanup(void (*slot)(TF_RandomAccessFile*), TF_RandomAccessFile* file,
                           TF_Status* status) {
  Guarded(status, [&] { slot(file); });
}

void tfhost_writer_append(void (*slot)(const TF_WritableFile*, const char*, size_t, TF_Status*),
                          const TF_WritableFile* file, const char* data, size_t size,
                          TF_Status* status) {
  Guarded(status, [&] { slot(file, data, size, status); });
}

int64_t tfhost_writer_tell(int64_t (*slot)(const TF_WritableFile*, TF_Status*),
                           const TF_WritableFile* file, TF_Status* status) {
  return Guarded(status, [&] { return slot(file, status); });
}

void tfhost_writer_finish(void (*slot)(const TF_WritableFile*, TF_Status*),
                          const TF_WritableFile* file, TF_Status* status) {
  Guarded(status, [&] { slot(file, status); });
}

void tfhost_writer_cleanup(void (*slot)(TF_WritableFile*), TF_WritableFile* file,
                           TF_Status* status) {
  Guarded(status, [&] { slot(file); });
}

const void* tfhost_region_data(const void* (*slot)(const TF_ReadOnlyMemoryRegion*),
                               const TF_ReadOnlyMemoryRegion* region, TF_Status* status) {
  return Guarded(status, [&] { return slot(region); });
}

uint64_t tfhost_region_length(uint64_t (*slot)(const TF_ReadOnlyMemoryRegion*),
                              const TF_ReadOnlyMemoryRegion* region, TF_Status* status) {
  return Guarded(status, [&] { return slot(region); });
}

void tfhost_region_cleanup(void (*slot)(TF_ReadOnlyMemoryRegion*), TF_ReadOnlyMemoryRegion* region,
                           TF_Status* status) {
  Guarded(status, [&] { slot(region); });
}

void tfhost_skip_destructors_at_exit() { on_exit(ExitNow, nullptr); }

TF_Buffer* tfhost_take_names(char** entries, int count, void (*plugin_free)(void*)) {
  if (entries == nullptr) return count == 0 ? TF_NewBuffer() : nullptr;
  std::string names;
  bool complete = true;
  for (int i = 0; i < count; ++i) {
    if (entries[i] == nullptr) {
      complete = false;
      continue;
    }
    names.append(entries[i]).push_back('\0');
    plugin_free(entries[i]);
  }
  plugin_free(entries);
  return complete ? TF_NewBufferFromString(names.data(), names.size()) : nullptr;
}
