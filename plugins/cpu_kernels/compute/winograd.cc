#include "compute/winograd.h"

#include <atomic>

#include "compute/parallel.h"

namespace cpu {
namespace {

constexpr Index kMinPixels = 100;
// A dilation splits the image into smaller ones, each of which takes at least one whole square.
constexpr Index kMinDilatedPixels = 6;
// Where the image's size is unknown, a filter with more channels suggests that it is small.
constexpr Index kMaxUnsizedFilter = 256 * 256;

// How many squares are multiplied at once. More reuse the filter better, but leave the cache.
constexpr Index kMinSquares = 30, kMaxSquares = 48;
constexpr Index kBlockInputFloats = 100 << 10;
constexpr Index kMaxPanelWidth = kMaxPanelVectors * kMaxLanes;

// Evaluates three taps at the six points, for `count` filters side by side.
void SpreadTaps(const float* taps, Index tap_stride, float* __restrict out, Index out_stride,
                Index count) {
  constexpr float kNear = kWinogradNear, kNear2 = kNear * kNear;
  constexpr float kFar = kWinogradFar, kFar2 = kFar * kFar;
  constexpr float kAtZero = 1 / (kNear2 * kFar2);
  constexpr float kAtNear = 1 / (2 * kNear2 * (kNear2 - kFar2));
  constexpr float kAtFar = 1 / (2 * kFar2 * (kFar2 - kNear2));
  constexpr float kWeights[kWinogradInputs][3] = {{kAtZero, 0, 0},
                                                  {kAtNear, kAtNear * kNear, kAtNear * kNear2},
                                                  {kAtNear, -kAtNear * kNear, kAtNear * kNear2},
                                                  {kAtFar, kAtFar * kFar, kAtFar * kFar2},
                                                  {kAtFar, -kAtFar * kFar, kAtFar * kFar2},
                                                  {0, 0, 1}};
  for (int point = 0; point < kWinogradInputs; ++point) {
    const auto [a, b, c] = kWeights[point];
    for (Index i = 0; i < count; ++i) {
      out[point * out_stride + i] =
          a * taps[i] + b * taps[tap_stride + i] + c * taps[2 * tap_stride + i];
    }
  }
}

// Planes that lie a power of two apart would compete for the same sets of the cache.
Index PlaneStride(Index floats) { return RoundUp(floats, 2 * kMaxLanes) + kMaxLanes; }

// A square's pixels lie a dilation apart, so that many squares interleave along an axis.
Index SquaresAlong(const Axis& axis) {
  const Index span = kWinogradOutputs * axis.dilation;
  return axis.outputs / span * axis.dilation + std::min(axis.outputs % span, axis.dilation);
}

Index SquareStart(const Axis& axis, Index square) {
  if (axis.dilation == 1) return square * kWinogradOutputs;
  return square / axis.dilation * kWinogradOutputs * axis.dilation + square % axis.dilation;
}

Index OutputsFrom(const Axis& axis, Index start) {
  if (start + kWinogradOutputs * axis.dilation <= axis.outputs) return kWinogradOutputs;
  return CeilDiv(axis.outputs - start, axis.dilation);
}

}  // namespace

bool WinogradConvolution::Wins(const Filter& filter, Spatial strides, Spatial dilations,
                               Index pixels) {
  if (filter.extent.y != 3 || filter.extent.x != 3 || strides.y * strides.x != 1) return false;
  const Index parts = dilations.y * dilations.x;
  if (parts > 1 && pixels < kMinDilatedPixels * parts) return false;
  // With few input channels the transforms cost more than they save. With small images, so does
  // reading a filter that has grown fourfold.
  if (filter.depth < kMaxLanes) return false;
  return pixels > 0 ? pixels >= kMinPixels : filter.depth * filter.count <= kMaxUnsizedFilter;
}

WinogradConvolution::WinogradConvolution(const Routines& routines, const Filter& filter)
    : routines_(routines),
      channels_(filter.depth),
      depth_(filter.extent.z * channels_),
      panels_(routines, kWinogradPlanes * depth_, filter.count),
      packed_(panels_.packed_size()),
      zeros_(filter.depth) {
  std::fill_n(zeros_.data(), channels_, 0.0f);
  panels_.UsePacked(packed_.data());
  ParallelFor(panels_.count(), [&](Index panel) {
    const Index first = panels_.first_column(panel), width = panels_.stride(panel);
    float taps[3][3][kMaxPanelWidth] = {}, columns[kWinogradInputs][3][kMaxPanelWidth];
    for (Index channel = 0; channel < depth_; ++channel) {
      for (int tap = 0; tap < 9; ++tap) {
        const Index row = (channel / channels_ * 9 + tap) * channels_ + channel % channels_;
        const UnalignedFloat* from = filter.data + row * filter.count + first;
        for (Index i = 0; i < panels_.columns(panel); ++i) {
          taps[tap / 3][tap % 3][i] = from[i] * filter.scale[first + i];
        }
      }
      for (int x = 0; x < 3; ++x) {
        SpreadTaps(taps[0][x], 3 * kMaxPanelWidth, columns[0][x], 3 * kMaxPanelWidth, width);
      }
      for (int y = 0; y < kWinogradInputs; ++y) {
        float* to = packed_.data() + panels_.offset(panel, y * kWinogradInputs * depth_ + channel);
        SpreadTaps(&columns[y][0][0], kMaxPanelWidth, to, depth_ * width, width);
      }
    }
  });
}

// One call of the convolution. The output is cut into squares, numbered across the batch, and taken
// in blocks.
class WinogradConvolution::Job {
 public:
  Job(const WinogradConvolution& convolution, const Images& images, const Epilogue& epilogue,
      float* out)
      : self_(convolution),
        images_(images),
        epilogue_(epilogue),
        out_(out),
        across_(SquaresAlong(images.x)),
        down_(SquaresAlong(images.y)) {}

  bool Run() {
    const Index squares = images_.batch * images_.z.outputs * down_ * across_;
    const Index panels = self_.panels_.count();
    const Index threads =
        ThreadsFor(static_cast<double>(squares) * self_.packed_.size() / kProductsPerWork);
    const Index most =
        std::clamp<Index>(kBlockInputFloats / self_.panels_.depth(), kMinSquares, kMaxSquares);
    Index blocks = CeilDiv(squares, most);
    // With enough squares, each thread takes blocks of its own. Otherwise they share each block.
    const bool apart = 3 * squares >= 2 * most * threads;
    if (apart) blocks = RoundUp(blocks, threads);
    const auto run_block = [&](Index block) {
      const Index first = PartStart(squares, blocks, block);
      const Index count = PartStart(squares, blocks, block + 1) - first;
      const Index stride = PlaneStride(count * self_.depth_);
      const Scratch planes(kWinogradPlanes * stride);
      ParallelRanges(count, self_.panels_.depth(), [&](Index begin, Index end) {
        for (Index i = begin; i < end; ++i) {
          TransformInput(first + i, planes.data() + i * self_.depth_, stride);
        }
      });
      ParallelFor(panels, [&](Index panel) { Finish(first, count, planes.data(), stride, panel); });
    };
    if (apart) {
      ParallelFor(blocks, run_block);
    } else {
      for (Index block = 0; block < blocks; ++block) run_block(block);
    }
    return is_finite_;
  }

 private:
  // Slices are numbered across the batch.
  struct Corner {
    Index slice, y, x;
  };

  Corner CornerOf(Index square) const {
    const Index line = square / across_;
    return {line / down_, SquareStart(images_.y, line % down_),
            SquareStart(images_.x, square % across_)};
  }

  void TransformInput(Index square, float* planes, Index plane_stride) const {
    const Corner corner = CornerOf(square);
    const auto place = [](const Axis& axis, Index output, Index tap) {
      const Index at = output * axis.stride + tap * axis.dilation - axis.before;
      return at < axis.size ? at : -1;
    };
    const float* image = images_.data + corner.slice / images_.z.outputs * images_.image_size();
    // Offsets along each axis, which are negative in the padding.
    Index rows[kWinogradInputs], columns[kWinogradInputs];
    for (int i = 0; i < kWinogradInputs; ++i) {
      rows[i] = place(images_.y, corner.y, i) * images_.row_size();
      columns[i] = place(images_.x, corner.x, i) * images_.channels;
    }
    const float* const zeros = self_.zeros_.data();
    for (Index tap = 0; tap < images_.z.extent; ++tap) {
      const Index z = place(images_.z, corner.slice % images_.z.outputs, tap);
      const Index slice = z * images_.slice_size();
      const float* pixels[kWinogradInputs][kWinogradInputs];
      for (int i = 0; i < kWinogradInputs; ++i) {
#pragma GCC unroll 6
        for (int j = 0; j < kWinogradInputs; ++j) {
          const bool is_padding = (z | rows[i] | columns[j]) < 0;
          pixels[i][j] = is_padding ? zeros : image + slice + rows[i] + columns[j];
        }
      }
      self_.routines_.winograd_input(&pixels[0][0], self_.channels_, planes + tap * self_.channels_,
                                     plane_stride);
    }
  }

  // Computes one panel's channels of a block's output.
  void Finish(Index first, Index count, const float* planes, Index plane_stride, Index panel) {
    const Panels& panels = self_.panels_;
    const Index depth = self_.depth_, width = panels.stride(panel);
    const Index product_stride = PlaneStride(count * width);
    const Scratch products(kWinogradPlanes * product_stride);
    const float* rows[kMaxSquares];
    for (Index i = 0; i < count; ++i) rows[i] = planes + i * depth;
    Tile tile{};
    tile.rows = rows;
    tile.panel_stride = tile.out_stride = tile.columns = width;
    for (Index plane = 0; plane < kWinogradPlanes; ++plane) {
      const Segment segment{plane * plane_stride, depth};
      tile.segments = &segment;
      tile.segments_end = &segment + 1;
      tile.panel = panels.at(panel, plane * depth);
      tile.out = products.data() + plane * product_stride;
      MultiplyPanel(self_.routines_, tile, panels.vectors(panel), count,
                    panels.at(panel, (plane + 1) * depth));
    }
    for (Index i = 0; i < count; ++i) {
      TransformOutput(first + i, products.data() + i * width, product_stride, panel);
    }
  }

  void TransformOutput(Index square, const float* products, Index plane_stride, Index panel) {
    const Corner corner = CornerOf(square);
    const Index channels = self_.panels_.columns(), column = self_.panels_.first_column(panel);
    const Axis &down = images_.y, &across = images_.x;
    const Index offset =
        ((corner.slice * down.outputs + corner.y) * across.outputs + corner.x) * channels + column;
    const WinogradOutput output{products,
                                plane_stride,
                                epilogue_.bias + column,
                                epilogue_.addend ? epilogue_.addend + offset : nullptr,
                                out_ + offset,
                                down.dilation * across.outputs * channels,
                                across.dilation * channels,
                                OutputsFrom(down, corner.y),
                                OutputsFrom(across, corner.x),
                                self_.panels_.columns(panel),
                                epilogue_.activation.clamp()};
    if (!self_.routines_.winograd_output(output)) is_finite_ = false;
    for (Index y = 0; y < output.height; ++y) {
      epilogue_.activation.Finish(output.out + y * output.row_stride, output.width, output.channels,
                                  output.pixel_stride);
    }
  }

  const WinogradConvolution& self_;
  const Images& images_;
  const Epilogue& epilogue_;
  float* const out_;
  const Index across_, down_;
  std::atomic<bool> is_finite_{true};
};

bool WinogradConvolution::Run(const Images& images, const Epilogue& epilogue, float* out) const {
  return Job(*this, images, epilogue, out).Run();
}

}  // namespace cpu
