#include "ops/window.h"

namespace cpu {
namespace {

// With attributes under this, no arithmetic on a window overflows.
constexpr Index kMaxWindowSetting = 1 << 15;

bool AllWithin(const std::vector<Index>& values, Index low) {
  return std::all_of(values.begin(), values.end(),
                     [&](Index value) { return low <= value && value <= kMaxWindowSetting; });
}

}  // namespace

Pair SpatialPair(const Node& node, const char* name) {
  const std::vector<Index> values = node.IntList(name);
  DeclineUnless(values.size() == 4 && values[0] == 1 && values[3] == 1 && AllWithin(values, 1),
                "windows that move over height and width");
  return {values[1], values[2]};
}

Window::Window(const Node& node) {
  DeclineUnless(!node.Has("data_format") || node.String("data_format") == "NHWC", "NHWC");
  const Pair strides = SpatialPair(node, "strides");
  const Pair dilations = node.Has("dilations") ? SpatialPair(node, "dilations") : Pair{1, 1};
  y_ = {strides.y, dilations.y};
  x_ = {strides.x, dilations.x};

  const std::string padding = node.String("padding");
  is_same_ = padding == "SAME";
  std::vector<Index> amounts;
  if (node.Has("explicit_paddings")) amounts = node.IntList("explicit_paddings");
  if (padding != "EXPLICIT") {
    DeclineUnless((is_same_ || padding == "VALID") && amounts.empty(), "one kind of padding");
    return;
  }
  DeclineUnless(amounts.size() == 8 && AllWithin(amounts, 0) &&
                    amounts[0] + amounts[1] + amounts[6] + amounts[7] == 0,
                "padding of height and width");
  y_ = {strides.y, dilations.y, amounts[2], amounts[3]};
  x_ = {strides.x, dilations.x, amounts[4], amounts[5]};
}

bool Window::IsDense() const {
  return y_.stride == 1 && x_.stride == 1 && y_.dilation == 1 && x_.dilation == 1;
}

bool Window::HasPaddingWithin(Pair extent) const {
  return std::max(y_.before, y_.after) < extent.y && std::max(x_.before, x_.after) < extent.x;
}

Axis Window::Along(const Movement& movement, Index size, Index extent) const {
  const auto [stride, dilation, before, after] = movement;
  const Index span = CheckedProduct(extent - 1, dilation) + 1;
  Axis axis{size, extent, stride, dilation, before, 0};
  if (is_same_) {
    axis.outputs = CeilDiv(size, stride);
    axis.before = std::max<Index>((axis.outputs - 1) * stride + span - size, 0) / 2;
  } else {
    const Index room = size + before + after - span + stride;
    Require(room > -stride, "a window of size ", span, " does not fit in ", size);
    axis.outputs = std::max<Index>(room, 0) / stride;
  }
  return axis;
}

Images Window::Over(const float* data, const Dims& shape, Pair extent) const {
  Require(shape.size() == 4, "expected rank 4, not ", shape);
  return {data, shape[0], shape[3], Along(y_, shape[1], extent.y), Along(x_, shape[2], extent.x)};
}

}  // namespace cpu
