// Reductions, and the ops that normalise a row by one.
#ifndef CPU_KERNELS_SIMD_ROWS_H_
#define CPU_KERNELS_SIMD_ROWS_H_

#include "simd/steps.h"

namespace cpu {
namespace {

// Combines `term(x)` over a row.
template <Vec (*combine)(Vec, Vec), typename Term>
ALWAYS_INLINE float Fold(const float* x, Index count, float identity, Term term) {
  constexpr int kChains = 4;
  Vec chains[kChains];
  UNROLL for (Vec& chain : chains) chain = Splat(identity);
  Index i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    UNROLL for (int c = 0; c < kChains; ++c) {
      chains[c] = combine(chains[c], term(Load(x + i + c * kLanes)));
    }
  }
  Vec total = combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
  for (; i + kLanes <= count; i += kLanes) total = combine(total, term(Load(x + i)));
  if (const Index left = count - i) {
    total = combine(total, FirstLanes(left) ? term(LoadFirst(x + i, left)) : Splat(identity));
  }
  return Across<combine>(total);
}

template <Vec (*combine)(Vec, Vec), int kSignOfIdentity>
struct Reduce {
  static constexpr float kIdentity = kSignOfIdentity == 0 ? 0 : kSignOfIdentity * kInfinity;

  static float AlongRow(const float* x, Index count) {
    return Fold<combine>(x, count, kIdentity, [](Vec value) { return value; });
  }

  template <int kVectors>
  static ALWAYS_INLINE void Down(const float* x, Index rows, Index stride, float* out, Index left) {
    Vec totals[kVectors];
    UNROLL for (Vec& total : totals) total = Splat(kIdentity);
    for (Index row = 0; row < rows; ++row) {
      UNROLL for (int v = 0; v < kVectors; ++v) {
        totals[v] = combine(totals[v], LoadUpTo(x + row * stride + v * kLanes, left));
      }
    }
    UNROLL for (int v = 0; v < kVectors; ++v) StoreUpTo(out + v * kLanes, totals[v], left);
  }

  static void DownColumns(const float* x, Index rows, Index stride, float* out, Index columns) {
    constexpr int kVectors = 4;
    Index c = 0;
    for (; c + kVectors * kLanes <= columns; c += kVectors * kLanes) {
      Down<kVectors>(x + c, rows, stride, out + c, kLanes);
    }
    for (; c < columns; c += kLanes) Down<1>(x + c, rows, stride, out + c, columns - c);
  }

  static constexpr Reducer kReducer = {AlongRow, DownColumns};
};

using Sum = Reduce<Add, 0>;
using Max = Reduce<Maximum, -1>;
using Min = Reduce<Minimum, 1>;

template <int kRows>
ALWAYS_INLINE void DotSomeRows(const float* x, const float* rows, Index stride, Index depth,
                               float* out) {
  Vec sums[kRows] = {};
  const auto add = [&](Index k, Index left) __attribute__((always_inline)) {
    const Vec factors = LoadUpTo(x + k, left);
    UNROLL for (int r = 0; r < kRows; ++r) {
      sums[r] = MulAdd(factors, LoadUpTo(rows + r * stride + k, left), sums[r]);
    }
  };
  Index k = 0;
  for (; k + kLanes <= depth; k += kLanes) add(k, kLanes);
  if (k < depth) add(k, depth - k);
  UNROLL for (int r = 0; r < kRows; ++r) out[r] = Across<Add>(sums[r]);
}

void DotRows(const float* x, const float* rows, Index stride, Index depth, float* out,
             Index count) {
  constexpr int kRows = 4;
  Index r = 0;
  for (; r + kRows <= count; r += kRows) {
    DotSomeRows<kRows>(x, rows + r * stride, stride, depth, out + r);
  }
  for (; r < count; ++r) DotSomeRows<1>(x, rows + r * stride, stride, depth, out + r);
}

// Skips NaN. Softmax still gives NaN, through the sum of exponentials.
float Largest(const float* x, Index count) {
  return Fold<AtLeast>(x, count, -kInfinity, [](Vec value) { return value; });
}

// Leaves exp(x - largest) in `out`, and returns their sum.
__attribute__((flatten)) float Exponentiate(const float* x, float largest, float* out,
                                            Index count) {
  Map(out, count, [=](auto load) { return NormalExp(load(x) - largest); });
  return Sum::AlongRow(out, count);
}

void Softmax(const float* x, float* out, Index count) {
  const float factor = 1 / Exponentiate(x, Largest(x, count), out, count);
  Map(out, count, [=](auto load) { return load(out) * factor; });
}

void LogSoftmax(const float* x, float* out, Index count) {
  const float largest = Largest(x, count);
  const float log_of_sum = __builtin_logf(Exponentiate(x, largest, out, count));
  Map(out, count, [=](auto load) { return load(x) - largest - log_of_sum; });
}

void LayerNorm(const float* x, const float* scale, const float* offset, float epsilon, float* out,
               Index count) {
  const float size = static_cast<float>(count), mean = Sum::AlongRow(x, count) / size;
  const float squares = Fold<Add>(x, count, 0, [=](Vec value) { return Square(value - mean); });
  const float factor = 1 / __builtin_sqrtf(squares / size + epsilon);
  Map(out, count,
      [=](auto load) { return MulAdd((load(x) - mean) * factor, load(scale), load(offset)); });
}

}  // namespace
}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_ROWS_H_
