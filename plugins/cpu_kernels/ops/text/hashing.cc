#include "ops/text/hashing.h"

#include <cstring>

#include "tfhost/extensions.h"

#pragma weak TFHost_Fingerprint64

namespace cpu {
namespace {

constexpr uint64_t kMurmurFactor = 0xc6a4a7935bd1e995;

uint64_t Mixed(uint64_t x) { return x ^ x >> 47; }

// The first eight bytes, or as many as there are, as a little-endian number.
uint64_t LeadingWord(std::string_view text) {
  uint64_t word = 0;
  if (text.size() >= 8) {
    std::memcpy(&word, text.data(), 8);
    return word;
  }
  for (size_t i = 0; i < text.size(); ++i) word |= uint64_t{static_cast<uint8_t>(text[i])} << 8 * i;
  return word;
}

// MurmurHash64A.
uint64_t Murmur(std::string_view text) {
  uint64_t state = 0xdecafcaffe ^ text.size() * kMurmurFactor;
  for (; text.size() >= 8; text.remove_prefix(8)) {
    state = (state ^ Mixed(LeadingWord(text) * kMurmurFactor) * kMurmurFactor) * kMurmurFactor;
  }
  if (!text.empty()) state = (state ^ LeadingWord(text)) * kMurmurFactor;
  return Mixed(Mixed(state) * kMurmurFactor);
}

template <typename Hash>
void OutputBuckets(const Context& context, uint64_t buckets, const Hash& hash) {
  MapStrings<int64_t>(context, [&](auto text, auto& out) { out = hash(text) % buckets; });
}

class HashBucket : public Kernel {
 public:
  explicit HashBucket(const Node& node) : buckets_(node.Int("num_buckets")) {
    DeclineUnless(buckets_ > 0, "a positive number of buckets");
  }
  void Compute(const Context& context) const override { OutputBuckets(context, buckets_, Murmur); }

 protected:
  Index buckets_;
};

class FastHashBucket : public HashBucket {
 public:
  explicit FastHashBucket(const Node& node) : HashBucket(node) { DeclineUnlessFingerprints(); }
  void Compute(const Context& context) const override {
    OutputBuckets(context, buckets_, Fingerprint);
  }
};

class StrongHashBucket : public HashBucket {
 public:
  explicit StrongHashBucket(const Node& node) : HashBucket(node), key_(node.IntList("key")) {
    DeclineUnless(key_.size() == 2, "a key of 2 elements");
  }
  void Compute(const Context& context) const override {
    OutputBuckets(context, buckets_, [this](auto text) { return SipHash(text, key_[0], key_[1]); });
  }

 private:
  std::vector<Index> key_;
};

}  // namespace

void DeclineUnlessFingerprints() {
  DeclineUnless(TFHost_Fingerprint64, "fingerprints inside tfhost");
}

uint64_t Fingerprint(std::string_view text) {
  return TFHost_Fingerprint64(text.data(), text.size());
}

uint64_t SipHash(std::string_view text, uint64_t key0, uint64_t key1) {
  uint64_t a = key0 ^ 0x736f6d6570736575, b = key1 ^ 0x646f72616e646f6d;
  uint64_t c = key0 ^ 0x6c7967656e657261, d = key1 ^ 0x7465646279746573;
  const auto rotated = [](uint64_t x, int bits) { return x << bits | x >> (64 - bits); };
  const auto rounds = [&](int count) {
    for (int i = 0; i < count; ++i) {
      a += b, c += d;
      b = rotated(b, 13) ^ a, d = rotated(d, 16) ^ c;
      a = rotated(a, 32) + d, c += b;
      b = rotated(b, 17) ^ c, d = rotated(d, 21) ^ a;
      c = rotated(c, 32);
    }
  };
  const auto absorb = [&](uint64_t word) {
    d ^= word;
    rounds(2);
    a ^= word;
  };
  const uint64_t length = text.size();
  for (; text.size() >= 8; text.remove_prefix(8)) absorb(LeadingWord(text));
  absorb(LeadingWord(text) | length << 56);
  c ^= 0xff;
  rounds(4);
  return a ^ b ^ c ^ d;
}

uint64_t ChainFingerprints(uint64_t first, uint64_t second) {
  const uint64_t both = first ^ kMurmurFactor ^ Mixed(second * kMurmurFactor) * kMurmurFactor;
  return Mixed(Mixed(both * kMurmurFactor) * kMurmurFactor);
}

void RegisterHashing() {
  REGISTER_KERNEL("StringToHashBucket", HashBucket, Types::kNone);
  REGISTER_KERNEL("StringToHashBucketFast", FastHashBucket, Types::kNone);
  REGISTER_KERNEL("StringToHashBucketStrong", StrongHashBucket, Types::kNone);
}

}  // namespace cpu
