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
