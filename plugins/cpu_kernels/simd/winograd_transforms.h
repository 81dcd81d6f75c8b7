// Winograd's transforms of the input and the output. Each is applied down columns, then along rows.
#ifndef CPU_KERNELS_SIMD_WINOGRAD_TRANSFORMS_H_
#define CPU_KERNELS_SIMD_WINOGRAD_TRANSFORMS_H_

#include "simd/vector.h"

namespace cpu {
namespace {

constexpr float kNear = kWinogradNear, kNear2 = kNear * kNear;
constexpr float kFar = kWinogradFar, kFar2 = kFar * kFar;

// The results are for the points 0, near, -near, far, -far and infinity.
ALWAYS_INLINE void SpreadSix(const Vec (&d)[6], Vec (&out)[6]) {
  const Vec near_even = MulAdd(d[2], -kFar2, d[4]), near_odd = MulAdd(d[1], -kFar2, d[3]);
  const Vec far_even = MulAdd(d[2], -kNear2, d[4]), far_odd = MulAdd(d[1], -kNear2, d[3]);
  out[0] = MulAdd(d[0], kNear2 * kFar2, MulAdd(d[2], -(kNear2 + kFar2), d[4]));
  out[1] = MulAdd(near_odd, kNear, near_even);
  out[2] = MulAdd(near_odd, -kNear, near_even);
  out[3] = MulAdd(far_odd, kFar, far_even);
  out[4] = MulAdd(far_odd, -kFar, far_even);
  out[5] = MulAdd(d[1], kNear2 * kFar2, MulAdd(d[3], -(kNear2 + kFar2), d[5]));
}

ALWAYS_INLINE void GatherFour(const Vec (&m)[6], Vec (&out)[4]) {
  const Vec near_even = m[1] + m[2], near_odd = m[1] - m[2];
  const Vec far_even = m[3] + m[4], far_odd = m[3] - m[4];
  out[0] = m[0] + near_even + far_even;
  out[1] = MulAdd(near_odd, kNear, far_odd * kFar);
  out[2] = MulAdd(near_even, kNear2, far_even * kFar2);
  out[3] = MulAdd(near_odd, kNear2 * kNear, MulAdd(far_odd, kFar2 * kFar, m[5]));
}

// There must be at least kLanes channels.
void WinogradInput(const float* const* pixels, Index channels, float* planes, Index plane_stride) {
  for (Index next = 0; next < channels; next += kLanes) {
    const Index channel = next + kLanes <= channels ? next : channels - kLanes;
    Vec columns[6][6], line[6], spread[6];
    for (int x = 0; x < 6; ++x) {
      UNROLL for (int y = 0; y < 6; ++y) line[y] = Load(pixels[y * 6 + x] + channel);
      SpreadSix(line, columns[x]);
    }
    Index offset = channel;
    for (int y = 0; y < 6; ++y) {
      UNROLL for (int x = 0; x < 6; ++x) line[x] = columns[x][y];
      SpreadSix(line, spread);
      UNROLL for (int x = 0; x < 6; ++x, offset += plane_stride) Store(planes + offset, spread[x]);
    }
  }
}

bool WinogradOutputSquare(const WinogradOutput& square) {
  Vec zero_if_finite = {};
  for (Index channel = 0; channel < square.channels; channel += kLanes) {
    const Index left = square.channels - channel;
    Vec columns[6][4], line[6], gathered[4];
    for (int x = 0; x < 6; ++x) {
      const float* top = square.planes + x * square.plane_stride + channel;
      UNROLL for (int y = 0; y < 6; ++y) line[y] = Load(top + y * 6 * square.plane_stride);
      GatherFour(line, columns[x]);
    }
    const Vec bias = Load(square.bias + channel);
    for (Index y = 0; y < square.height; ++y) {
      UNROLL for (int x = 0; x < 6; ++x) line[x] = columns[x][y];
      GatherFour(line, gathered);
      zero_if_finite += ((gathered[0] + gathered[1]) + (gathered[2] + gathered[3])) * 0;
      UNROLL for (int x = 0; x < 4; ++x) {
        if (x >= square.width) break;
        const Index offset = y * square.row_stride + x * square.pixel_stride + channel;
        Vec value = gathered[x] + bias;
        if (square.addend) value += LoadUpTo(square.addend + offset, left);
        StoreUpTo(square.out + offset, Clamped(value, square.clamp), left);
      }
    }
  }
  return Across<Add>(zero_if_finite) == 0;
}

}  // namespace
}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_WINOGRAD_TRANSFORMS_H_
