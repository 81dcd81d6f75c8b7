#include "host/library.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unwind.h>

#include <cstdlib>
#include <cstring>

void* tfhost_open_library(const char* path, bool global, TF_Status* status) {
  // A plugin that links the unwinder statically throws with its own copy, which hands our frames to
  // the shared one. That aborts unless it has set up its tables, as it does on first use.
  _Unwind_Backtrace([](_Unwind_Context*, void*) { return _URC_END_OF_STACK; }, nullptr);

  void* library = dlopen(path, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
  if (library == nullptr) TF_SetStatus(status, TF_FAILED_PRECONDITION, dlerror());
  return library;
}

int tfhost_memory_file(const char* name) { return memfd_create(name, MFD_CLOEXEC); }

void* tfhost_find_symbol(void* library, const char* name) {
  return dlsym(library == nullptr ? RTLD_DEFAULT : library, name);
}

TF_Buffer* tfhost_demangle(const char* name) {
  char* readable = abi::__cxa_demangle(name, nullptr, nullptr, nullptr);
  const char* text = readable == nullptr ? name : readable;
  TF_Buffer* result = TF_NewBufferFromString(text, std::strlen(text));
  std::free(readable);
  return result;
}
