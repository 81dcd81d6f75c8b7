// Batches of products of strided tensors, which is what MatMul, BatchMatMul and Einsum compute.
#ifndef CPU_KERNELS_COMPUTE_CONTRACTION_H_
#define CPU_KERNELS_COMPUTE_CONTRACTION_H_

#include "compute/dims.h"

namespace cpu {

// out[batch, rows, columns] is the sum over `depth` of left[batch, rows, depth] times
// right[batch, depth, columns]. Each of those names is any number of axes.
struct Contraction {
  // Some axes, and their strides in the tensors that have them.
  struct Axes {
    void Add(Index size, Index left_stride, Index right_stride, Index out_stride) {
      sizes.push_back(size);
      left.push_back(left_stride);
      right.push_back(right_stride);
      out.push_back(out_stride);
    }
    Dims sizes, left, right, out;
  };

  void Run(const Routines& routines, const float* left, const float* right, float* out) const;

  Axes batch, rows, depth, columns;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_CONTRACTION_H_
