// The gates of recurrent cells, for one row.
#ifndef CPU_KERNELS_SIMD_CELLS_H_
#define CPU_KERNELS_SIMD_CELLS_H_

#include "simd/steps.h"

namespace cpu {
namespace {

// Several short loops overlap their iterations better than one long one.
__attribute__((flatten)) void LstmCell(const float* const* gates, float forget_bias, const float* c,
                                       float* new_c, float* new_h, Index units) {
  const float *input = gates[0], *forget = gates[1], *candidate = gates[2], *output = gates[3];
  Map(new_h, units, [=](auto load) { return Tanh(load(candidate)); });
  Map(new_c, units, [=](auto load) {
    return Sigmoid(load(forget) + forget_bias) * load(c) + Sigmoid(load(input)) * load(new_h);
  });
  Map(new_h, units, [=](auto load) { return Tanh(load(new_c)); });
  Map(new_h, units, [=](auto load) { return Sigmoid(load(output)) * load(new_h); });
}

__attribute__((flatten)) void GruCell(const float* of_input, const float* of_state, const float* h,
                                      float* new_h, Index units) {
  Map(new_h, units, [=](auto load) {
    const Vec reset = Sigmoid(load(of_input + units) + load(of_state + units));
    return load(of_input + 2 * units) + reset * load(of_state + 2 * units);
  });
  Map(new_h, units, [=](auto load) { return Tanh(load(new_h)); });
  Map(new_h, units, [=](auto load) {
    const Vec update = Sigmoid(load(of_input) + load(of_state));
    return update * load(h) + (1 - update) * load(new_h);
  });
}

}  // namespace
}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_CELLS_H_
