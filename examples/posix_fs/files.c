/* Readers, writers and memory regions. */
#include "posix_fs.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct {
  int descriptor;   /* -1 once closed. */
  int64_t position; /* Of the next write. */
  char path[];      /* For messages. */
} File;

typedef struct {
  void* address;
  size_t length;
} Region;

int open_file(const char* path, int flags, int* descriptor, struct stat* info) {
  *descriptor = TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC, 0666));
  int error = error_of(*descriptor);
  if (error != 0) return error;
  error = error_of(fstat(*descriptor, info));
  if (error == 0 && S_ISDIR(info->st_mode)) error = EISDIR;
  if (error != 0) close(*descriptor);
  return error;
}

int write_all(int descriptor, const char* data, size_t size) {
  while (size > 0) {
    ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, data, size));
    if (written < 0) return errno;
    if (written == 0) return ENOSPC;
    data += written;
    size -= written;
  }
  return 0;
}

int sync_file(int descriptor) {
  int error = error_of(TEMP_FAILURE_RETRY(fsync(descriptor)));
  /* EINVAL is the answer of a pipe or a terminal, which has nothing to make durable. */
  return error == EINVAL ? 0 : error;
}

int close_file(int descriptor) {
  /* An interrupted close has released the descriptor, so a retry could hit another thread's. */
  return close(descriptor) < 0 && errno != EINTR ? errno : 0;
}

static File* new_file(const char* path, int flags, TF_Status* status) {
  File* file = malloc(sizeof(File) + strlen(path) + 1);
  struct stat info;
  int error = file == NULL ? ENOMEM : open_file(path, flags, &file->descriptor, &info);
  if (!report(status, error, path)) {
    free(file);
    return NULL;
  }
  file->position = info.st_size;
  strcpy(file->path, path);
  return file;
}

static void delete_file(File* file) {
  if (file->descriptor >= 0) close(file->descriptor);
  free(file);
}

/* --- Readers --- */

static void new_reader(const TF_Filesystem* filesystem, const char* path,
                       TF_RandomAccessFile* reader, TF_Status* status) {
  (void)filesystem;
  reader->plugin_file = new_file(path, O_RDONLY, status);
}

static void reader_cleanup(TF_RandomAccessFile* reader) { delete_file(reader->plugin_file); }

/* pread keeps no position, so any number of threads may share the descriptor. */
static int64_t reader_read(const TF_RandomAccessFile* reader, uint64_t offset, size_t n,
                           char* buffer, TF_Status* status) {
  const File* file = reader->plugin_file;
  size_t done = 0;
  while (done < n) {
    ssize_t got =
        TEMP_FAILURE_RETRY(pread(file->descriptor, buffer + done, n - done, offset + done));
    if (got < 0) {
      report(status, errno, file->path);
      return -1;
    }
    if (got == 0) {
      TF_SetStatus(status, TF_OUT_OF_RANGE, "the file ends before the range does");
      return done;
    }
    done += got;
  }
  TF_SetStatus(status, TF_OK, "");
  return done;
}

/* --- Writers. They keep no buffer, so the flush slot stays null. --- */

static void new_writer(const TF_Filesystem* filesystem, const char* path, TF_WritableFile* writer,
                       TF_Status* status) {
  (void)filesystem;
  writer->plugin_file = new_file(path, O_WRONLY | O_CREAT | O_TRUNC, status);
}

static void new_appender(const TF_Filesystem* filesystem, const char* path, TF_WritableFile* writer,
                         TF_Status* status) {
  (void)filesystem;
  writer->plugin_file = new_file(path, O_WRONLY | O_CREAT | O_APPEND, status);
}

static void writer_cleanup(TF_WritableFile* writer) { delete_file(writer->plugin_file); }

static void writer_append(const TF_WritableFile* writer, const char* buffer, size_t n,
                          TF_Status* status) {
  File* file = writer->plugin_file;
  if (report(status, write_all(file->descriptor, buffer, n), file->path)) file->position += n;
}

static int64_t writer_tell(const TF_WritableFile* writer, TF_Status* status) {
  const File* file = writer->plugin_file;
  TF_SetStatus(status, TF_OK, "");
  return file->position;
}

static void writer_sync(const TF_WritableFile* writer, TF_Status* status) {
  const File* file = writer->plugin_file;
  report(status, sync_file(file->descriptor), file->path);
}

static void writer_close(const TF_WritableFile* writer, TF_Status* status) {
  File* file = writer->plugin_file;
  report(status, file->descriptor < 0 ? 0 : close_file(file->descriptor), file->path);
  file->descriptor = -1;
}

/* --- Memory regions --- */

static int map_file(const char* path, Region* region) {
  int descriptor;
  struct stat info;
  int error = open_file(path, O_RDONLY, &descriptor, &info);
  if (error != 0) return error;
  /* mmap answers a length of zero with EINVAL, which is what the ABI wants for an empty file. */
  region->length = info.st_size;
  region->address = mmap(NULL, region->length, PROT_READ, MAP_PRIVATE, descriptor, 0);
  error = region->address == MAP_FAILED ? errno : 0;
  close(descriptor);
  return error;
}

static void new_region(const TF_Filesystem* filesystem, const char* path,
                       TF_ReadOnlyMemoryRegion* handle, TF_Status* status) {
  (void)filesystem;
  Region* region = malloc(sizeof(Region));
  if (report(status, region == NULL ? ENOMEM : map_file(path, region), path)) {
    handle->plugin_memory_region = region;
  } else {
    free(region);
  }
}

static void region_cleanup(TF_ReadOnlyMemoryRegion* handle) {
  Region* region = handle->plugin_memory_region;
  munmap(region->address, region->length);
  free(region);
}

static const void* region_data(const TF_ReadOnlyMemoryRegion* handle) {
  const Region* region = handle->plugin_memory_region;
  return region->address;
}

static uint64_t region_length(const TF_ReadOnlyMemoryRegion* handle) {
  const Region* region = handle->plugin_memory_region;
  return region->length;
}

void provide_files(TF_FilesystemPluginOps* ops) {
  ops->filesystem_ops->new_random_access_file = new_reader;
  ops->random_access_file_ops->cleanup = reader_cleanup;
  ops->random_access_file_ops->read = reader_read;

  ops->filesystem_ops->new_writable_file = new_writer;
  ops->filesystem_ops->new_appendable_file = new_appender;
  ops->writable_file_ops->cleanup = writer_cleanup;
  ops->writable_file_ops->append = writer_append;
  ops->writable_file_ops->tell = writer_tell;
  ops->writable_file_ops->sync = writer_sync;
  ops->writable_file_ops->close = writer_close;

  ops->filesystem_ops->new_read_only_memory_region_from_file = new_region;
  ops->read_only_memory_region_ops->cleanup = region_cleanup;
  ops->read_only_memory_region_ops->data = region_data;
  ops->read_only_memory_region_ops->length = region_length;
}
