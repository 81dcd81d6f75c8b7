// MaxPool and AvgPool.
#include "compute/parallel.h"
#include "ops/window.h"

namespace cpu {
namespace {

class Pool : public Kernel {
 public:
  explicit Pool(const Node& node)
      : window_(node), extent_(SpatialPair(node, "ksize")), is_max_(node.op() == "MaxPool") {
    DeclineUnless(window_.HasPaddingWithin(extent_), "padding smaller than the window");
  }

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Images images = window_.Over(input.floats(), input.shape(), extent_);
    const Tensor output = context.Output(images.OutputShape(images.channels));
    float* out = output.floats();
    if (input.size() == 0) {
      // An empty input has a nonempty output only in a MaxPool with explicit padding.
      std::fill_n(out, output.size(), std::numeric_limits<float>::lowest());
    }
    if (input.size() == 0 || output.size() == 0) return;

    const auto pool = is_max_ ? routines_.max_pool : routines_.average_pool;
    const Axis& y = images.y;
    const Index row_size = images.x.outputs * images.channels;
    const double work = row_size * (1 + extent_.y * extent_.x / 4.0);
    ParallelRanges(images.batch * y.outputs, work, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        const Index start = row % y.outputs * y.stride - y.before, top = std::max<Index>(start, 0);
        const float* image = images.data + row / y.outputs * images.image_size();
        pool({image + top * images.row_size(), std::min(start + y.extent, y.size) - top,
              images.channels, images.x, out + row * row_size});
      }
    });
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  Window window_;
  Pair extent_;
  bool is_max_;
};

}  // namespace

void RegisterPooling() {
  REGISTER_KERNEL("MaxPool", Pool, Types::kFloat);
  REGISTER_KERNEL("AvgPool", Pool, Types::kFloat);
}

}  // namespace cpu
