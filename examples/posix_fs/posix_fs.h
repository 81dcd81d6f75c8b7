/* A filesystem plugin for local files. Paths are bytes and pass through untouched.
 *
 * Include this first: it chooses 64-bit offsets before any system header is read. */
#ifndef POSIX_FS_H_
#define POSIX_FS_H_

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define _FILE_OFFSET_BITS 64

#include <errno.h>
#include <sys/stat.h>
#include <tfhost/filesystem.h>
#include <unistd.h>

/* Sets the status from an errno value, where 0 is success. Returns whether it is OK. */
static inline bool report(TF_Status* status, int error, const char* path) {
  if (error == 0) {
    TF_SetStatus(status, TF_OK, "");
  } else {
    TF_SetStatusFromIOError(status, error, path);
  }
  return error == 0;
}

/* The errno value of a system call that returns a negative number on failure, or 0. */
static inline int error_of(int64_t result) { return result < 0 ? errno : 0; }

/* These return 0 or an errno value. */
int open_file(const char* path, int flags, int* descriptor, struct stat* info);
int write_all(int descriptor, const char* data, size_t size);
int sync_file(int descriptor);
int close_file(int descriptor);

/* Each source file fills in the slots that it implements. */
void provide_files(TF_FilesystemPluginOps* ops);
void provide_paths(TF_FilesystemOps* ops);
void provide_copying(TF_FilesystemOps* ops);
void provide_options(TF_FilesystemOps* ops);

#endif /* POSIX_FS_H_ */
