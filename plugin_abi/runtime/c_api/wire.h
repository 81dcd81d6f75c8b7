// Just enough of protobuf's wire format for the few messages that cross the kernel ABI.
#ifndef TFHOST_RUNTIME_WIRE_H_
#define TFHOST_RUNTIME_WIRE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "tfhost/buffer.h"

namespace tfhost::wire {

enum Type { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

struct Field {
  uint64_t number = 0;
  int type = kVarint;
  uint64_t integer = 0;    // Of a varint.
  std::string_view bytes;  // Of any other type.
};

// Both consume what they read, and return false at the end or at damage, which is left unread.
inline bool ReadVarint(std::string_view& data, uint64_t& value) {
  value = 0;
  for (size_t i = 0; i < data.size() && i < 10; ++i) {
    value |= static_cast<uint64_t>(data[i] & 0x7f) << (7 * i);
    if ((data[i] & 0x80) == 0) {
      data.remove_prefix(i + 1);
      return true;
    }
  }
  return false;
}

inline bool ReadField(std::string_view& data, Field& field) {
  std::string_view rest = data;
  uint64_t key = 0;
  if (!ReadVarint(rest, key)) return false;
  field = {key >> 3, static_cast<int>(key & 7), 0, {}};
  if (field.type == kVarint) {
    if (!ReadVarint(rest, field.integer)) return false;
  } else {
    uint64_t size = field.type == kFixed64 ? 8 : 4;
    const bool is_fixed = field.type == kFixed64 || field.type == kFixed32;
    if (!is_fixed && !(field.type == kBytes && ReadVarint(rest, size))) return false;
    if (size > rest.size()) return false;
    field.bytes = rest.substr(0, size);
    rest.remove_prefix(size);
  }
  data = rest;
  return true;
}

// The last value of a string or message field, or nothing.
inline std::string_view BytesOf(std::string_view message, uint64_t number) {
  std::string_view bytes;
  for (Field field; ReadField(message, field);) {
    if (field.number == number) bytes = field.bytes;
  }
  return bytes;
}

// The items of a repeated integer field, packed or not.
template <typename Visit>
void ForEachVarint(const Field& field, Visit&& visit) {
  if (field.type == kVarint) return visit(field.integer);
  std::string_view packed = field.bytes;
  for (uint64_t value = 0; ReadVarint(packed, value);) visit(value);
}

inline std::string Varint(uint64_t value) {
  std::string encoded;
  for (; value >= 0x80; value >>= 7) encoded.push_back(static_cast<char>(value | 0x80));
  encoded.push_back(static_cast<char>(value));
  return encoded;
}

inline std::string IntegerField(int number, int64_t value) {
  return Varint(number << 3 | kVarint) + Varint(value);
}

inline std::string BytesField(int number, std::string_view bytes) {
  return (Varint(number << 3 | kBytes) + Varint(bytes.size())).append(bytes);
}

inline TF_Buffer* ToBuffer(std::string_view bytes) {
  return TF_NewBufferFromString(bytes.data(), bytes.size());
}

}  // namespace tfhost::wire

#endif  // TFHOST_RUNTIME_WIRE_H_
