/* The option "root", and the translation of URIs that it steers. With a root, scheme://bucket/path
 * is the file ROOT/bucket/path. Without one it is /path, as if there were no translate_name. */
#include "posix_fs.h"

#include <stdlib.h>
#include <string.h>

/* Other threads may still be reading an earlier root, so each is kept until the cleanup. */
typedef struct Root {
  struct Root* earlier;
  char path[];
} Root;

static const char* root_of(const TF_Filesystem* filesystem) {
  const Root* root = __atomic_load_n((Root**)filesystem->plugin_filesystem, __ATOMIC_ACQUIRE);
  return root == NULL ? "" : root->path;
}

static void init(TF_Filesystem* filesystem, TF_Status* status) {
  filesystem->plugin_filesystem = calloc(1, sizeof(Root*));
  report(status, filesystem->plugin_filesystem == NULL ? ENOMEM : 0, "init");
}

static void cleanup(TF_Filesystem* filesystem) {
  for (Root *root = *(Root**)filesystem->plugin_filesystem, *earlier; root; root = earlier) {
    earlier = root->earlier;
    free(root);
  }
  free(filesystem->plugin_filesystem);
}

/* Resolves ".", ".." and doubled slashes, so that no URI leads out of the root. */
static char* translate_name(const TF_Filesystem* filesystem, const char* uri) {
  const char* root = root_of(filesystem);
  const char* rest = strstr(uri, "://");
  rest = rest == NULL ? uri : rest + strlen("://");
  if (*root == '\0') rest += strcspn(rest, "/");

  char* path = malloc(strlen(root) + strlen(rest) + 2);
  if (path == NULL) abort(); /* This slot has no way to fail. */
  char* const start = stpcpy(path, root);
  char* end = start;
  for (size_t size; *(rest += strspn(rest, "/")) != '\0'; rest += size) {
    size = strcspn(rest, "/");
    if (size == 2 && strncmp(rest, "..", 2) == 0) {
      if (end > start) end = memrchr(start, '/', end - start);
    } else if (size > 1 || *rest != '.') {
      *end++ = '/';
      end = mempcpy(end, rest, size);
    }
  }
  strcpy(end, end == start ? "/" : "");
  return path;
}

/* Every block passes to the host, which frees each on its own. */
static void get_options(const TF_Filesystem* filesystem, TF_Filesystem_Option** options, int* count,
                        TF_Status* status) {
  TF_Filesystem_Option* option = malloc(sizeof *option);
  TF_Filesystem_Option_Value* value = malloc(sizeof *value);
  TF_Filesystem_Option_Value_Union* item = malloc(sizeof *item);
  char* name = strdup("root");
  char* description = strdup("The local directory that holds a directory for each bucket");
  char* text = strdup(root_of(filesystem));
  if (!report(status, option && value && item && name && description && text ? 0 : ENOMEM,
              "root")) {
    void* blocks[] = {option, value, item, name, description, text};
    for (size_t i = 0; i < sizeof blocks / sizeof blocks[0]; i++) free(blocks[i]);
    return;
  }
  item->buffer_val.buf = text;
  item->buffer_val.buf_length = strlen(text);
  *value = (TF_Filesystem_Option_Value){TF_Filesystem_Option_Type_Buffer, 1, item};
  *option = (TF_Filesystem_Option){name, description, false, value};
  *options = option;
  *count = 1;
}

/* The option is only lent, and its text need not end in a null. */
static void set_option(const TF_Filesystem* filesystem, const TF_Filesystem_Option* option,
                       TF_Status* status) {
  const TF_Filesystem_Option_Value* value = option->value;
  if (strcmp(option->name, "root") != 0) {
    TF_SetStatus(status, TF_NOT_FOUND, "the only option is root");
    return;
  }
  if (value->type_tag != TF_Filesystem_Option_Type_Buffer || value->num_values != 1) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "root takes one string");
    return;
  }
  size_t size = value->values[0].buffer_val.buf_length;
  Root* root = calloc(1, sizeof(Root) + size + 1);
  if (!report(status, root == NULL ? ENOMEM : 0, "root")) return;
  memcpy(root->path, value->values[0].buffer_val.buf, size);
  Root** latest = filesystem->plugin_filesystem;
  root->earlier = __atomic_exchange_n(latest, root, __ATOMIC_ACQ_REL);
}

static void set_options(const TF_Filesystem* filesystem, const TF_Filesystem_Option* options,
                        int count, TF_Status* status) {
  TF_SetStatus(status, TF_OK, "");
  for (int i = 0; i < count && TF_GetCode(status) == TF_OK; i++) {
    set_option(filesystem, &options[i], status);
  }
}

void provide_options(TF_FilesystemOps* ops) {
  ops->init = init;
  ops->cleanup = cleanup;
  ops->translate_name = translate_name;
  ops->get_filesystem_configuration = get_options;
  ops->set_filesystem_configuration = set_options;
  ops->set_filesystem_configuration_option = set_option;
}
