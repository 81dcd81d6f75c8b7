/* The least that a filesystem plugin can be. Tests break it with -DFAULT='statements', and add to
 * it with -DEXTRA='definitions'. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tfhost/filesystem.h>
#include <tfhost/logging.h>
#include <unistd.h>

#ifndef SCHEME
#define SCHEME "tiny"
#endif
#ifndef FAULT
#define FAULT
#endif
#ifdef EXTRA
EXTRA
#endif

static void init(TF_Filesystem* filesystem, TF_Status* status) {}
static void cleanup(TF_Filesystem* filesystem) {}

/* Shows which path arrived. */
static void delete_file(const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  char message[200];
  snprintf(message, sizeof message, "<%s>", path);
  TF_VLog(1, "asked to delete %s", path);
  TF_SetStatus(status, TF_PERMISSION_DENIED, message);
}

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  info->plugin_memory_allocate = malloc;
  info->plugin_memory_free = free;
  info->num_schemes = 1;
  TF_FilesystemPluginOps* ops = info->ops = (TF_FilesystemPluginOps*)calloc(2, sizeof *ops);
  TF_SetFilesystemVersionMetadata(ops);
  ops->scheme = strdup(SCHEME);
  TF_FilesystemOps* fs = ops->filesystem_ops = (TF_FilesystemOps*)calloc(2, sizeof *fs);
  fs->init = init;
  fs->cleanup = cleanup;
  fs->delete_file = delete_file;
  FAULT;
}
