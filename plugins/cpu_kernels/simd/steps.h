// The elementwise functions, by the names that fused ops use for them.
#ifndef CPU_KERNELS_SIMD_STEPS_H_
#define CPU_KERNELS_SIMD_STEPS_H_

#include "simd/functions.h"

namespace cpu {
namespace {

ALWAYS_INLINE Vec Sub(Vec x, Vec y) { return x - y; }
ALWAYS_INLINE Vec Mul(Vec x, Vec y) { return x * y; }
ALWAYS_INLINE Vec RealDiv(Vec x, Vec y) { return x / y; }
ALWAYS_INLINE Vec Square(Vec x) { return x * x; }
ALWAYS_INLINE Vec SquaredDifference(Vec x, Vec y) { return Square(x - y); }
ALWAYS_INLINE Vec Neg(Vec x) { return -x; }
ALWAYS_INLINE Vec Reciprocal(Vec x) { return 1 / x; }
ALWAYS_INLINE Vec Rsqrt(Vec x) { return 1 / Sqrt(x); }
ALWAYS_INLINE Vec Relu(Vec x) { return AtLeast(x, Vec{}); }
ALWAYS_INLINE Vec Relu6(Vec x) { return Clamped(x, {0, 6}); }
ALWAYS_INLINE Vec LeakyRelu(Vec x, Vec alpha) { return x > 0 ? x : x * alpha; }
ALWAYS_INLINE Vec Elu(Vec x) { return x > 0 ? x : Expm1(x); }
ALWAYS_INLINE Vec HardSwish(Vec x) { return x * (Relu6(x + 3) * (1.0f / 6)); }

// Calls `compute(load)` for each vector of the output, where `load(operand)` gives its inputs.
template <typename Compute>
ALWAYS_INLINE void Map(float* out, Index count, Compute compute) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    Store(out + i, compute([i](const float* x) { return Load(x + i); }));
  }
  if (const Index left = count - i) {
    StoreFirst(out + i, compute([=](const float* x) { return LoadFirst(x + i, left); }), left);
  }
}

template <Vec (*function)(Vec)>
__attribute__((flatten)) void Unary(const float* x, const float*, float* out, Index count) {
  Map(out, count, [=](auto load) { return function(load(x)); });
}

template <Vec (*function)(Vec, Vec)>
void WithScalar(const float* x, const float* scalar, float* out, Index count) {
  Map(out, count, [x, y = Splat(*scalar)](auto load) { return function(load(x), y); });
}

template <Vec (*function)(Vec, Vec)>
void Binary(const float* x, const float* y, float* out, Index count) {
  Map(out, count, [=](auto load) { return function(load(x), load(y)); });
}

constexpr ElementwiseFunction kFunctions[] = {
    {"Abs", ElementwiseFunction::kOne, Unary<Abs>},
    {"Add", ElementwiseFunction::kTwo, Binary<Add>},
    {"Elu", ElementwiseFunction::kOne, Unary<Elu>},
    {"Erf", ElementwiseFunction::kOne, Unary<Erf>},
    {"Erfc", ElementwiseFunction::kOne, Unary<Erfc>},
    {"Exp", ElementwiseFunction::kOne, Unary<Exp>},
    {"Gelu", ElementwiseFunction::kOne, Unary<Gelu>},
    {"GeluTanh", ElementwiseFunction::kOne, Unary<GeluTanh>},
    {"HardSwish", ElementwiseFunction::kOne, Unary<HardSwish>},
    {"LeakyRelu", ElementwiseFunction::kOneAndScalar, WithScalar<LeakyRelu>},
    {"Log", ElementwiseFunction::kOne, Unary<Log>},
    {"Log1p", ElementwiseFunction::kOne, Unary<Log1p>},
    {"Maximum", ElementwiseFunction::kTwo, Binary<Maximum>},
    {"Minimum", ElementwiseFunction::kTwo, Binary<Minimum>},
    {"Mul", ElementwiseFunction::kTwo, Binary<Mul>},
    {"Neg", ElementwiseFunction::kOne, Unary<Neg>},
    {"RealDiv", ElementwiseFunction::kTwo, Binary<RealDiv>},
    {"Reciprocal", ElementwiseFunction::kOne, Unary<Reciprocal>},
    {"Relu", ElementwiseFunction::kOne, Unary<Relu>},
    {"Relu6", ElementwiseFunction::kOne, Unary<Relu6>},
    {"Rsqrt", ElementwiseFunction::kOne, Unary<Rsqrt>},
    {"Sigmoid", ElementwiseFunction::kOne, Unary<Sigmoid>},
    {"Softplus", ElementwiseFunction::kOne, Unary<Softplus>},
    {"Sqrt", ElementwiseFunction::kOne, Unary<Sqrt>},
    {"Square", ElementwiseFunction::kOne, Unary<Square>},
    {"SquaredDifference", ElementwiseFunction::kTwo, Binary<SquaredDifference>},
    {"Sub", ElementwiseFunction::kTwo, Binary<Sub>},
    {"Swish", ElementwiseFunction::kOne, Unary<Swish>},
    {"Tanh", ElementwiseFunction::kOne, Unary<Tanh>},
};

}  // namespace
}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_STEPS_H_
