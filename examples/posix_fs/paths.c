/* Asking about paths, and making, listing and deleting them. The host derives the other questions
 * (is_directory, get_file_size, get_matching_paths) from these. */
#include "posix_fs.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static void path_exists(const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  (void)filesystem;
  struct stat info;
  report(status, error_of(stat(path, &info)), path);
}

static void stat_path(const TF_Filesystem* filesystem, const char* path, TF_FileStatistics* stats,
                      TF_Status* status) {
  (void)filesystem;
  struct stat info;
  if (!report(status, error_of(stat(path, &info)), path)) return;
  stats->length = info.st_size;
  stats->mtime_nsec = info.st_mtim.tv_sec * INT64_C(1000000000) + info.st_mtim.tv_nsec;
  stats->is_directory = S_ISDIR(info.st_mode);
}

static void create_dir(const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  (void)filesystem;
  report(status, error_of(mkdir(path, 0777)), path);
}

/* Succeeds if the directory is there, whoever made it. */
static int ensure_directory(const char* path) {
  int error = error_of(mkdir(path, 0777));
  struct stat info;
  if (error == 0 || stat(path, &info) < 0) return error;
  return S_ISDIR(info.st_mode) ? 0 : ENOTDIR;
}

static void create_dirs(const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  (void)filesystem;
  char* prefix = strdup(path);
  int error = prefix == NULL ? ENOMEM : 0;
  for (char* end = prefix; error == 0 && *end != '\0'; end++) {
    if (*end != '/' || end == prefix) continue;
    *end = '\0';
    error = ensure_directory(prefix);
    *end = '/';
  }
  free(prefix);
  report(status, error == 0 ? ensure_directory(path) : error, path);
}

static void delete_file(const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  (void)filesystem;
  report(status, error_of(unlink(path)), path);
}

static void delete_dir(const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  (void)filesystem;
  int error = error_of(rmdir(path));
  report(status, error == EEXIST ? ENOTEMPTY : error, path); /* POSIX allows either. */
}

/* --- Listing --- */

typedef struct {
  char** names;
  int count;
  int capacity;
} Listing;

static void free_listing(Listing* listing) {
  for (int i = 0; i < listing->count; i++) free(listing->names[i]);
  free(listing->names);
}

static int add_name(Listing* listing, const char* name) {
  if (listing->count == listing->capacity) {
    if (listing->capacity > INT_MAX / 2) return EOVERFLOW;
    int capacity = listing->capacity == 0 ? 16 : 2 * listing->capacity;
    char** names = realloc(listing->names, capacity * sizeof names[0]);
    if (names == NULL) return ENOMEM;
    listing->names = names;
    listing->capacity = capacity;
  }
  char* copy = strdup(name);
  if (copy == NULL) return ENOMEM;
  listing->names[listing->count++] = copy;
  return 0;
}

static int read_names(DIR* directory, Listing* listing) {
  for (;;) {
    errno = 0; /* The only way to tell a failure from the end. */
    const struct dirent* entry = readdir(directory);
    if (entry == NULL) return errno;
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
    int error = add_name(listing, entry->d_name);
    if (error != 0) return error;
  }
}

static int get_children(const TF_Filesystem* filesystem, const char* path, char*** entries,
                        TF_Status* status) {
  (void)filesystem;
  Listing listing = {0};
  DIR* directory = opendir(path);
  int error = directory == NULL ? errno : read_names(directory, &listing);
  if (directory != NULL) closedir(directory);
  if (!report(status, error, path)) {
    free_listing(&listing);
    return -1;
  }
  *entries = listing.names;
  return listing.count;
}

/* --- Deleting a tree. The host's emulation would follow symbolic links out of it. --- */

typedef struct {
  uint64_t files;
  uint64_t directories;
  int first_error;
} Leftovers;

static void note_failure(Leftovers* left, uint64_t* count, int error) {
  if (error == 0 || error == ENOENT) return; /* Someone else may be deleting too. */
  ++*count;
  if (left->first_error == 0) left->first_error = error;
}

static void delete_entry(int parent, const char* name, Leftovers* left);

static int delete_contents(int descriptor, Leftovers* left) {
  DIR* directory = fdopendir(descriptor);
  if (directory == NULL) {
    int error = errno;
    close(descriptor);
    return error;
  }
  /* Listed first, since some filesystems skip entries when a directory changes under readdir. */
  Listing listing = {0};
  int error = read_names(directory, &listing);
  for (int i = 0; i < listing.count; i++) delete_entry(descriptor, listing.names[i], left);
  free_listing(&listing);
  closedir(directory);
  return error;
}

static void delete_entry(int parent, const char* name, Leftovers* left) {
  int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  int descriptor = TEMP_FAILURE_RETRY(openat(parent, name, flags));
  int error = descriptor < 0 ? errno : delete_contents(descriptor, left);
  if (error == ENOTDIR || error == ELOOP) {
    note_failure(left, &left->files, error_of(unlinkat(parent, name, 0)));
  } else if (unlinkat(parent, name, AT_REMOVEDIR) < 0) {
    note_failure(left, &left->directories, error == 0 ? errno : error);
  }
}

static void delete_recursively(const TF_Filesystem* filesystem, const char* path,
                               uint64_t* undeleted_files, uint64_t* undeleted_dirs,
                               TF_Status* status) {
  (void)filesystem;
  struct stat info;
  /* "file://data" has a host name and no path, so it arrives as "/". Nobody means that. */
  int error = strcmp(path, "/") == 0 ? EPERM : error_of(lstat(path, &info));
  Leftovers left = {.directories = error != 0, .first_error = error};
  if (error == 0) delete_entry(AT_FDCWD, path, &left);
  *undeleted_files = left.files;
  *undeleted_dirs = left.directories;
  report(status, left.first_error, path);
}

void provide_paths(TF_FilesystemOps* ops) {
  ops->path_exists = path_exists;
  ops->stat = stat_path;
  ops->create_dir = create_dir;
  ops->recursively_create_dir = create_dirs;
  ops->delete_file = delete_file;
  ops->delete_dir = delete_dir;
  ops->get_children = get_children;
  ops->delete_recursively = delete_recursively;
}
