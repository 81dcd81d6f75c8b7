#include "compute/depthwise.h"

#include <cmath>

#include "compute/parallel.h"

namespace cpu {
namespace {

// The taps of a window that see the image, not its padding.
Product::Range TapsInside(const Axis& axis, Index output) {
  const Index start = output * axis.stride - axis.before;
  const Index end = std::clamp<Index>(CeilDiv(axis.size - start, axis.dilation), 0, axis.extent);
  return {std::min(start < 0 ? CeilDiv(-start, axis.dilation) : 0, end), end};
}

}  // namespace

DepthwiseConvolution::DepthwiseConvolution(const Routines& routines, const Filter& filter)
    : routines_(routines), multiplier_(filter.count) {
  const Index taps = filter.height * filter.width, channels = filter.depth * filter.count;
  weights_ = Floats(filter.data, taps * channels);
  for (float* tap = weights_.data(); tap != weights_.data() + taps * channels; tap += channels) {
    for (Index channel = 0; channel < channels; ++channel) {
      if (filter.scale) tap[channel] *= filter.scale[channel];
      is_finite_ &= std::isfinite(tap[channel]);
    }
  }
}

void DepthwiseConvolution::Run(const Images& given, const Epilogue& epilogue, float* out) const {
  const bool needs_copy = multiplier_ > 1 || !is_finite_;
  const Scratch copy(needs_copy ? PaddedSize(given, multiplier_) : 0);
  const Images images = needs_copy ? PadInto(given, multiplier_, copy.data()) : given;
  const Axis& y = images.y;
  const Index channels = images.channels, row_size = images.x.outputs * channels;
  const double work = row_size * (1 + y.extent * images.x.extent / kProductsPerWork);
  ParallelRanges(images.batch * y.outputs, work, [&](Index begin, Index end) {
    std::vector<const float*> rows(y.extent);
    for (Index row = begin; row < end; ++row) {
      const float* image = images.data + row / y.outputs * images.image_size();
      const Index top = row % y.outputs * y.stride - y.before;
      const auto [first, last] = TapsInside(y, row % y.outputs);
      for (Index tap = first; tap < last; ++tap) {
        rows[tap - first] = image + (top + tap * y.dilation) * images.row_size();
      }
      routines_.depthwise({rows.data(), last - first, channels,
                           weights_.data() + first * images.x.extent * channels, epilogue.bias,
                           out + row * row_size, channels, channels, images.x,
                           epilogue.activation.clamp()});
      epilogue.activation.Finish(out + row * row_size, 1, row_size, row_size);
    }
  });
}

}  // namespace cpu
