// A walk over a shape and, in step with it, over operands that broadcast to it.
#ifndef CPU_KERNELS_COMPUTE_BROADCAST_H_
#define CPU_KERNELS_COMPUTE_BROADCAST_H_

#include <type_traits>

#include "compute/parallel.h"

namespace cpu {

// Consecutive elements of the full shape. Along them, each operand advances by one or stays put.
struct Span {
  static constexpr int kMaxOperands = 3;

  Index start, length;
  Index offsets[kMaxOperands];
  bool advances[kMaxOperands];
};

class BroadcastWalk {
 public:
  BroadcastWalk(const Dims& shape, std::initializer_list<const Dims*> operands);

  // Calls `visit(span)` in order, on this thread.
  template <typename Visit>
  void Serially(const Visit& visit) const {
    Cover(0, size_, visit);
  }

  template <typename Visit>
  void InParallel(const Visit& visit) const {
    ParallelRanges(size_, 1, [&](Index begin, Index end) { Cover(begin, end, visit); });
  }

 private:
  template <typename Visit>
  void Cover(Index begin, Index end, const Visit& visit) const {
    while (begin < end) {
      const Span span = SpanAt(begin, end);
      visit(span);
      begin += span.length;
    }
  }

  Span SpanAt(Index start, Index end) const;

  Index size_;
  int operands_;
  Dims shape_, strides_[Span::kMaxOperands];
};

// Calls `visit` with two steps of 0 or 1 as constants, so that a loop which uses them vectorizes.
template <typename Visit>
void WithSteps(bool first, bool second, const Visit& visit) {
  constexpr std::integral_constant<Index, 0> zero;
  constexpr std::integral_constant<Index, 1> one;
  if (first) return second ? visit(one, one) : visit(one, zero);
  return second ? visit(zero, one) : visit(zero, zero);
}

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_BROADCAST_H_
