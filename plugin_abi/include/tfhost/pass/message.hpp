// The protobuf wire format. A message is a list of fields, so those that nobody asks for survive.
#ifndef TFHOST_PASS_MESSAGE_HPP_
#define TFHOST_PASS_MESSAGE_HPP_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tfhost/status.h"

namespace tfhost::pass {

// What the kit throws. RegisterPass turns it into a status.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, TF_Code code = TF_INVALID_ARGUMENT)
      : std::runtime_error(message), code_(code) {}
  TF_Code code() const { return code_; }

 private:
  TF_Code code_;
};

// Immutable bytes. Copies and slices share them, so a graph's weights are in memory once.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::string bytes)
      : owner_(std::make_shared<const std::string>(std::move(bytes))), view_(*owner_) {}

  std::string_view view() const { return view_; }
  std::string str() const { return std::string(view_); }
  bool empty() const { return view_.empty(); }

  // These remove what they return from the front.
  Bytes Take(uint64_t size) {
    Bytes front = *this;
    front.view_ = Advance(size);
    return front;
  }
  uint64_t TakeFixed(size_t size) {
    uint64_t value = 0;
    std::memcpy(&value, Advance(size).data(), size);
    return value;
  }
  uint64_t TakeVarint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      uint64_t byte = TakeFixed(1);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw Error("malformed protobuf: a number is longer than ten bytes");
  }

 private:
  std::string_view Advance(uint64_t size) {
    if (size > view_.size()) throw Error("malformed protobuf: it ends inside a field");
    std::string_view front = view_.substr(0, size);
    view_.remove_prefix(size);
    return front;
  }

  std::shared_ptr<const std::string> owner_;
  std::string_view view_;
};

// Fields go by their numbers in TensorFlow's .proto files. A number's type is bool, an integer, an
// enum, float or double. One that is absent reads as zero, and absent bytes as empty.
class Message {
 public:
  Message() = default;
  explicit Message(Bytes bytes) {
    while (!bytes.empty()) {
      uint64_t tag = bytes.TakeVarint();
      if (tag < 8 || tag > UINT32_MAX) throw Error("malformed protobuf: a bad field number");
      Field field{static_cast<int>(tag >> 3), static_cast<Wire>(tag & 7), 0, {}};
      if (field.wire == kBytes) {
        field.bytes = bytes.Take(bytes.TakeVarint());
      } else {
        field.bits = TakeBits(bytes, field.wire);
      }
      fields_.push_back(std::move(field));
    }
  }

  std::string Serialize() const {
    size_t most = 0;
    for (const Field& field : fields_) most += 15 + field.bytes.view().size();
    std::string out;
    out.reserve(most);
    for (const Field& field : fields_) {
      PutBits(out, kVarint, static_cast<uint64_t>(field.number) << 3 | field.wire);
      if (field.wire == kBytes) {
        PutBits(out, kVarint, field.bytes.view().size());
        out += field.bytes.view();
      } else {
        PutBits(out, field.wire, field.bits);
      }
    }
    return out;
  }

  bool Has(int number) const {
    return std::any_of(fields_.begin(), fields_.end(),
                       [&](const Field& field) { return field.number == number; });
  }

  std::vector<Bytes> AllBytes(int number) const {
    std::vector<Bytes> all;
    for (const Field& field : fields_) {
      if (field.number == number && field.wire == kBytes) all.push_back(field.bytes);
    }
    return all;
  }

  Bytes GetBytes(int number) const {
    std::vector<Bytes> all = AllBytes(number);
    return all.empty() ? Bytes() : all.back();
  }

  // Protobuf merges a message that comes in several parts.
  Message GetMessage(int number) const {
    Message merged;
    for (const Bytes& part : AllBytes(number)) merged.Append(Message(part));
    return merged;
  }

  // Packed or not.
  template <typename T>
  std::vector<T> AllNumbers(int number) const {
    std::vector<T> all;
    for (const Field& field : fields_) {
      if (field.number != number) continue;
      if (field.wire == WireOf<T>()) all.push_back(FromBits<T>(field.bits));
      for (Bytes packed = field.bytes; !packed.empty();) {
        all.push_back(FromBits<T>(TakeBits(packed, WireOf<T>())));
      }
    }
    return all;
  }

  template <typename T>
  T GetNumber(int number) const {
    std::vector<T> all = AllNumbers<T>(number);
    return all.empty() ? T() : T(all.back());
  }

  Message& AddBytes(int number, Bytes bytes) {
    fields_.push_back({number, kBytes, 0, std::move(bytes)});
    return *this;
  }

  Message& AddMessage(int number, const Message& message) {
    return AddBytes(number, message.Serialize());
  }

  template <typename T>
  Message& AddNumber(int number, T value) {
    uint64_t bits = 0;
    if constexpr (std::is_floating_point_v<T>) {
      std::memcpy(&bits, &value, sizeof value);
    } else {
      bits = static_cast<uint64_t>(value);
    }
    fields_.push_back({number, WireOf<T>(), bits, {}});
    return *this;
  }

  Message& Append(const Message& other) {
    fields_.insert(fields_.end(), other.fields_.begin(), other.fields_.end());
    return *this;
  }

  Message& Clear(int number) {
    auto matches = [&](const Field& field) { return field.number == number; };
    fields_.erase(std::remove_if(fields_.begin(), fields_.end(), matches), fields_.end());
    return *this;
  }

 private:
  enum Wire : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };
  struct Field {
    int number;
    Wire wire;
    uint64_t bits;
    Bytes bytes;
  };

  template <typename T>
  static constexpr Wire WireOf() {
    return !std::is_floating_point_v<T> ? kVarint : sizeof(T) == 4 ? kFixed32 : kFixed64;
  }

  template <typename T>
  static T FromBits(uint64_t bits) {
    if constexpr (std::is_floating_point_v<T>) {
      T value;
      std::memcpy(&value, &bits, sizeof value);
      return value;
    } else {
      return static_cast<T>(bits);
    }
  }

  static uint64_t TakeBits(Bytes& bytes, Wire wire) {
    if (wire == kVarint) return bytes.TakeVarint();
    if (wire == kFixed32 || wire == kFixed64) return bytes.TakeFixed(wire == kFixed32 ? 4 : 8);
    throw Error("malformed protobuf: wire type " + std::to_string(wire));
  }

  static void PutBits(std::string& out, Wire wire, uint64_t bits) {
    if (wire != kVarint) {
      out.append(reinterpret_cast<const char*>(&bits), wire == kFixed32 ? 4 : 8);
      return;
    }
    for (; bits >= 0x80; bits >>= 7) out += static_cast<char>(bits | 0x80);
    out += static_cast<char>(bits);
  }

  std::vector<Field> fields_;
};

}  // namespace tfhost::pass

#endif  // TFHOST_PASS_MESSAGE_HPP_
