// TensorFlow's 24-byte string. Plugins that use its headers read and write the fields inline, so
// every form of it can turn up here.
#include <cstdlib>
#include <cstring>

#include "tfhost/tensor.h"

namespace {

// The low two bits of the first word; the size is in the bits above them.
enum Form { kSmall = 0, kLarge = 1, kOffset = 2, kView = 3 };

constexpr size_t kSmallCapacity = sizeof(TF_TString) - 2;

// What keeps a view's bytes alive, if anything does.
struct ViewOwner {
  void (*acquire)(ViewOwner*);
  bool (*release)(ViewOwner*);
};

Form FormOf(const TF_TString* string) { return static_cast<Form>(string->opaque[0] & 3); }

}  // namespace

void TF_StringInit(TF_TString* string) { *string = {}; }

void TF_StringDealloc(TF_TString* string) {
  if (FormOf(string) == kLarge) {
    std::free(reinterpret_cast<void*>(string->opaque[2]));
  } else if (FormOf(string) == kView && string->opaque[2] != 0) {
    auto* owner = reinterpret_cast<ViewOwner*>(string->opaque[2]);
    owner->release(owner);
  }
  TF_StringInit(string);
}

void TF_StringCopy(TF_TString* string, const char* bytes, size_t size) {
  TF_TString copy = {{size << 2 | kSmall, 0, 0}};
  char* target = reinterpret_cast<char*>(&copy) + 1;
  if (size > kSmallCapacity) {
    target = static_cast<char*>(std::malloc(size + 1));
    if (target == nullptr) std::abort();  // The ABI has no way to report it.
    copy = {{size << 2 | kLarge, size, reinterpret_cast<uintptr_t>(target)}};
  }
  if (size > 0) std::memcpy(target, bytes, size);
  target[size] = '\0';
  TF_StringDealloc(string);
  *string = copy;
}

void TF_StringAssignView(TF_TString* string, const char* bytes, size_t size) {
  TF_StringDealloc(string);
  *string = {{size << 2 | kView, reinterpret_cast<uintptr_t>(bytes), 0}};
}

const char* TF_StringGetDataPointer(const TF_TString* string) {
  const char* start = reinterpret_cast<const char*>(string);
  if (FormOf(string) == kSmall) return start + 1;
  if (FormOf(string) == kOffset) return start + (string->opaque[0] >> 32);
  return reinterpret_cast<const char*>(string->opaque[FormOf(string) == kLarge ? 2 : 1]);
}

size_t TF_StringGetSize(const TF_TString* string) {
  if (FormOf(string) == kSmall) return static_cast<uint8_t>(string->opaque[0]) >> 2;
  if (FormOf(string) == kOffset) return static_cast<uint32_t>(string->opaque[0]) >> 2;
  return string->opaque[0] >> 2;
}
