#include "compute/depthwise.h"

#include <cmath>

#include "compute/parallel.h"

namespace cpu {
namespace {

// The 1x1 convolution is computed this many pixels at a time, into a ring buffer of rows. A task
// takes as many channels as fit in that buffer.
constexpr Index kPixelsAtOnce = 96;
constexpr Index kRingFloats = 48 << 10;
constexpr Index kRowsPerSharedRow = 3;

// The taps of a window that see the image, not its padding.
Product::Range TapsInside(const Axis& axis, Index output) {
  const Index start = output * axis.stride - axis.before;
  const Index end = std::clamp<Index>(CeilDiv(axis.size - start, axis.dilation), 0, axis.extent);
  return {std::min(start < 0 ? CeilDiv(-start, axis.dilation) : 0, end), end};
}

}  // namespace

DepthwiseConvolution::DepthwiseConvolution(const Routines& routines, const Filter& filter)
    : routines_(routines), channels_(filter.depth * filter.count), multiplier_(filter.count) {
  const Index size = filter.extent.Volume() * channels_;
  weights_ = Floats(filter.data, size);
  for (float* tap = weights_.data(); tap != weights_.data() + size; tap += channels_) {
    for (Index channel = 0; channel < channels_; ++channel) {
      if (filter.scale) tap[channel] *= filter.scale[channel];
      is_finite_ &= std::isfinite(tap[channel]);
    }
  }
}

void DepthwiseConvolution::RunRow(const Ring& ring, const Images& images, Index y,
                                  const Epilogue& epilogue, const float** rows,
                                  float* out_image) const {
  const Index top = y * images.y.stride - images.y.before;
  const auto [first, last] = TapsInside(images.y, y);
  for (Index tap = first; tap < last; ++tap) {
    const Index row = (top + tap * images.y.dilation) % ring.height;
    rows[tap - first] = ring.data + row * images.x.size * ring.channels;
  }
  float* out = out_image + y * images.x.outputs * channels_ + ring.first_channel;
  const float* filter = weights_.data() + first * images.x.extent * channels_;
  routines_.depthwise({rows, last - first, ring.channels, filter + ring.first_channel,
                       epilogue.bias + ring.first_channel, out, channels_, ring.channels, images.x,
                       epilogue.activation.clamp()});
  epilogue.activation.Finish(out, images.x.outputs, ring.channels, channels_);
}

void DepthwiseConvolution::Run(const Images& given, const Epilogue& epilogue, float* out) const {
  const bool needs_copy = multiplier_ > 1 || !is_finite_;
  const Scratch copy(needs_copy ? PaddedSize(given, multiplier_) : 0);
  const Images images = needs_copy ? PadInto(given, multiplier_, copy.data()) : given;
  const Axis& y = images.y;
  const Index row_size = images.x.outputs * channels_;
  const double work = row_size * (1 + y.extent * images.x.extent / kProductsPerWork);
  ParallelRanges(images.batch * y.outputs, work, [&](Index begin, Index end) {
    std::vector<const float*> rows(y.extent);
    for (Index row = begin; row < end; ++row) {
      const Index image = row / y.outputs;
      const Ring whole{images.data + image * images.image_size(), y.size, 0, channels_};
      RunRow(whole, images, row % y.outputs, epilogue, rows.data(),
             out + image * y.outputs * row_size);
    }
  });
}

void DepthwiseConvolution::RunAfter(const DirectConvolution& pointwise,
                                    const Epilogue& pointwise_epilogue, const Images& images,
                                    const Epilogue& epilogue, float* out) const {
  const Panels& panels = pointwise.panels();
  const Product product(routines_, panels);
  const Axis& y = images.y;
  const Index width = images.x.size, pixels = images.batch * y.size * width;
  const LeftRows left = LeftRows::OfMatrix(images.data, pixels, images.channels);
  const Index span = (y.extent - 1) * y.dilation + 1;
  const Index rows_at_once = CeilDiv(kPixelsAtOnce, width);
  const Index ring_height = std::min(y.size, span + rows_at_once);

  // A task has some channels of a band of one image. Bands repeat the rows that they share, so
  // small images are divided only by channel.
  const double products = static_cast<double>(pixels) * channels_ * (images.channels + 16);
  const Index threads = ThreadsFor(products / kProductsPerWork);
  const Index most_bands = y.size / (kRowsPerSharedRow * std::max<Index>(span - y.stride, 1));
  const Index bands =
      std::clamp<Index>(most_bands, 1, std::min(CeilDiv(threads, images.batch), y.outputs));
  Index chunks = CeilDiv(ring_height * width * channels_, kRingFloats);
  if (images.batch * bands % threads != 0) chunks = RoundUp(chunks, threads);
  chunks = std::min(chunks, panels.count());

  ParallelFor(images.batch * bands * chunks, [&](Index task) {
    const Index chunk = task % chunks, band = task / chunks % bands, image = task / chunks / bands;
    const Product::Range some_panels{PartStart(panels.count(), chunks, chunk),
                                     PartStart(panels.count(), chunks, chunk + 1)};
    const Index first_channel = panels.first_column(some_panels.begin);
    const Index channels = panels.first_column(some_panels.end) - first_channel;
    const Scratch scratch(ring_height * width * channels);
    const Ring ring{scratch.data(), ring_height, first_channel, channels};
    std::vector<const float*> rows(y.extent);

    const auto top = [&](Index row) { return row * y.stride - y.before; };
    const auto bottom = [&](Index row) { return std::min(top(row) + span, y.size); };
    const Index end = PartStart(y.outputs, bands, band + 1);
    Index made = 0;
    for (Index row = PartStart(y.outputs, bands, band); row < end; ++row) {
      made = std::max(made, top(row));
      while (made < bottom(row)) {
        const Index slot = made % ring_height;
        const Index count = std::min({rows_at_once, bottom(end - 1) - made, ring_height - slot});
        const Index first = (image * y.size + made) * width;
        product.RunPart(left, {first, first + count * width}, some_panels, pointwise_epilogue,
                        scratch.data() + slot * width * channels, channels);
        made += count;
      }
      RunRow(ring, images, row, epilogue, rows.data(),
             out + image * y.outputs * images.x.outputs * channels_);
    }
  });
}

}  // namespace cpu
