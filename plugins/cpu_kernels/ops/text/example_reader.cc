#include "ops/text/example_reader.h"

#include <cstring>

#include "ops/text/wire.h"

namespace cpu {
namespace {

bool IsUtf8(std::string_view text) {
  for (size_t i = 0; i < text.size();) {
    const uint8_t lead = text[i++];
    if (lead < 0x80) continue;
    const int more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
    uint32_t code = lead & (0x3f >> more);
    for (int j = 0; j < more; ++j, ++i) {
      if (i == text.size() || (text[i] & 0xc0) != 0x80) return false;
      code = code << 6 | (text[i] & 0x3f);
    }
    constexpr uint32_t kLowest[] = {0, 0x80, 0x800, 0x10000};
    const bool is_surrogate = code >= 0xd800 && code < 0xe000;
    if (lead < 0xc0 || lead >= 0xf8 || code < kLowest[more] || code > 0x10ffff || is_surrogate) {
      return false;
    }
  }
  return true;
}

// Numbers may be packed or stand alone. Either way, `visit` gets the encoding of one or more.
template <typename Visit>
void ForEachRun(std::string_view list, wire::Type type, const Visit& visit) {
  wire::ForEachField(list, [&](uint32_t tag, std::string_view bytes) {
    if (tag == wire::Tag(1, wire::kBytes) || tag == wire::Tag(1, type)) visit(bytes);
  });
}

uint32_t CountValues(Feature::Kind kind, std::string_view list) {
  uint32_t count = 0;
  if (kind == Feature::kBytes) {
    wire::ForEachPart(list, 1, [&](std::string_view) { ++count; });
  } else if (kind == Feature::kFloats) {
    ForEachRun(list, wire::kFixed32, [&](std::string_view run) {
      if (run.size() % sizeof(float) != 0) throw wire::Malformed();
      count += run.size() / sizeof(float);
    });
  } else {
    ForEachRun(list, wire::kVarint, [&](std::string_view run) {
      for (; !run.empty(); ++count) wire::ReadVarint(run);
    });
  }
  return count;
}

// Reads a message whose only field is a map. `merge(value, part)` adds to a Value. Of two entries
// with one key, the later wins.
template <typename Value, typename Merge>
void ReadMap(std::string_view message, const FeatureKeys& keys, Value* values, const Merge& merge) {
  wire::ForEachPart(message, 1, [&](std::string_view entry) {
    std::string_view key;
    Value value;
    // An entry with no value is an empty list of steps, and not an absent one.
    if constexpr (std::is_same_v<Value, FeatureList>) value.emplace();
    wire::ForEachField(entry, [&](uint32_t tag, std::string_view bytes) {
      if (tag == wire::Tag(1, wire::kBytes) && !IsUtf8(key = bytes)) throw wire::Malformed();
      if (tag == wire::Tag(2, wire::kBytes)) merge(value, bytes);
    });
    if (const int64_t number = keys.Find(key); number != keys.kAbsent) {
      values[number] = std::move(value);
    }
  });
}

}  // namespace

void Feature::Merge(std::string_view message) {
  wire::ForEachField(message, [this](uint32_t tag, std::string_view list) {
    if ((tag & 7) != wire::kBytes || tag >> 3 > kInts) return;
    const auto kind = static_cast<Kind>(tag >> 3);
    const uint32_t count = CountValues(kind, list);
    if (kind != kind_) {
      kind_ = kind;
      size_ = count;
      list_ = list;
      merged_.reset();
      return;
    }
    if (!merged_) merged_ = std::make_unique<std::string>(list_);
    list_ = merged_->append(list);
    size_ += count;
  });
}

void Feature::CopyTo(std::string_view* out) const {
  wire::ForEachPart(list_, 1, [&](std::string_view bytes) { *out++ = bytes; });
}

void Feature::CopyTo(float* out) const {
  ForEachRun(list_, wire::kFixed32, [&](std::string_view run) {
    if (!run.empty()) std::memcpy(out, run.data(), run.size());
    out += run.size() / sizeof(float);
  });
}

void Feature::CopyTo(int64_t* out) const {
  ForEachRun(list_, wire::kVarint, [&](std::string_view run) {
    while (!run.empty()) *out++ = wire::ReadVarint(run);
  });
}

__attribute__((flatten)) void ReadRecord(std::string_view record, const FeatureKeys& keys,
                                         Feature* features, const FeatureKeys* list_keys,
                                         FeatureList* lists) {
  // This is protobuf's own limit, and lets a feature count its values in 32 bits.
  if (record.size() > INT32_MAX) throw wire::Malformed();
  wire::ForEachField(record, [&](uint32_t tag, std::string_view map) {
    if (tag == wire::Tag(1, wire::kBytes)) {
      ReadMap(map, keys, features, [](Feature& to, std::string_view part) { to.Merge(part); });
    } else if (tag == wire::Tag(2, wire::kBytes) && list_keys != nullptr) {
      ReadMap(map, *list_keys, lists, [](FeatureList& to, std::string_view part) {
        wire::ForEachPart(part, 1, [&](std::string_view step) { to->emplace_back().Merge(step); });
      });
    }
  });
}

}  // namespace cpu
