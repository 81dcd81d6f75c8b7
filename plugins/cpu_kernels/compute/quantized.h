// Products in 8-bit integers, with a step for each column of the weights and each row of the input.
#ifndef CPU_KERNELS_COMPUTE_QUANTIZED_H_
#define CPU_KERNELS_COMPUTE_QUANTIZED_H_

#include "compute/weights.h"

namespace cpu {

class QuantizedWeights : public PackedWeights {
 public:
  QuantizedWeights(const Routines& routines, const MatrixView& matrix, const float* scale);

  void Multiply(const float* x, Index rows, const Epilogue& epilogue, float* out) const override;

 private:
  uint32_t* PanelAt(Index panel) const;
  void PackPanel(const MatrixView& matrix, const float* scale, Index panel);
  void MultiplyBlock(const QuantizedRow* rows, Index count, Interval panels) const;

  const Routines& routines_;
  Index depth_, columns_, blocks_, width_, panels_;
  Floats packed_, scale_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_QUANTIZED_H_
