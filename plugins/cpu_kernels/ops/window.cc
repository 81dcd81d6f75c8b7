#include "ops/window.h"

#include "compute/strided_copy.h"

namespace cpu {
namespace {

// With attributes under this, no arithmetic on a window overflows.
constexpr Index kMaxWindowSetting = 1 << 15;

bool AllWithin(const std::vector<Index>& values, size_t count, Index low) {
  const auto is_within = [&](Index value) { return low <= value && value <= kMaxWindowSetting; };
  return values.size() == count && std::all_of(values.begin(), values.end(), is_within);
}

}  // namespace

Window::Window(const Node& node) : rank_(node.op().find("3D") == std::string_view::npos ? 4 : 5) {
  const std::string format = node.Has("data_format") ? node.String("data_format") : "";
  DeclineUnless(format != "NCHW_VECT_C", "channels that come first or last");
  channels_first_ = format == "NCHW" || format == "NCDHW";
  strides_ = SpatialPart(node, "strides");
  if (node.Has("dilations")) dilations_ = SpatialPart(node, "dilations");

  const std::string padding = node.String("padding");
  is_same_ = padding == "SAME";
  std::vector<Index> amounts;
  if (node.Has("explicit_paddings")) amounts = node.IntList("explicit_paddings");
  if (padding != "EXPLICIT") {
    DeclineUnless((is_same_ || padding == "VALID") && amounts.empty(), "one kind of padding");
    return;
  }
  DeclineUnless(AllWithin(amounts, 2 * rank_, 0), "two amounts of padding for each axis");
  for (int side : {0, 1}) {
    Dims of_side;
    for (int axis = 0; axis < rank_; ++axis) of_side.push_back(amounts[2 * axis + side]);
    (side == 0 ? before_ : after_) = SpatialOf(of_side, 0);
  }
}

Spatial Window::SpatialOf(const Dims& values, Index along_no_axis) const {
  const Dims last = ChannelsLast(values);
  DeclineUnless(last[0] == along_no_axis && last.back() == along_no_axis,
                "windows that move over depth, height and width");
  return {rank_ == 5 ? last[1] : along_no_axis, last[rank_ - 3], last[rank_ - 2]};
}

Spatial Window::SpatialPart(const Node& node, const char* name) const {
  const std::vector<Index> values = node.IntList(name);
  DeclineUnless(AllWithin(values, rank_, 1), "windows with a positive number for each axis");
  return SpatialOf({values.data(), values.data() + rank_}, 1);
}

bool Window::HasPaddingWithin(Spatial extent) const {
  return std::max(before_.y, after_.y) < extent.y && std::max(before_.x, after_.x) < extent.x;
}

Axis Window::Along(Index Spatial::* which, Spatial sizes, Spatial extents) const {
  const Index size = sizes.*which, extent = extents.*which;
  const Index stride = strides_.*which, dilation = dilations_.*which;
  const Index span = CheckedProduct(extent - 1, dilation) + 1;
  Axis axis{size, extent, stride, dilation, before_.*which, 0};
  if (is_same_) {
    axis.outputs = CeilDiv(size, stride);
    axis.before = std::max<Index>((axis.outputs - 1) * stride + span - size, 0) / 2;
  } else {
    const Index room = size + axis.before + after_.*which - span + stride;
    Require(room > -stride, "a window of size ", span, " does not fit in ", size);
    axis.outputs = std::max<Index>(room, 0) / stride;
  }
  return axis;
}

Images Window::Over(const float* data, const Dims& shape, Spatial extent) const {
  Require(shape.size() == rank_, "expected rank ", rank_, ", not ", shape);
  const Spatial size{rank_ == 5 ? shape[1] : 1, shape[rank_ - 3], shape[rank_ - 2]};
  const auto along = [&](Index Spatial::* axis) { return Along(axis, size, extent); };
  return {data, shape[0], shape.back(), along(&Spatial::z), along(&Spatial::y), along(&Spatial::x),
          rank_};
}

Dims Window::ChannelsLast(const Dims& shape) const {
  Require(shape.size() == rank_, "expected rank ", rank_, ", not ", shape);
  return channels_first_ ? shape.Before(1).Then(shape.From(2)).Then({shape[1]}) : shape;
}

Window::Input Window::Read(const Tensor& tensor) const {
  Input input{tensor.floats(), ChannelsLast(tensor.shape()), {}};
  if (channels_first_) {
    input.copy = Floats(tensor.size());
    input.data = input.copy.data();
    CopyStrided(input.shape, sizeof(float), tensor.floats(), ChannelsLast(tensor.shape().Strides()),
                input.copy.data(), input.shape.Strides());
  }
  return input;
}

void Window::Write(const Context& context, const Dims& shape,
                   const std::function<void(float*)>& compute) const {
  const auto moved = [&](const Dims& dims) {
    return Dims{dims[0], dims.back()}.Then(dims.Before(rank_ - 1).From(1));
  };
  const Tensor out = context.Output(channels_first_ ? moved(shape) : shape);
  if (out.size() == 0) return;
  if (!channels_first_) return compute(out.floats());
  const Floats result(out.size());
  compute(result.data());
  CopyStrided(out.shape(), sizeof(float), result.data(), moved(shape.Strides()), out.floats(),
              out.shape().Strides());
}

}  // namespace cpu
