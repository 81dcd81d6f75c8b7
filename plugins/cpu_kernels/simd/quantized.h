// Products of 8-bit integers. routines.h describes the layout, and why no sum overflows.
#ifndef CPU_KERNELS_SIMD_QUANTIZED_H_
#define CPU_KERNELS_SIMD_QUANTIZED_H_

#include "simd/steps.h"
#include "simd/tile.h"

namespace cpu {
namespace {

// A row is coarse if its step is more than this share of its mean magnitude, leaving out zeros.
constexpr float kCoarseStep = 0.3f;

// Calls `visit(block, first)` with 64 readable floats, which are zeros past the end.
template <typename Visit>
ALWAYS_INLINE void ForEachBlock(const float* x, Index count, Visit visit) {
  float last[kBlockDepth];
  for (Index first = 0; first < count; first += kBlockDepth) {
    const float* block = x + first;
    if (count - first < kBlockDepth) {
      std::memset(last, 0, sizeof last);
      block = static_cast<float*>(std::memcpy(last, block, (count - first) * sizeof(float)));
    }
    visit(block, first);
  }
}

template <bool kIsWeights>
ALWAYS_INLINE Quantized ChooseStep(const float* x, Index count) {
  Vec largest{}, total{};
  Ints zeros{};
  float longest = 0;  // Squared.
  ForEachBlock(x, count, [&](const float* block, Index) {
    UNROLL for (int half = 0; half < kBlockDepth; half += kBlockDepth / 2) {
      Vec squares{};
      UNROLL for (int quad = 0; quad < kBlockQuads; quad += kLanes) {
        const Vec a = Load(block + half + quad), b = Load(block + half + kBlockQuads + quad);
        largest = AtLeast(largest, AtLeast(Abs(a), Abs(b)));
        if (kIsWeights) largest = AtLeast(largest, Abs(a + b));
        if (!kIsWeights) zeros -= (a == 0) + (b == 0);
        total += Abs(a) + Abs(b);
        squares += a * a + b * b;
      }
      const float length = Across<Add>(squares);
      longest = length > longest ? length : longest;
    }
  });
  const float peak = Across<AtLeast>(largest), sum = Across<Add>(total);
  if (sum != sum || peak == kInfinity) return {__builtin_nanf(""), false};
  // Where squares overflow or vanish, assume that a whole half is as large as the peak.
  const float for_length =
      1e-15f < peak && peak < 1e15f ? __builtin_sqrtf(longest) / kLongestHalf : peak / 31;
  float step = peak / kLargestInteger;
  step = for_length > step ? for_length : step;
  step = step > 1e-37f ? step : 1e-37f;
  const float padded = (count + kBlockDepth - 1) / kBlockDepth * kBlockDepth;
  const float others = padded - Across<Add>(__builtin_convertvector(zeros, Vec));
  return {step, step * others > kCoarseStep * sum};
}

// Adding this rounds to an integer, and leaves 128 more than that in the lowest byte.
constexpr float kByteRounder = 0x1.8p23f + 128;

void RoundToQuads(const float* x, Index count, float step, uint32_t flipped, uint32_t* quads) {
  const float factor = 1 / step;
  ForEachBlock(x, count, [&](const float* block, Index first) {
    UNROLL for (int quad = 0; quad < kBlockQuads; quad += kLanes) {
      const auto byte = [&](int position) {
        return ToBits(Load(block + position * kBlockQuads + quad) * factor + kByteRounder);
      };
      // The bits of each above its lowest byte are 0x4b4000, and shifting drops the rest of those.
      const Bits bytes = byte(0) + (byte(1) << 8) + (byte(2) << 16) + (byte(3) << 24);
      const Bits result = (bytes - (0x4b400000u + 0x40000000u)) ^ flipped;
      std::memcpy(quads + first / 4 + quad, &result, sizeof result);
    }
  });
}

Quantized QuantizeRow(const float* x, Index count, uint32_t* quads, float* remainder) {
  const Quantized row = ChooseStep<false>(x, count);
  RoundToQuads(x, count, row.step, 0, quads);
  if (row.is_coarse && remainder) {
    Map(remainder, count, [&, factor = 1 / row.step](auto load) {
      return load(x) - (load(x) * factor + kByteRounder - kByteRounder) * row.step;
    });
  }
  return row;
}

float QuantizeWeights(const float* x, Index count, uint32_t* quads) {
  const float step = ChooseStep<true>(x, count).step;
  RoundToQuads(x, count, step, 0x80808080u, quads);
  return step;
}

// The sums of one block. They start below zero, to make up for the 128 added to each left byte.
template <bool kVnni>
struct BlockSums {
  using Sums = Pairs;
  static ALWAYS_INLINE Sums Start(Pairs negated) { return negated << 7; }
  static ALWAYS_INLINE Ints Finish(Sums sums) { return SumOfPairs(sums); }
};

template <>
struct BlockSums<true> {
  using Sums = Ints;
  static ALWAYS_INLINE Sums Start(Pairs negated) { return SumOfPairs(negated) * 128; }
  static ALWAYS_INLINE Ints Finish(Sums sums) { return sums; }
};

ALWAYS_INLINE Bits LoadBits(const uint32_t* from) {
  Bits x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

__attribute__((noinline)) void StoreQuantizedTile(const QuantizedTile& tile,
                                                  const Ints (*totals)[kPanelVectors], int rows) {
  const auto store = [&](int v, Index left) __attribute__((always_inline)) {
    const Index column = tile.first_column + v * kLanes;
    const Vec scale = Load(tile.scale + column);
    for (int r = 0; r < rows; ++r) {
      const QuantizedRow& row = tile.rows[r];
      Vec result = __builtin_convertvector(totals[r][v], Vec) * row.step;
      result = row.bias ? MulAdd(result, scale, Load(row.bias + column)) : result * scale;
      if (row.addend) result += LoadUpTo(row.addend + column, left);
      StoreUpTo(row.out + column, result, left);
    }
  };
  int v = 0;
  for (; (v + 1) * kLanes <= tile.columns; ++v) store(v, kLanes);
  if (v * kLanes < tile.columns) store(v, tile.columns - v * kLanes);
}

template <bool kVnni, int kRows>
void MultiplyQuantizedTile(const QuantizedTile& tile) {
  using Block = BlockSums<kVnni>;
  constexpr int kWidth = kPanelVectors * kLanes;
  const uint32_t* rows[kRows];
  UNROLL for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[r].quads;
  Ints totals[kRows][kPanelVectors];
  UNROLL for (auto& row : totals) { UNROLL for (Ints& total : row) total = Ints{}; }
  const uint32_t* panel = tile.panel;
  for (Index k = 0, end = tile.blocks * kBlockQuads; k < end;) {
    typename Block::Sums sums[kRows][kPanelVectors];
    UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const auto start = Block::Start(reinterpret_cast<Pairs>(LoadBits(panel + v * kLanes)));
      UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = start;
    }
    panel += kWidth;
    constexpr int kUnroll = 4;
    do {
      UNROLL for (int u = 0; u < kUnroll; ++u, ++k, panel += kWidth) {
        Bits right[kPanelVectors];
        UNROLL for (int v = 0; v < kPanelVectors; ++v) right[v] = LoadBits(panel + v * kLanes);
        UNROLL for (int byte = 0; byte < kWidth * 4; byte += kCacheLine) {
          const uintptr_t ahead = reinterpret_cast<uintptr_t>(panel) + kBytesAhead + byte;
          __builtin_prefetch(reinterpret_cast<const void*>(ahead));
        }
        UNROLL for (int r = 0; r < kRows; ++r) {
          const Bits left = Bits{} + rows[r][k];
          UNROLL for (int v = 0; v < kPanelVectors; ++v)
              AddByteProducts(sums[r][v], left, right[v]);
        }
      }
    } while (k % kBlockQuads != 0);
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int v = 0; v < kPanelVectors; ++v) totals[r][v] += Block::Finish(sums[r][v]);
    }
    // The registers are for the sums, so keep the totals in memory.
    asm("" : "+m"(totals));
  }
  StoreQuantizedTile(tile, totals, kRows);
}

template <bool kVnni, int kRows = kTileRows>
constexpr void ListQuantizedTiles(Routines& routines) {
  routines.multiply_quantized[kRows - 1] = MultiplyQuantizedTile<kVnni, kRows>;
  if constexpr (kRows > 1) ListQuantizedTiles<kVnni, kRows - 1>(routines);
}

}  // namespace
}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_QUANTIZED_H_
