// The microkernel of every matrix product and convolution.
#ifndef CPU_KERNELS_SIMD_TILE_H_
#define CPU_KERNELS_SIMD_TILE_H_

#include "simd/vector.h"

namespace cpu {
namespace {

// The sums, one row of the panel and a broadcast number fill the registers: 6x16 floats with AVX2,
// 6x64 with AVX-512. Without fused multiply-add, products need room too.
constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr int kTileRows = kRegisters == 16 && kLanes == 4 ? 5 : 6;
constexpr int kCacheLine = 64;
// How far ahead a tile of few rows fetches its own panel.
constexpr int kBytesAhead = 768;

// How a tile reads one format.
template <WeightFormat kFormatOf, typename ElementOf, Vec (*load)(const ElementOf*)>
struct Weights {
  using Element = ElementOf;
  static constexpr WeightFormat kFormat = kFormatOf;
  static ALWAYS_INLINE Vec Widen(const Element* from) { return load(from); }
};

template <typename W, int kRows, int kVectors>
ALWAYS_INLINE void AddOuterProduct(const float* const (&rows)[kRows], Index k,
                                   const typename W::Element* panel, Vec (&sums)[kRows][kVectors]) {
  Vec right[kVectors];
  UNROLL for (int v = 0; v < kVectors; ++v) right[v] = W::Widen(panel + v * kLanes);
  UNROLL for (int r = 0; r < kRows; ++r) {
    const Vec left = Splat(rows[r][k]);
    UNROLL for (int v = 0; v < kVectors; ++v) AddProduct(sums[r][v], left, right[v]);
  }
}

// Finishes a tile whose last vector reaches past the last column.
__attribute__((noinline)) void StoreNarrowTile(const Tile& tile, const Vec* sums, int rows,
                                               int vectors) {
  for (int r = 0; r < rows; ++r) {
    for (Index column = 0; column < tile.columns; column += kLanes) {
      const Index left = tile.columns - column;
      Vec sum = sums[r * vectors + column / kLanes];
      if (tile.addend) sum += LoadUpTo(tile.addend + r * tile.addend_stride + column, left);
      StoreUpTo(tile.out + r * tile.out_stride + column, Clamped(sum, tile.clamp), left);
    }
  }
}

template <int kRows, int kVectors>
ALWAYS_INLINE void StoreTile(const Tile& tile, Vec (&sums)[kRows][kVectors]) {
  if (tile.columns < kVectors * kLanes) {
    Vec spilled[kRows * kVectors];
    UNROLL for (int i = 0; i < kRows * kVectors; ++i) spilled[i] = sums[i / kVectors][i % kVectors];
    return StoreNarrowTile(tile, spilled, kRows, kVectors);
  }
  if (tile.addend) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      const float* addend = tile.addend + r * tile.addend_stride;
      UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] += Load(addend + v * kLanes);
    }
  }
  if (tile.clamp.low != -kInfinity) {
    UNROLL for (auto& row : sums) { UNROLL for (Vec& sum : row) sum = Clamped(sum, tile.clamp); }
  }
  UNROLL for (int r = 0; r < kRows; ++r) {
    float* out = tile.out + r * tile.out_stride;
    UNROLL for (int v = 0; v < kVectors; ++v) Store(out + v * kLanes, sums[r][v]);
  }
}

template <typename W, int kRows, int kVectors>
void MultiplyTile(const Tile& tile) {
  constexpr int kUnroll = 4;
  constexpr bool kIsScaled = W::kFormat == kFloat32;
  constexpr int kRowBytes = kVectors * kLanes * sizeof(typename W::Element);
  // Prefetching is spread out: four tiles together fetch as much as one of them reads.
  constexpr int kLinesPerTurn = (kUnroll * kRowBytes / 4 + kCacheLine - 1) / kCacheLine;
  // A small tile has too few sums to hide the latency of adding, so it keeps several sets.
  constexpr int kSets = kRows * kVectors <= 3 ? 4 : kRows * kVectors <= 6 ? 2 : 1;

  const float* rows[kRows];
  UNROLL for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[r];
  Vec sums[kSets][kRows][kVectors];
  UNROLL for (int v = 0; v < kVectors; ++v) {
    const Vec bias = kIsScaled && tile.bias ? Load(tile.bias + v * kLanes) : Vec{};
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int set = 0; set < kSets; ++set) sums[set][r][v] = set == 0 ? bias : Vec{};
    }
  }

  const auto* panel = static_cast<const typename W::Element*>(tile.panel);
  const Index stride = tile.panel_stride;
  uintptr_t prefetch = tile.prefetch;
  const uintptr_t prefetch_step = tile.prefetch_step * kUnroll / kLinesPerTurn;
  for (const Segment* segment = tile.segments; segment != tile.segments_end; ++segment) {
    Index k = segment->offset;
    const Index end = k + segment->length;
    for (; k + kUnroll <= end; k += kUnroll) {
      UNROLL for (int u = 0; u < kUnroll; ++u, panel += stride) {
        AddOuterProduct<W>(rows, k + u, panel, sums[u % kSets]);
        if constexpr (kRows <= kFewRows) {
          const uintptr_t ahead =
              reinterpret_cast<uintptr_t>(panel) + kBytesAhead / kRowBytes * stride * sizeof *panel;
          UNROLL for (int byte = 0; byte < kRowBytes; byte += kCacheLine) {
            if (u * kRowBytes % kCacheLine < kRowBytes) {
              __builtin_prefetch(reinterpret_cast<const void*>(ahead + byte));
            }
          }
        } else if (u < kLinesPerTurn) {
          __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
          prefetch += prefetch_step;
        }
      }
    }
    for (; k < end; ++k, panel += stride) AddOuterProduct<W>(rows, k, panel, sums[0]);
  }

  UNROLL for (int set = 1; set < kSets; ++set) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int v = 0; v < kVectors; ++v) sums[0][r][v] += sums[set][r][v];
    }
  }
  if constexpr (!kIsScaled) {
    UNROLL for (int v = 0; v < kVectors; ++v) {
      const bool has_bias = tile.bias && v * kLanes < tile.columns;
      const Vec scale = Load(tile.scale + v * kLanes);
      const Vec bias = has_bias ? Load(tile.bias + v * kLanes) : Vec{};
      UNROLL for (int r = 0; r < kRows; ++r) sums[0][r][v] = MulAdd(sums[0][r][v], scale, bias);
    }
  }
  StoreTile(tile, sums[0]);
}

template <typename W, int kRows = kTileRows, int kVectors = kPanelVectors>
constexpr void ListTilesOf(Routines& routines) {
  routines.multiply[W::kFormat][kRows - 1][kVectors - 1] = MultiplyTile<W, kRows, kVectors>;
  if constexpr (kVectors > 1 && W::kFormat == kFloat32) {
    ListTilesOf<W, kRows, kVectors - 1>(routines);
  } else if constexpr (kRows > 1) {
    ListTilesOf<W, kRows - 1, kPanelVectors>(routines);
  }
}

constexpr void ListTiles(Routines& routines) {
  ListTilesOf<Weights<kFloat32, float, Load>>(routines);
  ListTilesOf<Weights<kFloat16, uint16_t, LoadFloat16>>(routines);
  ListTilesOf<Weights<kBFloat16, uint16_t, LoadBFloat16>>(routines);
  ListTilesOf<Weights<kInt8, int8_t, LoadInt8>>(routines);
}

}  // namespace
}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_TILE_H_
