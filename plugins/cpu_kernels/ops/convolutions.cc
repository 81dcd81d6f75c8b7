// Convolutions. The stock ops pack their filter on every call, and the fused ones once.
#include <optional>

#include "compute/depthwise.h"
#include "compute/transposed.h"
#include "compute/winograd.h"
#include "ops/fused.h"
#include "ops/window.h"

namespace cpu {
namespace {

Filter FilterOf(const Tensor& tensor, int rank = 4, const float* scale = nullptr,
                bool may_be_narrow = false) {
  const Dims& shape = tensor.shape();
  Require(tensor.rank() == rank && tensor.size() > 0, "the filter must have rank ", rank,
          " and not be empty: ", shape);
  const Spatial extent{rank == 5 ? shape[0] : 1, shape[rank - 4], shape[rank - 3]};
  const WeightFormat format = FormatOf(tensor.dtype());
  Require(may_be_narrow || format == kFloat32, "expected a float32 filter");
  return {static_cast<const UnalignedFloat*>(tensor.data<void>()),
          extent,
          shape[rank - 2],
          shape.back(),
          scale,
          format};
}

void RequireChannels(const Images& images, Index channels) {
  Require(images.channels == channels, "the filter is for ", channels, " channels, not ",
          images.channels);
}

void RequireGroups(const Filter& filter, Index groups) {
  Require(groups > 0 && filter.count % groups == 0, filter.count,
          " filters cannot be shared among ", groups, " groups");
}

Index GroupsOf(const Images& images, const Filter& filter) {
  Require(images.channels > 0 && images.channels % filter.depth == 0, "the input's ",
          images.channels, " channels are not a multiple of the filter's depth, ", filter.depth);
  RequireGroups(filter, images.channels / filter.depth);
  return images.channels / filter.depth;
}

void RunDepthwise(const Routines& routines, const Filter& filter, const Images& images,
                  float* out) {
  Floats zeros(filter.depth * filter.count);
  std::fill_n(zeros.data(), zeros.size(), 0.0f);
  DepthwiseConvolution(routines, filter).Run(images, {zeros.data(), nullptr, {}}, out);
}

class Convolution : public Kernel {
 public:
  explicit Convolution(const Node& node) : window_(node) {}

  void Compute(const Context& context) const override {
    const Tensor tensor = context.Input(0), weights = context.Input(1);
    const Filter filter = FilterOf(weights, window_.rank());
    const Window::Input input = window_.Read(tensor);
    const Images images = window_.Over(input.data, input.shape, filter.extent);
    const Index groups = GroupsOf(images, filter);
    window_.Write(context, images.OutputShape(filter.count), [&](float* out) {
      if (groups > 1 && filter.depth == 1 && images.rank == 4) {
        const Filter each{filter.data, filter.extent, groups, filter.count / groups, nullptr};
        return RunDepthwise(routines_, each, images, out);
      }
      DirectConvolution(routines_, filter, groups).Run(images, nullptr, {}, out);
    });
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  Window window_;
};

class DepthwiseConv2D : public Kernel {
 public:
  explicit DepthwiseConv2D(const Node& node) : window_(node) {}

  void Compute(const Context& context) const override {
    const Tensor tensor = context.Input(0), weights = context.Input(1);
    const Filter filter = FilterOf(weights);
    const Window::Input input = window_.Read(tensor);
    const Images images = window_.Over(input.data, input.shape, filter.extent);
    RequireChannels(images, filter.depth);
    window_.Write(context, images.OutputShape(filter.depth * filter.count),
                  [&](float* out) { RunDepthwise(routines_, filter, images, out); });
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  Window window_;
};

// The shape of a transposed convolution's output, with the channels last.
Dims TransposedShape(const Window& window, const Tensor& sizes, const Dims& input, Index depth) {
  Require(sizes.rank() == 1, "input_sizes must be a vector, not of shape ", sizes.shape());
  const Dims given = sizes.Ints();
  const bool is_whole = given.size() != 2 || input.size() != 4;
  const Dims shape =
      is_whole ? window.ChannelsLast(given) : Dims{input[0], given[0], given[1], depth};
  shape.Elements();  // Refuses negative and huge sizes.
  return shape;
}

void RequireTransposedInput(const Images& forward, const Dims& input, Index channels) {
  Require(input == forward.OutputShape(channels), "out_backprop must have shape ",
          forward.OutputShape(channels), ", not ", input);
}

class ConvolutionTranspose : public Kernel {
 public:
  explicit ConvolutionTranspose(const Node& node) : window_(node) {}

  void Compute(const Context& context) const override {
    const Tensor weights = context.Input(1), tensor = context.Input(2);
    const Filter filter = FilterOf(weights, window_.rank());
    const Window::Input input = window_.Read(tensor);
    const Dims shape = TransposedShape(window_, context.Input(0), input.shape, filter.depth);
    const Images forward = window_.Over(input.data, shape, filter.extent);
    RequireTransposedInput(forward, input.shape, filter.count);
    const Index groups = GroupsOf(forward, filter);
    window_.Write(context, shape, [&](float* out) {
      TransposedConvolution(routines_, filter, nullptr, groups, window_.strides(),
                            window_.dilations())
          .Run(forward, {}, out);
    });
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  Window window_;
};

class FusedConvolutionTranspose : public Kernel {
 public:
  explicit FusedConvolutionTranspose(const Node& node)
      : FusedConvolutionTranspose(node, node.Constant("filter")) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims shape = TransposedShape(window_, context.Input(1), input.shape(), filter_.depth);
    const Images forward = window_.Over(input.floats(), shape, filter_.extent);
    RequireTransposedInput(forward, input.shape(), filter_.count);
    RequireChannels(forward, filter_.depth);
    const Tensor out = context.Output(shape);
    if (out.size() > 0) convolution_.Run(forward, finishing_.epilogue().activation, out.floats());
  }

 private:
  FusedConvolutionTranspose(const Node& node, const Tensor& weights)
      : window_(node),
        finishing_(routines_, node, FilterOf(weights, window_.rank()).depth),
        filter_(FilterOf(weights, window_.rank(), finishing_.scale())),
        convolution_(routines_, filter_, finishing_.epilogue().bias, 1, window_.strides(),
                     window_.dilations()) {}

  const Routines& routines_ = ChooseRoutines();
  Window window_;
  Finishing finishing_;
  Filter filter_;  // Only its sizes outlast the constructor.
  TransposedConvolution convolution_;
};

class FusedConvolution : public Kernel {
 public:
  explicit FusedConvolution(const Node& node)
      : window_(node),
        weights_(node.Constant("filter")),
        finishing_(
            routines_, node,
            FilterOf(*weights_, window_.rank(), nullptr, node.op() == "_HostNarrowConv2D").count),
        filter_(FilterOf(*weights_, window_.rank(), finishing_.scale(), true)),
        groups_(node.Int("groups")),
        gates_(node.Int("num_gates")) {
    RequireGroups(filter_, groups_);
    Require(gates_ <= 1, "there can be one gate at most");
    if (groups_ == 1 && filter_.format == kFloat32 &&
        WinogradConvolution::Wins(filter_, window_.strides(), window_.dilations(),
                                  node.Int("pixels_hint"))) {
      winograd_.emplace(routines_, filter_);
    } else {
      direct_.emplace(routines_, filter_, groups_);
      weights_.reset();
    }
  }

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    if (gates_ == 0) return Convolve(context, ImagesOf(input.floats(), input.shape()), nullptr);

    const Tensor gate = context.Input(1);
    if (input.rank() == 4 && gate.shape() == Dims{input.shape()[0], 1, 1, input.shape()[3]}) {
      const Images images = ImagesOf(input.floats(), input.shape());
      if (direct_ && direct_->TakesGate(images)) return Convolve(context, images, gate.floats());
    }
    const Dims shape = Broadcast(input.shape(), gate.shape());
    const Floats gated(shape.Elements());
    ApplyBinary(routines_, "Mul", {input.floats(), input.shape()}, {gate.floats(), gate.shape()},
                shape, gated.data());
    Convolve(context, ImagesOf(gated.data(), shape), nullptr);
  }

 private:
  Images ImagesOf(const float* data, const Dims& shape) const {
    const Images images = window_.Over(data, shape, filter_.extent);
    RequireChannels(images, filter_.depth * groups_);
    return images;
  }

  void Convolve(const Context& context, const Images& images, const float* gate) const {
    const auto compute = [&](const Epilogue& epilogue, float* out) {
      if (direct_) return direct_->Run(images, gate, epilogue, out);
      if (winograd_->Run(images, epilogue, out)) return;
      DirectConvolution(routines_, filter_, 1).Run(images, nullptr, epilogue, out);
    };
    finishing_.Run(context, images.OutputShape(filter_.count), std::cref(compute));
  }

  const Routines& routines_ = ChooseRoutines();
  Window window_;
  // Kept, with the filter's data, only for when Winograd's result has to be discarded.
  std::optional<Tensor> weights_;
  Finishing finishing_;
  Filter filter_;
  Index groups_, gates_;
  std::optional<DirectConvolution> direct_;
  std::optional<WinogradConvolution> winograd_;
};

class FusedDepthwiseConv2D : public Kernel {
 public:
  explicit FusedDepthwiseConv2D(const Node& node)
      : FusedDepthwiseConv2D(node, node.Constant("filter")) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Images images = ImagesOf(input, shape_[2]);
    const Tensor out = context.Output(images.OutputShape(shape_[2] * shape_[3]));
    if (out.size() > 0) convolution_.Run(images, finishing_.epilogue(), out.floats());
  }

 protected:
  Images ImagesOf(const Tensor& input, Index channels) const {
    const Images images = window_.Over(input.floats(), input.shape(), {1, shape_[0], shape_[1]});
    RequireChannels(images, channels);
    return images;
  }

  FusedDepthwiseConv2D(const Node& node, const Tensor& weights)
      : window_(node),
        shape_(weights.shape()),
        finishing_(routines_, node, FilterOf(weights).depth * FilterOf(weights).count),
        convolution_(routines_, FilterOf(weights, 4, finishing_.scale())) {}

  const Routines& routines_ = ChooseRoutines();
  Window window_;
  Dims shape_;
  Finishing finishing_;
  DepthwiseConvolution convolution_;
};

class ExpandedDepthwiseConv2D : public FusedDepthwiseConv2D {
 public:
  explicit ExpandedDepthwiseConv2D(const Node& node)
      : ExpandedDepthwiseConv2D(node, node.Constant("expansion_filter")) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    Images images = ImagesOf(input, pointwise_.panels().depth());
    const Tensor out = context.Output(images.OutputShape(shape_[2]));
    if (out.size() == 0) return;
    if (input.size() == 0) {
      images.channels = shape_[2];
      return convolution_.Run(images, finishing_.epilogue(), out.floats());
    }
    convolution_.RunAfter(pointwise_, expansion_.epilogue(), images, finishing_.epilogue(),
                          out.floats());
  }

 private:
  ExpandedDepthwiseConv2D(const Node& node, const Tensor& weights)
      : FusedDepthwiseConv2D(node),
        expansion_(routines_, node, FilterOf(weights).count, "expansion_"),
        pointwise_(routines_, FilterOf(weights, 4, expansion_.scale()), 1) {
    Require(weights.shape() == Dims{1, 1, weights.shape()[2], shape_[2]},
            "an expansion filter cannot have shape ", weights.shape());
    DeclineUnless(convolution_.CanRunAfterPointwise(), "a finite filter with a multiplier of 1");
  }

  Finishing expansion_;
  DirectConvolution pointwise_;
};

}  // namespace

void RegisterConvolutions() {
  REGISTER_KERNEL("Conv2D", Convolution, Types::kFloat);
  REGISTER_KERNEL("Conv3D", Convolution, Types::kFloat);
  REGISTER_KERNEL("Conv2DBackpropInput", ConvolutionTranspose, Types::kFloat);
  REGISTER_KERNEL("Conv3DBackpropInputV2", ConvolutionTranspose, Types::kFloat);
  REGISTER_KERNEL("DepthwiseConv2dNative", DepthwiseConv2D, Types::kFloat);
  REGISTER_KERNEL("_HostConv2D", FusedConvolution, Types::kNone);
  REGISTER_KERNEL("_HostNarrowConv2D", FusedConvolution, Types::kNone);
  REGISTER_KERNEL("_HostConv3D", FusedConvolution, Types::kNone);
  REGISTER_KERNEL("_HostConv2DTranspose", FusedConvolutionTranspose, Types::kNone);
  REGISTER_KERNEL("_HostConv3DTranspose", FusedConvolutionTranspose, Types::kNone);
  REGISTER_KERNEL("_HostDepthwiseConv2D", FusedDepthwiseConv2D, Types::kNone);
  REGISTER_KERNEL("_HostExpandedDepthwiseConv2D", ExpandedDepthwiseConv2D, Types::kNone);
}

}  // namespace cpu
