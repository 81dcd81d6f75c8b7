#include "c_api/buffer.h"

#include <algorithm>

TF_Buffer* TF_NewBuffer() { return new TF_Buffer{}; }

TF_Buffer* TF_NewBufferFromString(const void* bytes_to_copy, size_t length) {
  char* copy = new char[length];
  std::copy_n(static_cast<const char*>(bytes_to_copy), length, copy);
  return new TF_Buffer{copy, length, [](void* data, size_t) { delete[] static_cast<char*>(data); }};
}

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer != nullptr && buffer->data_deallocator != nullptr) {
    buffer->data_deallocator(const_cast<void*>(buffer->data), buffer->length);
  }
  delete buffer;
}

TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return *buffer; }

void tfhost::Deliver(TF_Buffer* source, TF_Buffer* target, TF_Status* status) {
  if (source == nullptr) return;
  if (target == nullptr || target->data != nullptr) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "the TF_Buffer to fill must be a new, empty one");
  } else {
    *target = *source;
    source->data_deallocator = nullptr;
  }
  TF_DeleteBuffer(source);
}
