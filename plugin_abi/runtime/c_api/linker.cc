#include "c_api/linker.h"

#include <atomic>
#include <cstring>
#include <string>
#include <string_view>

#include "host/library.h"

// The linker takes RTLD_NEXT, RTLD_DEFAULT and run paths from its caller's address. A tail call
// keeps the plugin as that caller.
#ifdef __clang__
#define TAIL_CALLING
#define TAIL_CALL [[clang::musttail]]
#else
#define TAIL_CALLING [[gnu::optimize("O2"), gnu::no_sanitize("address", "undefined")]]
#define TAIL_CALL
#endif

namespace tfhost {
namespace {

constexpr char kRuntime[] = "libtfhost.so";

struct Copy {
  std::string path;
  std::string original;
  const Copy* next;
};

// Read without a lock, since signal handlers call dladdr. Libraries are never unloaded.
std::atomic<const Copy*> copies{nullptr};

bool StartsWith(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

[[gnu::noinline]] const char* LibraryToOpen(const char* path) {
  if (path == nullptr) return nullptr;
  for (const Copy* copy = copies; copy != nullptr; copy = copy->next) {
    if (copy->original == path) return copy->path.c_str();
  }
  const bool is_tensorflow =
      StartsWith(path, "libtensorflow_framework.so") || StartsWith(path, "libtensorflow_cc.so");
  return is_tensorflow ? kRuntime : path;
}

// Null unless the runtime has the function, and `library` is a scope where TensorFlow's would be.
[[gnu::noinline]] void* RuntimeFunction(void* library, const char* name) {
  if (!StartsWith(name, "TF_")) return nullptr;
  static void* const runtime = dlopen(kRuntime, RTLD_NOW | RTLD_NOLOAD);
  static void* const program = dlopen(nullptr, RTLD_NOW);
  const bool is_global = library == RTLD_DEFAULT || library == RTLD_NEXT || library == program;
  return dlsym(is_global ? runtime : library, (std::string("Sg_") + (name + 3)).c_str());
}

int WithOriginalName(int found, Dl_info* info) {
  for (const Copy* copy = copies; found && copy != nullptr; copy = copy->next) {
    if (copy->path == info->dli_fname) info->dli_fname = copy->original.c_str();
  }
  return found;
}

}  // namespace

TAIL_CALLING void* Dlopen(const char* path, int flags) {
  TAIL_CALL return dlopen(LibraryToOpen(path), flags);
}

TAIL_CALLING void* Dlsym(void* library, const char* name) {
  if (void* function = RuntimeFunction(library, name)) return function;
  TAIL_CALL return dlsym(library, name);
}

int Dladdr(const void* address, Dl_info* info) {
  return WithOriginalName(dladdr(address, info), info);
}

int Dladdr1(const void* address, Dl_info* info, void** extra, int flags) {
  return WithOriginalName(dladdr1(address, info, extra, flags), info);
}

}  // namespace tfhost

void* tfhost_open_copy(const char* path, const char* original, TF_Status* status) {
  // Listed first, since its constructors may ask. The host loads one library at a time.
  const tfhost::Copy* earlier = tfhost::copies;
  tfhost::copies = new tfhost::Copy{path, original, earlier};
  void* library = tfhost_open_library(path, false, status);
  if (library == nullptr) tfhost::copies = earlier;
  return library;
}
