// Resizing and cropping images. Rows are resized across, and then blended down.
#include <cmath>
#include <cstring>
#include <utility>

#include "compute/parallel.h"
#include "ops/image/blends.h"
#include "ops/image/image.h"

namespace cpu {
namespace {

// Calls `visit` with a count that is a constant if it is a common small one.
template <typename Visit>
void WithCount(Index count, const Visit& visit) {
  if (count == 1) return visit(std::integral_constant<Index, 1>());
  if (count == 3) return visit(std::integral_constant<Index, 3>());
  visit(count);
}

// Resizes images of float32 or uint8 on one thread.
class Resizer {
 public:
  // A linear blend rounds as TensorFlow's does, since a cast to integers often follows.
  Resizer(const Tensor& images, const Blend& down, const Blend& across, bool is_linear)
      : images_(images),
        down_(down),
        across_(across),
        is_linear_(is_linear),
        channels_(images.shape()[3]),
        width_(across.indices.size() / across.terms),
        held_(std::min(down.terms, kMaxHeldRows), -1),
        rows_(held_.size() * width_ * channels_) {}

  void MakeRow(Index image, Index y, float* __restrict out) {
    const Index size = width_ * channels_, first = y * down_.terms;
    const auto row = [&](Index term) {
      return ResizedRow(image * down_.inputs + down_.indices[first + term]);
    };
    if (is_linear_) {
      const float *top = row(0), *bottom = row(1), weight = down_.weights[first + 1];
      for (Index i = 0; i < size; ++i) out[i] = top[i] + (bottom[i] - top[i]) * weight;
      return;
    }
    std::fill_n(out, size, 0.0f);
    for (Index term = 0; term < down_.terms; ++term) {
      const float *from = row(term), weight = down_.weights[first + term];
      for (Index i = 0; i < size; ++i) out[i] += from[i] * weight;
    }
  }

 private:
  static constexpr Index kMaxHeldRows = 64;

  // Neighbouring outputs share rows, so the last few are kept.
  const float* ResizedRow(Index row) {
    const Index slot = row % held_.size(), start = row * across_.inputs * channels_;
    float* resized = rows_.data() + slot * width_ * channels_;
    if (held_[slot] == row) return resized;
    held_[slot] = row;
    WithCount(channels_, [&](auto channels) {
      if (images_.dtype() == TF_FLOAT) return Across(images_.floats() + start, channels, resized);
      Across(images_.data<uint8_t>() + start, channels, resized);
    });
    return resized;
  }

  template <typename T, typename Count>
  void Across(const T* __restrict row, Count count, float* __restrict out) const {
    const Index channels = count;
    const Index* index = across_.indices.data();
    const float* weight = across_.weights.data();
    if (is_linear_) {
      for (Index x = 0; x < width_; ++x, out += channels) {
        const T *left = row + index[2 * x] * channels, *right = row + index[2 * x + 1] * channels;
        const float share = weight[2 * x + 1];
#pragma GCC unroll 3
        for (Index c = 0; c < channels; ++c) out[c] = left[c] + (right[c] - left[c]) * share;
      }
      return;
    }
    std::fill_n(out, width_ * channels, 0.0f);
    for (Index x = 0; x < width_; ++x, out += channels) {
      for (Index term = x * across_.terms; term < (x + 1) * across_.terms; ++term) {
        const T* pixel = row + index[term] * channels;
        const float share = weight[term];
#pragma GCC unroll 3
        for (Index c = 0; c < channels; ++c) out[c] += pixel[c] * share;
      }
    }
  }

  const Tensor& images_;
  const Blend &down_, &across_;
  const bool is_linear_;
  const Index channels_, width_;
  std::vector<Index> held_;
  const Scratch rows_;
};

Dims ResizedShape(const Tensor& images, const Tensor& size) {
  const Dims& shape = images.shape();
  Require(images.rank() == 4 && shape[1] > 0 && shape[2] > 0,
          "images must have rank 4, a height and a width, not shape ", shape);
  Require(size.shape() == Dims{2}, "the size must have shape [2], not ", size.shape());
  Require(size.IntAt(0) > 0 && size.IntAt(1) > 0, "the size must be positive, not ", size.Ints());
  return {shape[0], size.IntAt(0), size.IntAt(1), shape[3]};
}

void ResizeAll(const Tensor& images, const Blend& down, const Blend& across, bool is_linear,
               const Tensor& out) {
  const Index height = out.shape()[1], row_size = out.shape()[2] * out.shape()[3];
  ParallelRanges(out.shape()[0] * height, row_size * down.terms, [&](Index begin, Index end) {
    Resizer resizer(images, down, across, is_linear);
    for (Index row = begin; row < end; ++row) {
      resizer.MakeRow(row / height, row % height, out.floats() + row * row_size);
    }
  });
}

void PickPixels(const Tensor& images, const Blend& down, const Blend& across, const Tensor& out) {
  const Index height = out.shape()[1], pixel = out.shape()[3] * out.element_size();
  const Index row_size = out.shape()[2] * pixel;
  ParallelRanges(out.shape()[0] * height, row_size / 4.0, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const Index y = row % height;
      char* to = out.bytes() + row * row_size;
      if (row > begin && y > 0 && down.indices[y] == down.indices[y - 1]) {
        std::memcpy(to, to - row_size, row_size);
        continue;
      }
      const char* from =
          images.bytes() + (row / height * down.inputs + down.indices[y]) * across.inputs * pixel;
      const auto pick = [&](auto size) {
        for (Index x : across.indices)
          std::memcpy(std::exchange(to, to + size), from + x * size, size);
      };
      if (pixel % 4 != 0) {
        WithCount(pixel, pick);
      } else {
        WithCount(pixel / 4, [&](auto words) { pick(4 * words); });
      }
    }
  });
}

class Resize : public Kernel {
 public:
  explicit Resize(const Node& node)
      : blend_(node.op() == "ResizeBilinear"  ? LinearBlend
               : node.op() == "ResizeBicubic" ? CubicBlend
               : node.op() == "ResizeArea"    ? AreaBlend
                                              : NearestBlend),
        aligns_corners_(node.Bool("align_corners")),
        has_half_pixel_centers_(node.Has("half_pixel_centers") && node.Bool("half_pixel_centers")) {
    DeclineUnless(!(aligns_corners_ && has_half_pixel_centers_), "one way to place the pixels");
  }

  void Compute(const Context& context) const override {
    const Tensor images = context.Input(0);
    const Dims shape = ResizedShape(images, context.Input(1));
    if (blend_ == LinearBlend && shape == images.shape() && images.dtype() == TF_FLOAT) {
      return context.Forward(images, shape);
    }
    const Tensor out = context.Output(shape);
    if (out.size() == 0) return;
    const auto along = [&](int axis) {
      return blend_({images.shape()[axis], shape[axis], aligns_corners_, has_half_pixel_centers_});
    };
    if (blend_ == NearestBlend) return PickPixels(images, along(1), along(2), out);
    ResizeAll(images, along(1), along(2), blend_ == LinearBlend, out);
  }

 private:
  Blend (*blend_)(const Sampling&);
  bool aligns_corners_, has_half_pixel_centers_;
};

class ScaleAndTranslate : public Kernel {
 public:
  explicit ScaleAndTranslate(const Node& node)
      : filter_(ResamplingFilter::Named(node.String("kernel_type"))),
        antialias_(node.Bool("antialias")) {}

  void Compute(const Context& context) const override {
    const Tensor images = context.Input(0), scale = context.Input(2), shift = context.Input(3);
    Require(scale.shape() == Dims{2} && shift.shape() == Dims{2},
            "scale and translation must have shape [2]");
    Require(scale.floats()[0] > 0 && scale.floats()[1] > 0, "scale must be positive");
    const Tensor out = context.Output(ResizedShape(images, context.Input(1)));
    if (out.size() == 0) return;
    const auto along = [&](int axis) {
      return filter_.BlendFor(images.shape()[axis], out.shape()[axis], scale.floats()[axis - 1],
                              shift.floats()[axis - 1], antialias_);
    };
    ResizeAll(images, along(1), along(2), false, out);
  }

 private:
  const ResamplingFilter& filter_;
  bool antialias_;
};

class CropAndResize : public Kernel {
 public:
  explicit CropAndResize(const Node& node)
      : is_linear_(node.String("method") == "bilinear"),
        outside_(node.Float("extrapolation_value")) {}

  void Compute(const Context& context) const override {
    const Tensor images = context.Input(0), boxes = context.Input(1), sources = context.Input(2);
    Dims shape = ResizedShape(images, context.Input(3));
    const Index count = shape[0] = sources.size();
    Require((count == 0 && boxes.size() == 0) ||
                (boxes.shape() == Dims{count, 4} && sources.rank() == 1),
            "boxes of shape ", boxes.shape(), " do not go with box_ind of shape ", sources.shape());
    for (Index i = 0; i < 4 * count; ++i) {
      Require(0 <= sources.IntAt(i / 4) && sources.IntAt(i / 4) < images.shape()[0],
              "box_ind has values outside [0, ", images.shape()[0], ")");
      Require(std::isfinite(boxes.floats()[i]), "the boxes hold a value that is not finite");
    }
    const Tensor out = context.Output(shape);
    if (out.size() == 0) return;
    const Index channels = shape[3], row_size = shape[2] * channels;
    ParallelRanges(count, 3 * shape[1] * row_size, [&](Index begin, Index end) {
      for (Index box = begin; box < end; ++box) {
        const float* corners = boxes.floats() + 4 * box;
        const Crop down = CropOf(corners[0], corners[2], images.shape()[1], shape[1]);
        const Crop across = CropOf(corners[1], corners[3], images.shape()[2], shape[2]);
        Resizer resizer(images, down.blend, across.blend, is_linear_);
        for (Index y = 0; y < shape[1]; ++y) {
          float* row = out.floats() + (box * shape[1] + y) * row_size;
          resizer.MakeRow(sources.IntAt(box), y, row);
          for (Index x = 0; x < shape[2]; ++x) {
            if (!down.inside[y] || !across.inside[x])
              std::fill_n(row + x * channels, channels, outside_);
          }
        }
      }
    });
  }

 private:
  struct Crop {
    Blend blend;
    std::vector<bool> inside;
  };

  Crop CropOf(float start, float end, Index inputs, Index outputs) const {
    Crop crop{{inputs, is_linear_ ? 2 : 1}, {}};
    const float last = inputs - 1, step = (end - start) * last / std::max<Index>(outputs - 1, 1);
    for (Index i = 0; i < outputs; ++i) {
      const float position = outputs > 1 ? start * last + i * step : 0.5f * (start + end) * last;
      crop.inside.push_back(0 <= position && position <= last);
      is_linear_ ? AddLinearTerms(crop.blend, position) : crop.blend.Add(std::round(position), 1);
    }
    return crop;
  }

  bool is_linear_;
  float outside_;
};

}  // namespace

void RegisterResize() {
  constexpr auto kPixels = static_cast<Types>(TypeBits(TF_FLOAT, TF_UINT8));
  REGISTER_KERNEL("ResizeNearestNeighbor", Resize, Types::kReal);
  REGISTER_KERNEL("ResizeBilinear", Resize, kPixels);
  REGISTER_KERNEL("ResizeBicubic", Resize, kPixels);
  REGISTER_KERNEL("ResizeArea", Resize, kPixels);
  REGISTER_KERNEL("ScaleAndTranslate", ScaleAndTranslate, kPixels);
  REGISTER_KERNEL("CropAndResize", CropAndResize, kPixels);
}

}  // namespace cpu
