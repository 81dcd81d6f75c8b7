/* Copying and renaming. When either fails, the old destination is still whole. */
#include "posix_fs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_SIZE = 1 << 20 };

/* Copies to the end of `source`, and closes `target`. */
static int drain(int source, int target) {
  char* chunk = malloc(CHUNK_SIZE);
  int error = chunk == NULL ? ENOMEM : 0;
  while (error == 0) {
    ssize_t got = TEMP_FAILURE_RETRY(read(source, chunk, CHUNK_SIZE));
    if (got == 0) break;
    error = got < 0 ? errno : write_all(target, chunk, got);
  }
  free(chunk);
  int close_error = close_file(target);
  return error != 0 ? error : close_error;
}

/* Fills a new file beside `path`, which takes its place only once it is complete. */
static int replace_file(int source, const char* path, mode_t mode) {
  const char* slash = strrchr(path, '/');
  int folder_length = slash == NULL ? 0 : slash + 1 - path;
  char* partial;
  if (asprintf(&partial, "%.*s.partial-XXXXXX", folder_length, path) < 0) return ENOMEM;
  int target = mkostemp(partial, O_CLOEXEC);
  int error = error_of(target);
  if (error == 0) {
    fchmod(target, mode & 0777); /* Some filesystems have no modes; the bytes still matter. */
    error = drain(source, target);
    if (error == 0) error = error_of(rename(partial, path));
    if (error != 0) unlink(partial);
  }
  free(partial);
  return error;
}

static int copy_to(int source, mode_t source_mode, const char* path) {
  struct stat info;
  if (stat(path, &info) < 0)
    return errno == ENOENT ? replace_file(source, path, source_mode) : errno;

  /* Opening it proves that it may be written. A device or a pipe is then filled, not replaced. */
  int target;
  int error = open_file(path, O_WRONLY, &target, &info);
  if (error != 0) return error;
  if (!S_ISREG(info.st_mode)) return drain(source, target);
  close(target);

  char* resolved = realpath(path, NULL); /* A symbolic link stays one. */
  if (resolved == NULL) return errno;
  error = replace_file(source, resolved, info.st_mode);
  free(resolved);
  return error;
}

static void copy_file(const TF_Filesystem* filesystem, const char* src, const char* dst,
                      TF_Status* status) {
  (void)filesystem;
  int source;
  struct stat info;
  if (!report(status, open_file(src, O_RDONLY, &source, &info), src)) return;
  report(status, copy_to(source, info.st_mode, dst), dst);
  close(source);
}

/* Renames directories too, as TensorFlow's built-in local filesystem does. */
static void rename_file(const TF_Filesystem* filesystem, const char* src, const char* dst,
                        TF_Status* status) {
  struct stat info;
  if (!report(status, error_of(lstat(src, &info)), src)) return;
  int error = error_of(rename(src, dst));
  if (error != EXDEV || !S_ISREG(info.st_mode)) {
    report(status, error == EEXIST ? ENOTEMPTY : error, dst);
    return;
  }
  struct stat target;
  if (stat(dst, &target) == 0 && target.st_dev == info.st_dev && target.st_ino == info.st_ino) {
    return; /* Two mounts or a link lead to one file: deleting the source would lose it. */
  }
  copy_file(filesystem, src, dst, status);
  if (TF_GetCode(status) == TF_OK) report(status, error_of(unlink(src)), src);
}

void provide_copying(TF_FilesystemOps* ops) {
  ops->copy_file = copy_file;
  ops->rename_file = rename_file;
}
