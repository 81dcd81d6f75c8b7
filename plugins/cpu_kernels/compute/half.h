// The 16-bit floats. They only convert to and from float, rounding to the nearest even.
#ifndef CPU_KERNELS_COMPUTE_HALF_H_
#define CPU_KERNELS_COMPUTE_HALF_H_

#include <cstdint>
#include <cstring>

namespace cpu {

template <typename To, typename From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

// The conversions compute every case and then choose, so that loops over them vectorize.
class Float16 {
 public:
  static constexpr float kMax = 65504;

  Float16() = default;

  explicit Float16(float value) {
    const uint32_t sign = BitCast<uint32_t>(value) >> 16 & 0x8000;
    const int32_t magnitude = BitCast<uint32_t>(value) & 0x7fffffff;
    const uint32_t tie_to_even = magnitude >> kExtraBits & 1;
    const uint32_t normal = (magnitude - kExtraBias + 0xfff + tie_to_even) >> kExtraBits;
    // Floats just above 0.5 are spaced as float16's subnormals are, so the addition rounds to one.
    const uint32_t subnormal =
        BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5f) - BitCast<uint32_t>(0.5f);
    uint32_t result = magnitude < BitCast<int32_t>(0x1p-14f) ? subnormal : normal;
    result = magnitude >= BitCast<int32_t>(0x1p16f) ? kInfinityBits : result;
    result = magnitude > 0x7f800000 ? kNanBits : result;
    bits_ = static_cast<uint16_t>(sign | result);
  }

  explicit operator float() const {
    const int32_t magnitude = bits_ & 0x7fff;
    const uint32_t bias = magnitude >= kInfinityBits ? 2 * kExtraBias : kExtraBias;
    const uint32_t normal = (magnitude << kExtraBits) + bias;
    const uint32_t subnormal = BitCast<uint32_t>(magnitude * 0x1p-24f);
    return BitCast<float>((bits_ & 0x8000u) << 16 | (magnitude < 0x400 ? subnormal : normal));
  }

 private:
  // How float's mantissa and exponent differ from float16's.
  static constexpr int kExtraBits = 13;
  static constexpr uint32_t kExtraBias = (127 - 15) << 23;
  static constexpr int32_t kInfinityBits = 0x7c00, kNanBits = 0x7e00;

  uint16_t bits_;
};

// The upper half of a float.
class BFloat16 {
 public:
  static constexpr float kMax = 0x1.fep127f;

  BFloat16() = default;

  explicit BFloat16(float value) {
    const uint32_t bits = BitCast<uint32_t>(value);
    const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1), quiet_nan = bits | 0x400000;
    bits_ = static_cast<uint16_t>((value == value ? rounded : quiet_nan) >> 16);
  }

  explicit operator float() const { return BitCast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_HALF_H_
