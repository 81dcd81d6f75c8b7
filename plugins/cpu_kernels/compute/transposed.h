// Transposed convolution. The outputs fall into phases, by their position modulo the stride. Each
// phase is an ordinary convolution with some of the taps, so no inserted zero is multiplied.
#ifndef CPU_KERNELS_COMPUTE_TRANSPOSED_H_
#define CPU_KERNELS_COMPUTE_TRANSPOSED_H_

#include <array>

#include "compute/direct.h"

namespace cpu {

class TransposedConvolution {
 public:
  // The filter is that of the convolution which this one reverses: its `depth` is the number of
  // output channels in a group. Its scale and `bias` go by output channel, and may be null.
  TransposedConvolution(const Routines& routines, const Filter& filter, const float* bias,
                        Index groups, Spatial strides, Spatial dilations);

  // `forward` is that convolution's window over the output. Its `data` is the input.
  void Run(const Images& forward, const Activation& activation, float* out) const;

 private:
  // Neighbouring phases along one axis that read the same inputs. Counted from the start of the
  // padding, output `step * stride + first + i` is the sum over j of input `step - lags[j]` times
  // tap `taps[j] + i`.
  struct Phases {
    Index first, count;
    std::vector<Index> taps, lags;
  };
  // One product, whose columns go by phase and then by channel.
  struct Part {
    std::array<Phases, 3> phases;
    Index group;
    DirectConvolution weights;
    Floats bias;
  };
  class Job;

  static std::vector<Phases> PhasesOf(Index extent, Index stride, Index dilation, bool merges);
  void AddPart(const Filter& filter, const std::array<Phases, 3>& phases, Index group);

  const Routines& routines_;
  Index input_depth_, output_depth_, groups_;
  Floats bias_;
  std::vector<Part> parts_;
  // Whether some phase has no tap, as when the stride is longer than the filter.
  bool has_gaps_ = false;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_TRANSPOSED_H_
