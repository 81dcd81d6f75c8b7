/* The headers in this folder are what the Python host calls. Plugins never see them. */
#ifndef TFHOST_RUNTIME_HOST_LIBRARY_H_
#define TFHOST_RUNTIME_HOST_LIBRARY_H_

#include "tfhost/buffer.h"
#include "tfhost/status.h"

TFHOST_BEGIN_C

/* Loads a library for good, with every import bound now. On failure the status has the reason. */
TF_CAPI_EXPORT void* tfhost_open_library(const char* path, bool global, TF_Status* status);

/* The same for a plugin's private copy, which then knows itself by the path of its `original`. */
TF_CAPI_EXPORT void* tfhost_open_copy(const char* path, const char* original, TF_Status* status);

/* `memfd_create`, which conda's builds of Python lack. On failure it is -1, with `errno` set. */
TF_CAPI_EXPORT int tfhost_memory_file(const char* name);

/* Looks in a library and its dependencies, or in the global scope if `library` is null. */
TF_CAPI_EXPORT void* tfhost_find_symbol(void* library, const char* name);

/* The readable form of a C++ name, or a copy of any other. The caller deletes the buffer. */
TF_CAPI_EXPORT TF_Buffer* tfhost_demangle(const char* name);

/* Whether the status stands for a C++ exception that a trampoline caught. */
TF_CAPI_EXPORT bool tfhost_status_threw(const TF_Status* status);

/* Chooses between every line that plugins log and their errors alone. */
TF_CAPI_EXPORT void tfhost_show_plugin_log(bool everything);

TFHOST_END_C

#endif /* TFHOST_RUNTIME_HOST_LIBRARY_H_ */
