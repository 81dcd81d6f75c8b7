// Stand-ins for the dynamic linker's functions. A plugin's private copy calls these, so that it
// gets the answers that its file would get in TensorFlow. host/tfhost/abi/binding.py explains the
// names.
#ifndef TFHOST_RUNTIME_LINKER_H_
#define TFHOST_RUNTIME_LINKER_H_

#include <dlfcn.h>

#include "tfhost/macros.h"

namespace tfhost {

TF_CAPI_EXPORT void* Dlopen(const char* path, int flags) asm("eKopen");
TF_CAPI_EXPORT void* Dlsym(void* library, const char* name) asm("eKsym");
TF_CAPI_EXPORT int Dladdr(const void* address, Dl_info* info) asm("eKaddr");
TF_CAPI_EXPORT int Dladdr1(const void* address, Dl_info* info, void** extra,
                           int flags) asm("eKaddr1");

}  // namespace tfhost

#endif  // TFHOST_RUNTIME_LINKER_H_
