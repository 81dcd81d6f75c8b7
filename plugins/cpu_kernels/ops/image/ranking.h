// Orders scores from the best down, and equal ones by their position.
#ifndef CPU_KERNELS_OPS_IMAGE_RANKING_H_
#define CPU_KERNELS_OPS_IMAGE_RANKING_H_

#include <cstring>

#include "compute/dims.h"

namespace cpu {

// A score and its position in one number, which is larger for the one that ranks first.
using Rank = uint64_t;
constexpr Index kMaxRanked = std::numeric_limits<int32_t>::max();

inline Rank RankOf(int32_t score, Index position) {
  return Rank{static_cast<uint32_t>(score) ^ 0x80000000u} << 32 | ~static_cast<uint32_t>(position);
}

// NaN ranks last, and the two zeros are equal.
inline Rank RankOf(float score, Index position) {
  constexpr int32_t kLowest = std::numeric_limits<int32_t>::min();
  int32_t bits;
  std::memcpy(&bits, &score, sizeof bits);
  return RankOf(score != score ? kLowest : bits < 0 ? kLowest - bits : bits, position);
}

inline Index PositionOf(Rank rank) { return ~static_cast<uint32_t>(rank); }

// Calls `visit(i)` for each score above `floor`, which it may raise. Most are below, so this first
// looks at many together.
template <typename T, typename Visit>
void ForEachAbove(const T* scores, Index begin, Index end, const T& floor, const Visit& visit) {
  constexpr Index kTogether = 16;
  while (begin < end) {
    if (begin + kTogether <= end) {
      int32_t above = 0;
      for (Index i = 0; i < kTogether; ++i) above |= -(scores[begin + i] > floor);
      if (!above) {
        begin += kTogether;
        continue;
      }
    }
    for (const Index stop = std::min(begin + kTogether, end); begin < stop; ++begin) {
      if (scores[begin] > floor) visit(begin);
    }
  }
}

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_IMAGE_RANKING_H_
