// The constant right matrix of a product, in the form that its tile reads.
#ifndef CPU_KERNELS_COMPUTE_WEIGHTS_H_
#define CPU_KERNELS_COMPUTE_WEIGHTS_H_

#include <memory>

#include "compute/product.h"

namespace cpu {

class PackedWeights {
 public:
  virtual ~PackedWeights() = default;
  // `x` and `out` are dense matrices.
  virtual void Multiply(const float* x, Index rows, const Epilogue& epilogue, float* out) const = 0;
  // For a caller that divides the work itself. Null if the weights are quantized.
  virtual const Product* product() const { return nullptr; }
};

// `scale` multiplies each column. Calls that give the same `id`, unless it is 0, promise the same
// data, and so can share one result.
std::shared_ptr<const PackedWeights> PackWeights(const Routines& routines, const MatrixView& matrix,
                                                 const float* scale, bool quantizes, Index id);

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_WEIGHTS_H_
