// What reductions of every type share.
#ifndef CPU_KERNELS_OPS_REDUCED_AXES_H_
#define CPU_KERNELS_OPS_REDUCED_AXES_H_

#include <numeric>

#include "compute/broadcast.h"
#include "ops/kernel.h"

namespace cpu {

struct ReducedAxes {
  ReducedAxes(const Dims& input, const Dims& axes, bool keeps_dims)
      : is_reduced(Dims::Filled(input.size(), false)), kept(input) {
    for (Index given : axes) {
      const int axis = PositiveAxis(given, input.size());
      Require(!is_reduced[axis], "the axes ", axes, " name one dimension twice");
      is_reduced[axis] = true;
      kept[axis] = 1;
      count *= input[axis];
    }
    for (int axis = 0; axis < input.size(); ++axis) {
      if (keeps_dims || !is_reduced[axis]) output.push_back(kept[axis]);
    }
  }

  Dims is_reduced;
  Dims kept;  // The input's shape, with 1 for each reduced axis.
  Dims output;
  Index count = 1;  // How many elements go into each result.
};

// Reduces `x` along the axes in input 1. For integers and bools, whose sums do not round.
template <typename T, typename Function>
void Fold(const Context& context, const Tensor& x, bool keeps_dims, T initial, Function function) {
  const ReducedAxes axes(x.shape(), context.Input(1).Ints(), keeps_dims);
  const Tensor result = context.Output(axes.output);
  const T* const xs = x.data<T>();
  T* const results = result.data<T>();
  std::fill_n(results, result.size(), initial);
  BroadcastWalk(x.shape(), {&axes.kept}).Serially([&](const Span& span) {
    const T* in = xs + span.start;
    T* out = results + span.offsets[0];
    if (span.advances[0]) {
      std::transform(out, out + span.length, in, out, function);
    } else {
      *out = std::accumulate(in, in + span.length, *out, function);
    }
  });
}

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_REDUCED_AXES_H_
