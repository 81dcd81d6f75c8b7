// Elementwise functions of two operands, for what the float32 routines do not cover.
#ifndef CPU_KERNELS_OPS_BINARY_H_
#define CPU_KERNELS_OPS_BINARY_H_

#include "compute/broadcast.h"
#include "ops/kernel.h"

namespace cpu {

// Sets the output to `function(x, y)`, with broadcasting.
template <typename In, typename Out, typename Function>
void Combine(const Context& context, const Tensor& x, const Tensor& y, Function function) {
  const auto apply = [function](const In& a, const In& b) {
    return static_cast<Out>(function(ValueOf(a), ValueOf(b)));
  };
  const In *xs = x.data<In>(), *ys = y.data<In>();
  if (x.rank() == 0 && y.rank() == 0) {
    *context.Output(x.shape()).data<Out>() = apply(*xs, *ys);
    return;
  }
  const Tensor result = context.Output(Broadcast(x.shape(), y.shape()));
  Out* const results = result.data<Out>();
  BroadcastWalk(result.shape(), {&x.shape(), &y.shape()}).InParallel([&](const Span& span) {
    WithSteps(span.advances[0], span.advances[1], [&](auto x_step, auto y_step) {
      const In *a = xs + span.offsets[0], *b = ys + span.offsets[1];
      Out* out = results + span.start;
      for (Index i = 0, n = span.length; i < n; ++i) out[i] = apply(a[i * x_step], b[i * y_step]);
    });
  });
}

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_BINARY_H_
