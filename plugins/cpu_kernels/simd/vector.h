// A vector of LANES floats. This is the only file that knows one instruction set from another.
#ifndef CPU_KERNELS_SIMD_VECTOR_H_
#define CPU_KERNELS_SIMD_VECTOR_H_

#include <cstring>

#include "simd/routines.h"

#if LANES == 16 && defined(__AVX512F__)
#ifndef __clang__
// GCC 12 warns of the placeholder operands inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#define X86(operation) _mm512_##operation##_ps
#elif LANES == 8 && defined(__AVX2__)
#include <immintrin.h>
#define X86(operation) _mm256_##operation##_ps
#elif LANES == 4 && defined(__SSE2__)
#include <emmintrin.h>
#define X86(operation) _mm_##operation##_ps
#elif LANES == 4 && defined(__aarch64__)
#include <arm_neon.h>
#define NEON
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))
// Arrays of vectors stay in registers only if every loop over them is unrolled.
#ifdef KEEP_LOOPS
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

namespace cpu {
namespace {

constexpr int kLanes = LANES;
#if LANES == 16 || defined(NEON)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));
using Bits = uint32_t __attribute__((vector_size(4 * LANES)));

ALWAYS_INLINE Bits ToBits(Vec x) { return reinterpret_cast<Bits>(x); }
ALWAYS_INLINE Vec FromBits(Bits x) { return reinterpret_cast<Vec>(x); }
ALWAYS_INLINE Vec Splat(float x) { return x - Vec{}; }

ALWAYS_INLINE Vec Load(const float* from) {
  Vec x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

ALWAYS_INLINE void Store(float* to, Vec x) {
  using Unaligned = float __attribute__((vector_size(4 * LANES), aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = x;
}

// True in the first `count` lanes, where count <= kLanes.
ALWAYS_INLINE Ints FirstLanes(Index count) {
  static constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Ints lanes;
  std::memcpy(&lanes, kNumbers, sizeof lanes);
  return lanes < static_cast<int32_t>(count);
}

// These touch only `count` floats, where count <= kLanes. The other lanes load as zero.
#if defined(X86) && LANES == 16
ALWAYS_INLINE Vec LoadFirst(const float* from, Index count) {
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
}
ALWAYS_INLINE void StoreFirst(float* to, Vec x, Index count) {
  _mm512_mask_storeu_ps(to, (1u << count) - 1, x);
}
#else
ALWAYS_INLINE Vec LoadFirst(const float* from, Index count) {
#if defined(X86) && LANES == 8
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(FirstLanes(count)));
#else
  float lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(float));
  return Load(lanes);
#endif
}
ALWAYS_INLINE void StoreFirst(float* to, Vec x, Index count) {
  // Pieces of fixed sizes need no call, and masked stores are slow on AMD's processors.
  const char* from = reinterpret_cast<const char*>(&x);
  UNROLL for (int piece = kLanes; piece > 0; piece /= 2) {
    if (!(count & piece)) continue;
    std::memcpy(to, from, piece * sizeof(float));
    to += piece;
    from += piece * sizeof(float);
  }
}
#endif

// A whole vector, or as much of one as is left.
ALWAYS_INLINE Vec LoadUpTo(const float* from, Index left) {
  return left >= kLanes ? Load(from) : LoadFirst(from, left);
}
ALWAYS_INLINE void StoreUpTo(float* to, Vec x, Index left) {
  left >= kLanes ? Store(to, x) : StoreFirst(to, x, left);
}

ALWAYS_INLINE Vec MulAdd(Vec a, Vec b, Vec c) {
#if defined(X86) && LANES > 4
  return X86(fmadd)(a, b, c);
#elif defined(NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}
ALWAYS_INLINE Vec MulAdd(Vec a, float b, Vec c) { return MulAdd(a, Splat(b), c); }

// Keeps the sum in its register. Given the choice, GCC moves sums about until some are spilled.
ALWAYS_INLINE void AddProduct(Vec& sum, Vec a, Vec b) {
#if defined(X86) && LANES > 4
  Vec result = sum;
  asm("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
  sum = result;
#else
  sum = MulAdd(a, b, sum);
#endif
}

// These give `x` if either operand is NaN.
#ifdef X86
ALWAYS_INLINE Vec AtLeast(Vec x, Vec low) { return X86(max)(low, x); }
ALWAYS_INLINE Vec AtMost(Vec x, Vec high) { return X86(min)(high, x); }
#else
ALWAYS_INLINE Vec AtLeast(Vec x, Vec low) { return low > x ? low : x; }
ALWAYS_INLINE Vec AtMost(Vec x, Vec high) { return high < x ? high : x; }
#endif

ALWAYS_INLINE Vec Clamped(Vec x, Clamp clamp) {
  return AtMost(AtLeast(x, Splat(clamp.low)), Splat(clamp.high));
}

// These give NaN if either operand is.
ALWAYS_INLINE Vec Maximum(Vec x, Vec y) { return y != y ? y : AtLeast(x, y); }
ALWAYS_INLINE Vec Minimum(Vec x, Vec y) { return y != y ? y : AtMost(x, y); }

ALWAYS_INLINE Vec Add(Vec x, Vec y) { return x + y; }
ALWAYS_INLINE Vec Abs(Vec x) { return FromBits(ToBits(x) & 0x7fffffffu); }

ALWAYS_INLINE Vec Sqrt(Vec x) {
#ifdef X86
  return X86(sqrt)(x);
#elif defined(NEON)
  return vsqrtq_f32(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

// A vector of narrow weights, each extended to 32 bits.
template <typename Narrow>
ALWAYS_INLINE Ints LoadExtended(const Narrow* from) {
  // GCC 12 makes several instructions of the plain code.
#if defined(X86) && LANES == 16
  const __m128i* bytes = reinterpret_cast<const __m128i*>(from);
  const __m256i* words = reinterpret_cast<const __m256i*>(from);
  return reinterpret_cast<Ints>(sizeof(Narrow) == 1
                                    ? _mm512_cvtepi8_epi32(_mm_loadu_si128(bytes))
                                    : _mm512_cvtepu16_epi32(_mm256_loadu_si256(words)));
#elif defined(X86) && LANES == 8
  const __m128i* data = reinterpret_cast<const __m128i*>(from);
  return reinterpret_cast<Ints>(sizeof(Narrow) == 1 ? _mm256_cvtepi8_epi32(_mm_loadl_epi64(data))
                                                    : _mm256_cvtepu16_epi32(_mm_loadu_si128(data)));
#else
  typedef Narrow Narrows __attribute__((vector_size(sizeof(Narrow) * LANES)));
  Narrows x;
  std::memcpy(&x, from, sizeof x);
  return __builtin_convertvector(x, Ints);
#endif
}

ALWAYS_INLINE Vec LoadInt8(const int8_t* from) {
  return __builtin_convertvector(LoadExtended(from), Vec);
}

ALWAYS_INLINE Vec LoadBFloat16(const uint16_t* from) {
  return FromBits(reinterpret_cast<Bits>(LoadExtended(from)) << 16);
}

ALWAYS_INLINE Vec LoadFloat16(const uint16_t* from) {
#if defined(X86) && LANES == 16
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(X86) && LANES == 8
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#else
  const Ints bits = LoadExtended(from), magnitude = bits & 0x7fff;
  constexpr int32_t kExtraBias = (127 - 15) << 23;
  const Ints normal = (magnitude << 13) + kExtraBias + ((magnitude >= 0x7c00) & kExtraBias);
  const Vec subnormal = __builtin_convertvector(magnitude, Vec) * 0x1p-24f;
  const Vec size = magnitude < 0x400 ? subnormal : reinterpret_cast<Vec>(normal);
  return FromBits(reinterpret_cast<Bits>(bits & 0x8000) << 16 | ToBits(size));
#endif
}

// Two 16-bit numbers in each lane. They wrap around.
using Pairs = uint16_t __attribute__((vector_size(4 * LANES)));
using SignedPairs = int16_t __attribute__((vector_size(4 * LANES)));

ALWAYS_INLINE Ints SumOfPairs(Pairs x) {
#if defined(X86) && LANES > 4
  Ints sums;
  asm("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(x), "vm"(Pairs{} + 1));
  return sums;
#else
  const Bits both = reinterpret_cast<Bits>(x);
  return (reinterpret_cast<Ints>(both << 16) >> 16) + (reinterpret_cast<Ints>(both) >> 16);
#endif
}

// Multiplies unsigned by signed bytes, and adds each two products to 16 bits of the sums.
ALWAYS_INLINE void AddByteProducts(Pairs& sums, Bits unsigned_bytes, Bits signed_bytes) {
#if defined(X86) && LANES > 4
  Pairs result = sums, products;
  asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
      : "+v"(result), "=&v"(products)
      : "v"(unsigned_bytes), "v"(signed_bytes));
  sums = result;
#else
  const Pairs a = reinterpret_cast<Pairs>(unsigned_bytes),
              b = reinterpret_cast<Pairs>(signed_bytes);
  const auto high = [](Pairs x) {
    return reinterpret_cast<Pairs>(reinterpret_cast<SignedPairs>(x) >> 8);
  };
  sums += (a & 0xff) * high(b << 8) + (a >> 8) * high(b);
#endif
}

// The same with VNNI, which adds each four products to 32 bits.
ALWAYS_INLINE void AddByteProducts(Ints& sums, Bits unsigned_bytes, Bits signed_bytes) {
  Ints result = sums;
#if defined(X86) && LANES == 16
  asm("vpdpbusd %2, %1, %0" : "+v"(result) : "v"(unsigned_bytes), "v"(signed_bytes));
#elif defined(X86) && LANES == 8
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(result) : "x"(unsigned_bytes), "x"(signed_bytes));
#else
  for (int shift = 0; shift < 32; shift += 8) {
    result += reinterpret_cast<Ints>(unsigned_bytes << shift >> 24) *
              (reinterpret_cast<Ints>(signed_bytes << shift) >> 24);
  }
#endif
  sums = result;
}

// Combines the lanes into one number.
template <Vec (*combine)(Vec, Vec)>
ALWAYS_INLINE float Across(Vec x) {
  UNROLL for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    Vec swapped = x;
    UNROLL for (int lane = 0; lane < kLanes; ++lane) swapped[lane] = x[lane ^ distance];
    x = combine(x, swapped);
  }
  return x[0];
}

}  // namespace
}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_VECTOR_H_
