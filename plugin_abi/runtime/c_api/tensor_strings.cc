// TensorFlow's 24-byte string. Plugins that use its headers read and write the fields inline, so
// every form of it can turn up here.
#include <cstdlib>
#include <cstring>

#include "tfhost/tstring.h"

namespace {

constexpr size_t kSmallCapacity = sizeof(TF_TString) - 2;

// What keeps a view's bytes alive, if anything does.
struct ViewOwner {
  void (*acquire)(ViewOwner*);
  bool (*release)(ViewOwner*);
};

}  // namespace

// The low two bits of the first word. The size is in the bits above them.
TF_TString_Type TF_StringGetType(const TF_TString* string) {
  return static_cast<TF_TString_Type>(string->opaque[0] & TF_TSTR_TYPE_MASK);
}

size_t TF_StringGetCapacity(const TF_TString* string) {
  if (TF_StringGetType(string) == TF_TSTR_SMALL) return kSmallCapacity;
  return TF_StringGetType(string) == TF_TSTR_LARGE ? string->opaque[1] : 0;
}

void TF_StringInit(TF_TString* string) { *string = {}; }

void TF_StringDealloc(TF_TString* string) {
  if (TF_StringGetType(string) == TF_TSTR_LARGE) {
    std::free(reinterpret_cast<void*>(string->opaque[2]));
  } else if (TF_StringGetType(string) == TF_TSTR_VIEW && string->opaque[2] != 0) {
    auto* owner = reinterpret_cast<ViewOwner*>(string->opaque[2]);
    owner->release(owner);
  }
  TF_StringInit(string);
}

void TF_StringCopy(TF_TString* string, const char* bytes, size_t size) {
  TF_TString copy = {{size << 2 | TF_TSTR_SMALL, 0, 0}};
  char* target = reinterpret_cast<char*>(&copy) + 1;
  if (size > kSmallCapacity) {
    const size_t capacity = size | 15;  // With its terminator, a multiple of 16.
    target = static_cast<char*>(std::malloc(capacity + 1));
    if (target == nullptr) std::abort();  // The ABI has no way to report it.
    copy = {{size << 2 | TF_TSTR_LARGE, capacity, reinterpret_cast<uintptr_t>(target)}};
  }
  if (size > 0) std::memcpy(target, bytes, size);
  target[size] = '\0';
  TF_StringDealloc(string);
  *string = copy;
}

void TF_StringAssignView(TF_TString* string, const char* bytes, size_t size) {
  TF_StringDealloc(string);
  *string = {{size << 2 | TF_TSTR_VIEW, reinterpret_cast<uintptr_t>(bytes), 0}};
}

const char* TF_StringGetDataPointer(const TF_TString* string) {
  const char* start = reinterpret_cast<const char*>(string);
  if (TF_StringGetType(string) == TF_TSTR_SMALL) return start + 1;
  if (TF_StringGetType(string) == TF_TSTR_OFFSET) return start + (string->opaque[0] >> 32);
  return reinterpret_cast<const char*>(
      string->opaque[TF_StringGetType(string) == TF_TSTR_LARGE ? 2 : 1]);
}

size_t TF_StringGetSize(const TF_TString* string) {
  if (TF_StringGetType(string) == TF_TSTR_SMALL)
    return static_cast<uint8_t>(string->opaque[0]) >> 2;
  if (TF_StringGetType(string) == TF_TSTR_OFFSET)
    return static_cast<uint32_t>(string->opaque[0]) >> 2;
  return string->opaque[0] >> 2;
}
