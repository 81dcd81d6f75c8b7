/* Registration. The host frees everything that is allocated here. */
#include "posix_fs.h"

#include <stdlib.h>
#include <string.h>

#ifdef POSIX_FS_SCHEME
static const char* const schemes[] = {POSIX_FS_SCHEME};
#else
static const char* const schemes[] = {"", "file"};
#endif

/* A filesystem without options has no state of its own. */
static void init(TF_Filesystem* filesystem, TF_Status* status) {
  filesystem->plugin_filesystem = NULL;
  TF_SetStatus(status, TF_OK, "");
}

static void cleanup(TF_Filesystem* filesystem) { (void)filesystem; }

static void provide_scheme(TF_FilesystemPluginOps* ops, const char* scheme) {
  TF_SetFilesystemVersionMetadata(ops);
  ops->scheme = strdup(scheme);
  ops->filesystem_ops = calloc(1, TF_FILESYSTEM_OPS_SIZE);
  ops->random_access_file_ops = calloc(1, TF_RANDOM_ACCESS_FILE_OPS_SIZE);
  ops->writable_file_ops = calloc(1, TF_WRITABLE_FILE_OPS_SIZE);
  ops->read_only_memory_region_ops = calloc(1, TF_READ_ONLY_MEMORY_REGION_OPS_SIZE);
  if (ops->filesystem_ops == NULL || ops->random_access_file_ops == NULL ||
      ops->writable_file_ops == NULL || ops->read_only_memory_region_ops == NULL) {
    return; /* The host refuses a plugin whose required slots are null. */
  }
  ops->filesystem_ops->init = init;
  ops->filesystem_ops->cleanup = cleanup;
  provide_files(ops);
  provide_paths(ops->filesystem_ops);
  provide_copying(ops->filesystem_ops);
#ifdef POSIX_FS_SCHEME
  provide_options(ops->filesystem_ops);
#endif
}

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  info->plugin_memory_allocate = malloc;
  info->plugin_memory_free = free;
  info->num_schemes = sizeof schemes / sizeof schemes[0];
  info->ops = calloc(info->num_schemes, sizeof info->ops[0]);
  for (size_t i = 0; info->ops != NULL && i < info->num_schemes; i++) {
    provide_scheme(&info->ops[i], schemes[i]);
  }
}
