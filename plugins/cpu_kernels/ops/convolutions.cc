// Convolutions. The stock ops pack their filter on every call, and the fused ones once.
#include <optional>

#include "compute/depthwise.h"
#include "compute/winograd.h"
#include "ops/fused.h"
#include "ops/window.h"

namespace cpu {
namespace {

Filter FilterOf(const Tensor& tensor, const float* scale = nullptr) {
  const Dims& shape = tensor.shape();
  Require(tensor.rank() == 4 && tensor.size() > 0,
          "the filter must have rank 4 and not be empty: ", shape);
  return {tensor.unaligned_floats(), shape[0], shape[1], shape[2], shape[3], scale};
}

void RequireChannels(const Images& images, Index channels) {
  Require(images.channels == channels, "the filter is for ", channels, " channels, not ",
          images.channels);
}

void RequireGroups(const Filter& filter, Index groups) {
  Require(groups > 0 && filter.count % groups == 0, filter.count,
          " filters cannot be shared among ", groups, " groups");
}

void RunDepthwise(const Routines& routines, const Filter& filter, const Images& images,
                  const Tensor& out) {
  Floats zeros(out.shape().back());
  std::fill_n(zeros.data(), zeros.size(), 0.0f);
  DepthwiseConvolution(routines, filter).Run(images, {zeros.data(), nullptr, {}}, out.floats());
}

class Conv2D : public Kernel {
 public:
  explicit Conv2D(const Node& node) : window_(node) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0), weights = context.Input(1);
    const Filter filter = FilterOf(weights);
    const Images images =
        window_.Over(input.floats(), input.shape(), {filter.height, filter.width});
    Require(images.channels > 0 && images.channels % filter.depth == 0, "the input's ",
            images.channels, " channels are not a multiple of the filter's depth, ", filter.depth);
    const Index groups = images.channels / filter.depth;
    RequireGroups(filter, groups);
    const Tensor out = context.Output(images.OutputShape(filter.count));
    if (out.size() == 0) return;
    if (groups > 1 && filter.depth == 1) {
      const Filter each{filter.data, filter.height,         filter.width,
                        groups,      filter.count / groups, {}};
      return RunDepthwise(routines_, each, images, out);
    }
    DirectConvolution(routines_, filter, groups).Run(images, nullptr, {}, out.floats());
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  Window window_;
};

class DepthwiseConv2D : public Kernel {
 public:
  explicit DepthwiseConv2D(const Node& node) : window_(node) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0), weights = context.Input(1);
    const Filter filter = FilterOf(weights);
    const Images images =
        window_.Over(input.floats(), input.shape(), {filter.height, filter.width});
    RequireChannels(images, filter.depth);
    const Tensor out = context.Output(images.OutputShape(filter.depth * filter.count));
    if (out.size() > 0) RunDepthwise(routines_, filter, images, out);
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  Window window_;
};

class FusedConv2D : public Kernel {
 public:
  explicit FusedConv2D(const Node& node)
      : window_(node),
        weights_(node.Constant("filter")),
        finishing_(routines_, node, FilterOf(*weights_).count),
        filter_(FilterOf(*weights_, finishing_.scale())),
        groups_(node.Int("groups")),
        gates_(node.Int("num_gates")) {
    RequireGroups(filter_, groups_);
    Require(gates_ <= 1, "there can be one gate at most");
    if (groups_ == 1 && window_.IsDense() &&
        WinogradConvolution::Wins(filter_, node.Int("pixels_hint"))) {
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
    const Images images = window_.Over(data, shape, {filter_.height, filter_.width});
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
    const Images images = window_.Over(input.floats(), input.shape(), {shape_[0], shape_[1]});
    RequireChannels(images, channels);
    return images;
  }

  FusedDepthwiseConv2D(const Node& node, const Tensor& weights)
      : window_(node),
        shape_(weights.shape()),
        finishing_(routines_, node, FilterOf(weights).depth * FilterOf(weights).count),
        convolution_(routines_, FilterOf(weights, finishing_.scale())) {}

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
        pointwise_(routines_, FilterOf(weights, expansion_.scale()), 1) {
    Require(weights.shape() == Dims{1, 1, weights.shape()[2], shape_[2]},
            "an expansion filter cannot have shape ", weights.shape());
    DeclineUnless(convolution_.CanRunAfterPointwise(), "a finite filter with a multiplier of 1");
  }

  Finishing expansion_;
  DirectConvolution pointwise_;
};

}  // namespace

void RegisterConvolutions() {
  REGISTER_KERNEL("Conv2D", Conv2D, Types::kFloat);
  REGISTER_KERNEL("DepthwiseConv2dNative", DepthwiseConv2D, Types::kFloat);
  REGISTER_KERNEL("_HostConv2D", FusedConv2D, Types::kNone);
  REGISTER_KERNEL("_HostDepthwiseConv2D", FusedDepthwiseConv2D, Types::kNone);
  REGISTER_KERNEL("_HostExpandedDepthwiseConv2D", ExpandedDepthwiseConv2D, Types::kNone);
}

}  // namespace cpu
