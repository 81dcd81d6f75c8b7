// Ops that read or write a strided part of a tensor.
#include "compute/strided_copy.h"
#include "ops/kernel.h"

namespace cpu {
namespace {

// A strided part of a tensor, counted in elements.
struct View {
  void Add(Index size, Index stride) {
    shape.push_back(size);
    strides.push_back(size > 1 ? stride : 0);
  }

  void CopyOut(const Tensor& input, const Context& context) const {
    const Tensor out = context.Output(shape);
    if (out.size() == 0) return;
    CopyStrided(shape, input.element_size(), input.bytes(offset), strides, out.bytes(),
                shape.Strides());
  }

  Dims shape, strides;
  Index offset = 0;
};

class Slice : public Kernel {
 public:
  explicit Slice(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims begin = context.Input(1).IntVector("begin"),
               sizes = context.Input(2).IntVector("size");
    Require(begin.size() == input.rank() && sizes.size() == input.rank(), "begin ", begin,
            " and size ", sizes, " must each hold ", input.rank());
    const Dims strides = input.shape().Strides();
    View view;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const Index whole = input.shape()[axis], start = begin[axis], size = sizes[axis];
      Require(0 <= start && start <= whole && -1 <= size && size <= whole - start,
              "a slice of size ", sizes, " at ", begin, " is not within the shape ", input.shape());
      view.Add(size == -1 ? whole - start : size, strides[axis]);
      view.offset += start * strides[axis];
    }
    view.CopyOut(input, context);
  }
};

class StridedSlice : public Kernel {
 public:
  explicit StridedSlice(const Node& node)
      : from_start_(node.Int("begin_mask")),
        to_end_(node.Int("end_mask")),
        ellipsis_(node.Int("ellipsis_mask")),
        new_axis_(node.Int("new_axis_mask") & ~ellipsis_),
        shrink_(node.Int("shrink_axis_mask")) {
    DeclineUnless(__builtin_popcountll(ellipsis_) <= 1, "one ellipsis");
  }

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims begin = context.Input(1).IntVector("begin"), end = context.Input(2).IntVector("end");
    const Dims steps = context.Input(3).IntVector("strides");
    Require(begin.size() == end.size() && begin.size() == steps.size(),
            "begin, end and strides must have the same length");
    int unnamed = input.rank();
    for (int i = 0; i < begin.size(); ++i) unnamed -= !Has(ellipsis_ | new_axis_, i);
    Require(unnamed >= 0, "there are more indices than dimensions");

    const Dims &shape = input.shape(), strides = shape.Strides();
    View view;
    int axis = 0;
    const auto keep_unnamed = [&] {
      for (; unnamed > 0; --unnamed, ++axis) view.Add(shape[axis], strides[axis]);
    };
    for (int i = 0; i < begin.size(); ++i) {
      if (Has(ellipsis_, i)) {
        keep_unnamed();
      } else if (Has(new_axis_, i)) {
        view.Add(1, 0);
      } else {
        Narrow(view, i, {begin[i], end[i], steps[i]}, shape[axis], strides[axis]);
        ++axis;
      }
    }
    keep_unnamed();
    view.CopyOut(input, context);
  }

 private:
  struct Subscript {
    Index begin, end, step;
  };

  static bool Has(uint64_t mask, int position) { return mask >> position & 1; }

  void Narrow(View& view, int position, Subscript given, Index size, Index stride) const {
    Require(given.step > 0 || (given.step < 0 && !Has(shrink_, position)), "strides[", position,
            "] cannot be ", given.step);
    const auto from_front = [size](Index index) { return index < 0 ? index + size : index; };
    if (Has(shrink_, position)) {
      Require(-size <= given.begin && given.begin < size, "index ", given.begin,
              " is out of bounds for a dimension of size ", size);
      view.offset += from_front(given.begin) * stride;
      return;
    }
    const Index step = std::clamp(given.step, -size - 1, size + 1);
    const Index low = step > 0 ? 0 : -1, high = low + size;
    const auto bound = [&](Index index) { return std::clamp(from_front(index), low, high); };
    const Index first = !Has(from_start_, position) ? bound(given.begin) : step > 0 ? low : high;
    const Index last = !Has(to_end_, position) ? bound(given.end) : step > 0 ? high : low;
    const Index distance = step > 0 ? last - first : first - last;
    view.Add(distance > 0 ? CeilDiv(distance, std::abs(step)) : 0, step * stride);
    view.offset += first * stride;
  }

  uint64_t from_start_, to_end_, ellipsis_, new_axis_, shrink_;
};

class Reverse : public Kernel {
 public:
  explicit Reverse(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0), given = context.Input(1);
    if (input.rank() == 0) return context.Forward(input, input.shape());
    Require(given.rank() == 1, "axis must have rank 1, not shape ", given.shape());
    const Dims axes = given.Ints();
    View view{input.shape(), input.shape().Strides()};
    Dims is_reversed = Dims::Filled(input.rank(), false);
    for (Index each : axes) {
      const int axis = PositiveAxis(each, input.rank());
      Require(!is_reversed[axis], "the axes ", axes, " name one dimension twice");
      is_reversed[axis] = true;
      view.offset += (view.shape[axis] - 1) * view.strides[axis];
      view.strides[axis] *= -1;
    }
    view.CopyOut(input, context);
  }
};

// XLA's dynamic slices move a box that would stick out until it fits.
View ClampedBox(const Dims& whole, const Tensor& starts, const Dims& sizes) {
  Require(starts.shape() == Dims{whole.size()}, "the start indices must have shape ",
          Dims{whole.size()}, ", not ", starts.shape());
  Require(std::equal(sizes.begin(), sizes.end(), whole.begin(), whole.end(),
                     [](Index size, Index limit) { return 0 <= size && size <= limit; }),
          sizes, " does not fit in ", whole);
  View box{sizes, whole.Strides()};
  for (int axis = 0; axis < whole.size(); ++axis) {
    box.offset +=
        std::clamp<Index>(starts.IntAt(axis), 0, whole[axis] - sizes[axis]) * box.strides[axis];
  }
  return box;
}

class DynamicSlice : public Kernel {
 public:
  explicit DynamicSlice(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims sizes = context.Input(2).IntVector("size_indices");
    ClampedBox(input.shape(), context.Input(1), sizes).CopyOut(input, context);
  }
};

class DynamicUpdateSlice : public Kernel {
 public:
  explicit DynamicUpdateSlice(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0), update = context.Input(1);
    const View box = ClampedBox(input.shape(), context.Input(2), update.shape());
    if (update.size() == 0) return context.Forward(input, input.shape());
    const int first = 0;
    const Tensor out = context.OutputOver(&first, 1, input.shape());
    const Index element_size = input.element_size();
    if (out.bytes() != input.bytes()) {
      CopyStrided({input.size()}, element_size, input.bytes(), {1}, out.bytes(), {1});
    }
    CopyStrided(box.shape, element_size, update.bytes(), box.shape.Strides(), out.bytes(box.offset),
                box.strides);
  }
};

}  // namespace

void RegisterSlicing() {
  REGISTER_KERNEL("Slice", Slice, Types::kPlainAndString);
  REGISTER_KERNEL("StridedSlice", StridedSlice, Types::kPlainAndString);
  REGISTER_KERNEL("ReverseV2", Reverse, Types::kPlainAndString);
  REGISTER_KERNEL("XlaDynamicSlice", DynamicSlice, Types::kPlain);
  REGISTER_KERNEL("XlaDynamicUpdateSlice", DynamicUpdateSlice, Types::kPlain);
}

}  // namespace cpu
