// The 64-bit fingerprint that Pike's FarmHash defines. Models index their weights by it, so every
// constant is fixed; the tests compare each length up to 300 with TensorFlow.
#include <cstring>

#include "tfhost/extensions.h"

namespace {

using Word = uint64_t;

constexpr Word kPrimes[] = {0xc3a5c85c97cb3127, 0xb492b66fbe98f273, 0x9ae16a3b2f90404f};
constexpr size_t kBlock = 64;

template <typename T = Word>
Word Load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

Word RotatedRight(Word x, int bits) { return x >> bits | x << (64 - bits); }
Word Mixed(Word x) { return x ^ x >> 47; }

struct Pair {
  Word Folded(Word factor) const {
    return Mixed((second ^ Mixed((first ^ second) * factor)) * factor) * factor;
  }

  Word first = 0, second = 0;
};

Pair FromFour(Word a, Word b, Word c, Word d, Word offset) {
  return {RotatedRight(a + b, 43) + RotatedRight(c, 30) + d, a + RotatedRight(b + offset, 18) + c};
}

// Reads from both ends, which overlap unless the size is a power of two.
Word OfOneBlock(const char* start, size_t size) {
  const char* end = start + size;
  const Word factor = kPrimes[2] + 2 * size;
  if (size == 0) return kPrimes[2];
  if (size < 4) {
    const Word front = Load<uint8_t>(start) + (Load<uint8_t>(start + size / 2) << 8);
    const Word back = size + (Load<uint8_t>(end - 1) << 2);
    return Mixed(front * kPrimes[2] ^ back * kPrimes[0]) * kPrimes[2];
  }
  if (size < 8)
    return Pair{size + (Load<uint32_t>(start) << 3), Load<uint32_t>(end - 4)}.Folded(factor);
  if (size <= 16) {
    const Word front = Load(start) + kPrimes[2], back = Load(end - 8);
    return Pair{RotatedRight(back, 37) * factor + front, (RotatedRight(front, 25) + back) * factor}
        .Folded(factor);
  }
  const Word front = Load(start) * kPrimes[size <= 32 ? 1 : 2];
  const Pair outer = FromFour(front, Load(start + 8), Load(end - 8) * factor,
                              Load(end - 16) * kPrimes[2], kPrimes[2]);
  const Word folded = outer.Folded(factor);
  if (size <= 32) return folded;
  return FromFour(Load(start + 16) * factor, Load(start + 24),
                  (outer.first + Load(end - 32)) * factor, (folded + Load(end - 24)) * factor,
                  front)
      .Folded(factor);
}

class LongHash {
 public:
  explicit LongHash(const char* start) : x_(kSeed * kPrimes[2] + Load(start)) {}

  void Absorb(const char* block, Word factor = kPrimes[1], Word weight = 1) {
    const Word x =
        RotatedRight(x_ + y_ + low_.first + Load(block + 8), 37) * factor ^ high_.second * weight;
    y_ = RotatedRight(y_ + low_.second + Load(block + 48), 42) * factor + low_.first * weight +
         Load(block + 40);
    x_ = RotatedRight(z_ + high_.first, 33) * factor;
    z_ = x;
    low_ = OfHalf(block, low_.second * factor, z_ + high_.first);
    high_ = OfHalf(block + 32, x_ + high_.second, y_ + Load(block + 16));
  }

  // The last block ends with the text, and so overlaps the one before it.
  Word Finish(const char* end, size_t size) {
    const Word factor = kPrimes[1] + 2 * (z_ & 0xff);
    high_.first += (size - 1) % kBlock;
    low_.first += high_.first;
    high_.first += low_.first;
    Absorb(end - kBlock, factor, 9);
    return Pair{Pair{low_.first, high_.first}.Folded(factor) + Mixed(y_) * kPrimes[0] + z_,
                Pair{low_.second, high_.second}.Folded(factor) + x_}
        .Folded(factor);
  }

 private:
  static constexpr Word kSeed = 81, kOffset = 113;

  static Pair OfHalf(const char* half, Word a, Word b) {
    const Word head = a + Load(half), body = head + Load(half + 8) + Load(half + 16);
    const Word tail = Load(half + 24);
    return {body + tail, RotatedRight(b + head + tail, 21) + RotatedRight(body, 44) + head};
  }

  Word x_;
  Word y_ = kSeed * kPrimes[1] + kOffset;
  Word z_ = Mixed(y_ * kPrimes[2] + kOffset) * kPrimes[2];
  Pair low_, high_;
};

}  // namespace

uint64_t TFHost_Fingerprint64(const char* bytes, size_t size) {
  if (size <= kBlock) return OfOneBlock(bytes, size);
  LongHash hash(bytes);
  for (size_t done = 0; done + kBlock < size; done += kBlock) hash.Absorb(bytes + done);
  return hash.Finish(bytes + size, size);
}
