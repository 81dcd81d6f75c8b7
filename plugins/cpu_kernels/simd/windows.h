// Depthwise convolution and pooling, a row of the output at a time.
#ifndef CPU_KERNELS_SIMD_WINDOWS_H_
#define CPU_KERNELS_SIMD_WINDOWS_H_

#include "simd/vector.h"

namespace cpu {
namespace {

// Neighbouring outputs that are summed side by side, and share the inputs that they both see.
constexpr int kPixels = 7;

// Bit j of `inside` says that column `left + j` is not padding. Only kAtEdge checks it.
template <int kExtent, int kStride, bool kAtEdge>
ALWAYS_INLINE void DepthwisePixels(const DepthwiseRow& row, Index first, Index left,
                                   uint32_t inside) {
  constexpr int kSpan = (kPixels - 1) * kStride + kExtent;
  const Index pixel_stride = row.pixel_stride, out_stride = row.out_stride;
  for (Index next = 0; next < row.channels; next += kLanes) {
    // The last vector overlaps the one before it, so that it stays in bounds.
    const Index channel = next + kLanes <= row.channels ? next : row.channels - kLanes;
    Vec sums[kPixels];
    UNROLL for (Vec& sum : sums) sum = Load(row.bias + channel);
    const float* filter = row.filter + channel;
    for (Index y = 0; y < row.row_count; ++y) {
      Vec taps[kExtent];
      UNROLL for (int x = 0; x < kExtent; ++x) taps[x] =
          Load(filter + (y * kExtent + x) * out_stride);
      const float* input = row.rows[y] + channel;
      Index offset = left * pixel_stride;
      UNROLL for (int j = 0; j < kSpan; ++j, offset += pixel_stride) {
        // Stops the compiler from precomputing every offset and test, which spills registers.
        asm("" : "+r"(offset), "+r"(inside));
        if (kAtEdge && __builtin_expect(!(inside & (1u << j)), false)) continue;
        const Vec value = Load(input + offset);
        UNROLL for (int x = 0; x < kExtent; ++x) {
          const int pixel = (j - x) / kStride;
          if (j >= x && (j - x) % kStride == 0 && pixel < kPixels) {
            AddProduct(sums[pixel], value, taps[x]);
          }
        }
      }
    }
    const Clamp clamp = row.clamp;
    Index offset = first * out_stride + channel;
    UNROLL for (int pixel = 0; pixel < kPixels; ++pixel, offset += out_stride) {
      if (kAtEdge && first + pixel >= row.x.outputs) break;
      Store(row.out + offset, Clamped(sums[pixel], clamp));
    }
  }
}

template <int kExtent, int kStride>
void DepthwiseOfSize(const DepthwiseRow& row) {
  constexpr int kSpan = (kPixels - 1) * kStride + kExtent;
  const auto bits_below = [](Index n) { return (1u << (n < 0 ? 0 : n < kSpan ? n : kSpan)) - 1; };
  for (Index first = 0; first < row.x.outputs; first += kPixels) {
    const Index left = first * kStride - row.x.before;
    const uint32_t inside = bits_below(row.x.size - left) & ~bits_below(-left);
    if (inside == bits_below(kSpan) && first + kPixels <= row.x.outputs) {
      DepthwisePixels<kExtent, kStride, false>(row, first, left, inside);
    } else {
      DepthwisePixels<kExtent, kStride, true>(row, first, left, inside);
    }
  }
}

template <int kVectors>
ALWAYS_INLINE void DepthwiseChannels(const DepthwiseRow& row, Index pixel, Index channel,
                                     Index left) {
  const Axis& axis = row.x;
  Vec sums[kVectors];
  UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
      LoadUpTo(row.bias + channel + v * kLanes, left);
  for (Index x = 0; x < axis.extent; ++x) {
    const Index column = pixel * axis.stride + x * axis.dilation - axis.before;
    if (column < 0 || column >= axis.size) continue;
    for (Index y = 0; y < row.row_count; ++y) {
      const float* input = row.rows[y] + column * row.pixel_stride + channel;
      const float* tap = row.filter + (y * axis.extent + x) * row.out_stride + channel;
      UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] =
            MulAdd(LoadUpTo(input + v * kLanes, left), LoadUpTo(tap + v * kLanes, left), sums[v]);
      }
    }
  }
  float* out = row.out + pixel * row.out_stride + channel;
  UNROLL for (int v = 0; v < kVectors; ++v)
      StoreUpTo(out + v * kLanes, Clamped(sums[v], row.clamp), left);
}

void DepthwiseOfAnySize(const DepthwiseRow& row) {
  constexpr int kVectors = 4;
  for (Index pixel = 0; pixel < row.x.outputs; ++pixel) {
    Index c = 0;
    for (; c + kVectors * kLanes <= row.channels; c += kVectors * kLanes) {
      DepthwiseChannels<kVectors>(row, pixel, c, kLanes);
    }
    for (; c < row.channels; c += kLanes) DepthwiseChannels<1>(row, pixel, c, row.channels - c);
  }
}

void Depthwise(const DepthwiseRow& row) {
  const Axis& x = row.x;
  if (x.dilation == 1 && row.channels >= kLanes) {
    if (x.extent == 3 && x.stride == 1) return DepthwiseOfSize<3, 1>(row);
    if (x.extent == 3 && x.stride == 2) return DepthwiseOfSize<3, 2>(row);
    if (x.extent == 5 && x.stride == 1) return DepthwiseOfSize<5, 1>(row);
    if (x.extent == 5 && x.stride == 2) return DepthwiseOfSize<5, 2>(row);
    if (x.extent == 7 && x.stride == 1) return DepthwiseOfSize<7, 1>(row);
  }
  DepthwiseOfAnySize(row);
}

// As in TensorFlow, a maximum passes over NaN.
template <bool kAverage, int kVectors>
ALWAYS_INLINE void PoolChannels(const PoolRow& row, const float* corner, Index width, float* out,
                                Index left) {
  Vec pooled[kVectors];
  UNROLL for (Vec& value : pooled) value = Splat(row.initial);
  for (Index z = 0; z < row.slice_count; ++z) {
    for (Index y = 0; y < row.row_count; ++y) {
      for (Index x = 0; x < width; ++x) {
        const float* pixel = corner + z * row.slice_stride + (y * row.x.size + x) * row.channels;
        UNROLL for (int v = 0; v < kVectors; ++v) {
          const Vec value = LoadUpTo(pixel + v * kLanes, left);
          pooled[v] = kAverage ? pooled[v] + value : AtLeast(pooled[v], value);
        }
      }
    }
  }
  const float count = static_cast<float>(row.slice_count * row.row_count * width);
  UNROLL for (int v = 0; v < kVectors; ++v) {
    StoreUpTo(out + v * kLanes, kAverage ? pooled[v] / count : pooled[v], left);
  }
}

template <bool kAverage>
void Pool(const PoolRow& row) {
  constexpr int kVectors = 4;
  for (Index pixel = 0; pixel < row.x.outputs; ++pixel) {
    const Index start = pixel * row.x.stride - row.x.before, end = start + row.x.extent;
    const Index first = start < 0 ? 0 : start;
    const Index width = (end < row.x.size ? end : row.x.size) - first;
    const float* corner = row.first_row + first * row.channels;
    float* out = row.out + pixel * row.channels;
    Index c = 0;
    for (; c + kVectors * kLanes <= row.channels; c += kVectors * kLanes) {
      PoolChannels<kAverage, kVectors>(row, corner + c, width, out + c, kLanes);
    }
    for (; c < row.channels; c += kLanes) {
      PoolChannels<kAverage, 1>(row, corner + c, width, out + c, row.channels - c);
    }
  }
}

}  // namespace
}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_WINDOWS_H_
