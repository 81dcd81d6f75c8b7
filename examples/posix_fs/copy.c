/* Copying and renaming. When either fails, the old destination is still whole. */
#include "posix_fs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_SIZE = 1 << 20 };

/* Copies to the end of `source`. */
static int drain(int source, int target) {
  char* chunk = malloc(CHUNK_SIZE);
  int error = chunk == NULL ? ENOMEM : 0;
  while (error == 0) {
    ssize_t got = TEMP_FAILURE_RETRY(read(source, chunk, CHUNK_SIZE));
    if (got == 0) break;
    error = got < 0 ? errno : write_all(target, chunk, got);
  }
  free(chunk);
  return error;
}

/* Closes `descriptor`, and returns the first error. */
static int finish(int descriptor, int error) {
  int close_error = close_file(descriptor);
  return error != 0 ? error : close_error;
}

/* A rename outlasts a power cut only once its directory has been synced. */
static int sync_folder(const char* path, int folder_length) {
  char* folder;
  if (asprintf(&folder, "%.*s.", folder_length, path) < 0) return ENOMEM;
  int descriptor = TEMP_FAILURE_RETRY(open(folder, O_RDONLY | O_CLOEXEC));
  int error = error_of(descriptor);
  free(folder);
  if (error == EACCES) sync(); /* The directory may be written, but not opened. */
  if (error != 0) return error == EACCES ? 0 : error;
  return finish(descriptor, sync_file(descriptor));
}

/* Fills a new file beside `path`, which takes its place only once it is whole and on the disk.
 * `moved`, unless it is NULL, has the owner and times to keep. */
static int replace_file(int source, const char* path, mode_t mode, const struct stat* moved) {
  const char* slash = strrchr(path, '/');
  int folder_length = slash == NULL ? 0 : slash + 1 - path;
  char* partial;
  if (asprintf(&partial, "%.*s.partial-XXXXXX", folder_length, path) < 0) return ENOMEM;
  int target = mkostemp(partial, O_CLOEXEC);
  int error = error_of(target);
  if (error == 0) {
    error = drain(source, target);
    /* Some filesystems have no owners, modes or times; the bytes still matter. */
    bool has_its_owner = moved != NULL && fchown(target, moved->st_uid, moved->st_gid) == 0;
    fchmod(target, mode & (has_its_owner ? 07777 : 0777));
    if (moved != NULL) futimens(target, (struct timespec[]){moved->st_atim, moved->st_mtim});
    error = finish(target, error == 0 ? sync_file(target) : error);
    if (error == 0) error = error_of(rename(partial, path));
    if (error != 0) unlink(partial);
  }
  free(partial);
  return error == 0 ? sync_folder(path, folder_length) : error;
}

static int copy_to(int source, mode_t source_mode, const char* path) {
  struct stat info;
  if (stat(path, &info) < 0)
    return errno == ENOENT ? replace_file(source, path, source_mode, NULL) : errno;

  /* Opening it proves that it may be written. A device or a pipe is then filled, not replaced. */
  int target;
  int error = open_file(path, O_WRONLY, &target, &info);
  if (error != 0) return error;
  if (!S_ISREG(info.st_mode)) return finish(target, drain(source, target));
  close(target);

  char* resolved = realpath(path, NULL); /* A symbolic link stays one. */
  if (resolved == NULL) return errno;
  error = replace_file(source, resolved, info.st_mode, NULL);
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

/* Moves a file to another disk. A link at `dst` is replaced, as a rename would replace it. */
static void move_file(const char* src, const char* dst, TF_Status* status) {
  int source;
  struct stat before, after;
  if (!report(status, open_file(src, O_RDONLY, &source, &before), src)) return;
  int error = finish(source, replace_file(source, dst, before.st_mode, &before));
  if (!report(status, error, dst) || !report(status, error_of(lstat(src, &after)), src)) return;
  if (after.st_ino == before.st_ino && after.st_size == before.st_size &&
      after.st_mtim.tv_sec == before.st_mtim.tv_sec &&
      after.st_mtim.tv_nsec == before.st_mtim.tv_nsec) {
    report(status, error_of(unlink(src)), src);
  } else {
    TF_SetStatus(status, TF_ABORTED, "the source changed while it was copied, and was kept");
  }
}

/* Renames directories too, as TensorFlow's built-in local filesystem does. */
static void rename_file(const TF_Filesystem* filesystem, const char* src, const char* dst,
                        TF_Status* status) {
  (void)filesystem;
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
  move_file(src, dst, status);
}

void provide_copying(TF_FilesystemOps* ops) {
  ops->copy_file = copy_file;
  ops->rename_file = rename_file;
}
