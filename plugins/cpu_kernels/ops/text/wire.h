// Reads protobuf's wire format from bytes that nobody has checked.
#ifndef CPU_KERNELS_OPS_TEXT_WIRE_H_
#define CPU_KERNELS_OPS_TEXT_WIRE_H_

#include <cstdint>
#include <string_view>

namespace cpu::wire {

// What every function here throws.
struct Malformed {};

enum Type { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

constexpr uint32_t Tag(uint32_t number, Type type) { return number << 3 | type; }

inline uint64_t ReadLongVarint(std::string_view& data, size_t longest) {
  uint64_t value = 0;
  for (size_t i = 0; i < data.size() && i < longest; ++i) {
    value |= static_cast<uint64_t>(data[i] & 0x7f) << 7 * i;
    if ((data[i] & 0x80) == 0) {
      data.remove_prefix(i + 1);
      return value;
    }
  }
  throw Malformed();
}

// Consumes a varint of at most that many bytes. Nearly every tag and length has one.
__attribute__((always_inline)) inline uint64_t ReadVarint(std::string_view& data,
                                                          size_t longest = 10) {
  if (__builtin_expect(data.empty() || (data[0] & 0x80), 0)) return ReadLongVarint(data, longest);
  const uint8_t value = data[0];
  data.remove_prefix(1);
  return value;
}

// Calls `visit(tag, bytes)` for each field. The bytes of a varint are its encoding.
template <typename Visit>
void ForEachField(std::string_view message, const Visit& visit) {
  while (!message.empty()) {
    const uint64_t tag = ReadVarint(message, 5), type = tag & 7;
    uint64_t size = type == kFixed32 ? 4 : 8;
    if (type == kBytes) {
      size = ReadVarint(message, 5);
    } else if (type == kVarint) {
      std::string_view rest = message;
      ReadVarint(rest);
      size = message.size() - rest.size();
    } else if (type != kFixed32 && type != kFixed64) {
      throw Malformed();  // TensorFlow's parser refuses groups too.
    }
    if (tag < 8 || tag > UINT32_MAX || size > message.size()) throw Malformed();
    visit(static_cast<uint32_t>(tag), std::string_view(message.data(), size));
    message.remove_prefix(size);
  }
}

// Calls `visit(bytes)` for each occurrence of a field of strings or messages.
template <typename Visit>
void ForEachPart(std::string_view message, uint32_t number, const Visit& visit) {
  ForEachField(message, [&](uint32_t tag, std::string_view bytes) {
    if (tag == Tag(number, kBytes)) visit(bytes);
  });
}

}  // namespace cpu::wire

#endif  // CPU_KERNELS_OPS_TEXT_WIRE_H_
