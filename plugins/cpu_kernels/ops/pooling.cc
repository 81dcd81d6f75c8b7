// Max and average pooling.
#include "compute/parallel.h"
#include "ops/window.h"

namespace cpu {
namespace {

class Pool : public Kernel {
 public:
  explicit Pool(const Node& node)
      : window_(node),
        extent_(window_.SpatialPart(node, "ksize")),
        is_max_(node.op().substr(0, 3) == "Max") {
    DeclineUnless(window_.HasPaddingWithin(extent_), "padding smaller than the window");
  }

  void Compute(const Context& context) const override {
    const Tensor tensor = context.Input(0);
    const Window::Input input = window_.Read(tensor);
    const Images images = window_.Over(input.data, input.shape, extent_);
    const Dims shape = images.OutputShape(images.channels);
    window_.Write(context, shape, [&](float* out) {
      // An empty input has a nonempty output only in a MaxPool with explicit padding.
      if (tensor.size() > 0) return Run(images, out);
      std::fill_n(out, shape.Elements(), Initial());
    });
  }

 private:
  // As in TensorFlow, only the 3-D maximum starts from minus infinity.
  float Initial() const {
    if (!is_max_) return 0;
    return window_.rank() == 5 ? -kInfinity : std::numeric_limits<float>::lowest();
  }

  void Run(const Images& images, float* out) const {
    const auto pool = is_max_ ? routines_.max_pool : routines_.average_pool;
    const Axis &z = images.z, &y = images.y;
    const Index row_size = images.x.outputs * images.channels;
    const double work = row_size * (1 + extent_.z * extent_.y * extent_.x / 4.0);
    ParallelRanges(images.batch * z.outputs * y.outputs, work, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        const Index slice = row / y.outputs;
        const auto [front, slices] = Inside(z, slice % z.outputs);
        const auto [top, rows] = Inside(y, row % y.outputs);
        const float* image = images.data + slice / z.outputs * images.image_size();
        pool({image + front * images.slice_size() + top * images.row_size(), slices,
              images.slice_size(), rows, images.channels, images.x, Initial(),
              out + row * row_size});
      }
    });
  }

  // Where the part of a window that is not padding starts, and its length.
  static std::pair<Index, Index> Inside(const Axis& axis, Index output) {
    const Index start = output * axis.stride - axis.before, first = std::max<Index>(start, 0);
    return {first, std::min(start + axis.extent, axis.size) - first};
  }

  const Routines& routines_ = ChooseRoutines();
  Window window_;
  Spatial extent_;
  bool is_max_;
};

}  // namespace

void RegisterPooling() {
  REGISTER_KERNEL("MaxPool", Pool, Types::kFloat);
  REGISTER_KERNEL("AvgPool", Pool, Types::kFloat);
  REGISTER_KERNEL("MaxPool3D", Pool, Types::kFloat);
  REGISTER_KERNEL("AvgPool3D", Pool, Types::kFloat);
}

}  // namespace cpu
