// Transcendental functions of a vector. The polynomials are minimax fits, each with an error near
// or below the rounding of a float.
#ifndef CPU_KERNELS_SIMD_FUNCTIONS_H_
#define CPU_KERNELS_SIMD_FUNCTIONS_H_

#include "simd/vector.h"

namespace cpu {
namespace {

constexpr float kLog2E = 1.44269504f;
// ln 2 in two parts, of which the first has exact multiples.
constexpr float kLn2High = 0.693359375f;
constexpr float kLn2Low = -2.12194440e-4f;
// Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
constexpr float kRounder = 0x1.8p23f + 127;

// The highest power's coefficient comes first.
template <typename... Floats>
ALWAYS_INLINE Vec Polynomial(Vec x, float first, Floats... rest) {
  Vec sum = Splat(first);
  ((sum = MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

ALWAYS_INLINE Vec WithSignOf(Vec x, Vec magnitude) {
  return FromBits((ToBits(x) & 0x80000000u) | ToBits(magnitude));
}

// exp(x) = power * (1 + fraction), for x in [-88, 89]. At the ends, the power is 0 and infinite.
struct Exponential {
  ALWAYS_INLINE explicit Exponential(Vec x) {
    const Vec rounded = MulAdd(x, kLog2E, Splat(kRounder));
    const Vec n = rounded - kRounder;
    const Vec r = MulAdd(n, -kLn2Low, MulAdd(n, -kLn2High, x));
    power = FromBits(ToBits(rounded) << 23);
    fraction = r * Polynomial(r, 0.00837459229f, 0.0418987796f, 0.166664585f, 0.499991447f, 1.0f);
  }
  Vec power, fraction;
};

// Gives 0 for subnormal results, and infinity from 2.4e38 up: enough for a term of a sum.
ALWAYS_INLINE Vec NormalExp(Vec x) {
  const Exponential e(Clamped(x, {-88, 89}));
  return e.power * (e.fraction + 1);
}

ALWAYS_INLINE Vec Exp(Vec x) {
  const Vec shift = Abs(x) > 64 ? WithSignOf(x, Splat(32)) : Vec{};
  const Vec factor = x > 64 ? Splat(7.89629602e13f) : x < -64 ? Splat(1.26641655e-14f) : Splat(1);
  return NormalExp(x - shift) * factor;
}

ALWAYS_INLINE Vec Expm1(Vec x) {
  const Exponential e(Clamped(x, {-88, 88}));
  return MulAdd(e.power, e.fraction, e.power - 1);
}

ALWAYS_INLINE Vec Log(Vec x) {
  // x = m * 2^n, with m between sqrt(1/2) and sqrt(2). Then log m = 2 atanh(s).
  constexpr uint32_t kRootOfHalf = 0x3f3504f3;
  const Ints subnormal = x < 0x1p-126f;
  const Bits bits = ToBits(subnormal ? x * 0x1p23f : x) - kRootOfHalf;
  const Ints exponent = (reinterpret_cast<Ints>(bits) >> 23) - (subnormal & 23);
  const Vec n = __builtin_convertvector(exponent, Vec);
  const Vec m = FromBits((bits & 0x7fffffu) + kRootOfHalf);
  const Vec s = (m - 1) / (m + 1);
  const Vec of_m = s * Polynomial(s * s, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f);
  const Vec result = MulAdd(n, kLn2High, MulAdd(n, kLn2Low, of_m));
  const Vec not_positive = x == 0 ? Splat(-kInfinity) : Splat(__builtin_nanf(""));
  return x > 0 ? (x == kInfinity ? x : result) : not_positive;
}

// 2^x + addend, for x in [-127, 128]. It rounds more than Exp where x is large, and is faster.
ALWAYS_INLINE Vec Exp2Plus(Vec x, float addend) {
  const Vec rounded = x + kRounder;
  const Vec of_rest = Polynomial(x - (rounded - kRounder), 0.00132647238f, 0.00967151299f,
                                 0.0555073358f, 0.240222424f, 0.693147004f, 1.0f);
  return MulAdd(FromBits(ToBits(rounded) << 23), of_rest, Splat(addend));
}

ALWAYS_INLINE Vec OnePlusExp2(Vec x) { return Exp2Plus(Clamped(x, {-127, 128}), 1); }
ALWAYS_INLINE Vec Sigmoid(Vec x) { return 1 / OnePlusExp2(x * -kLog2E); }
ALWAYS_INLINE Vec Swish(Vec x) { return x / OnePlusExp2(x * -kLog2E); }

ALWAYS_INLINE Vec Tanh(Vec x) {
  const Vec e = Expm1(-2 * Abs(x));
  return WithSignOf(x, Abs(e / (e + 2)));
}

ALWAYS_INLINE Vec Log1p(Vec x) {
  // The second term makes up for what 1 + x lost in rounding.
  const Vec sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return Log(sum) + (lost == lost ? lost : Vec{});
}

ALWAYS_INLINE Vec Softplus(Vec x) { return AtLeast(x, Vec{}) + Log1p(Exp(-Abs(x))); }

ALWAYS_INLINE Vec ErfcOfMagnitude(Vec x) {
  const Vec t = 1 / MulAdd(Abs(x), 0.5f, Splat(1));
  return NormalExp(-x * x) * t *
         Polynomial(t, 0.0116845062f, -0.120071642f, 0.421636373f, -0.66059041f, 0.413705587f,
                    -0.0944224447f, 0.224260226f, 0.238904029f, 0.282827884f, 0.282065898f);
}

ALWAYS_INLINE Vec Erfc(Vec x) {
  const Vec tail = ErfcOfMagnitude(x);
  return x < 0 ? 2 - tail : tail;
}

ALWAYS_INLINE Vec Erf(Vec x) {
  const Vec small = x * Polynomial(x * x, 7.85385782e-05f, -0.000801019254f, 0.00518832775f,
                                   -0.026853811f, 0.112835854f, -0.37612626f, 1.12837911f);
  return Abs(x) < 1 ? small : WithSignOf(x, 1 - ErfcOfMagnitude(x));
}

ALWAYS_INLINE Vec Gelu(Vec x) {
  // The normal distribution's tail beyond |x|.
  const Vec t = 1 / MulAdd(Abs(x), 0.28f, Splat(1));
  const Vec tail = Exp2Plus(AtLeast(-0.5f * kLog2E * x * x, Splat(-127)), 0) * t *
                   Polynomial(t, -0.106551342f, 0.392956018f, -0.242075488f, 0.273073465f,
                              0.0658026934f, 0.116794601f);
  return x * (x < 0 ? tail : 1 - tail);
}

ALWAYS_INLINE Vec GeluTanh(Vec x) {
  constexpr float kSlope = -1.59576912f * kLog2E;  // The first factor is -sqrt(8 / pi).
  return x / OnePlusExp2(x * Polynomial(x * x, 0.044715f * kSlope, kSlope));
}

}  // namespace
}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_FUNCTIONS_H_
