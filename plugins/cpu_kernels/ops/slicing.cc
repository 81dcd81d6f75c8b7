// Slices and gathers.
#include <cstring>

#include "compute/parallel.h"
#include "compute/strided_copy.h"
#include "ops/kernel.h"

namespace cpu {
namespace {

// Some of a tensor's elements.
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

Dims Vector(const Tensor& tensor, const char* name) {
  Require(tensor.rank() <= 1, name, " must be a vector, not of shape ", tensor.shape());
  return tensor.Ints();
}

class Slice : public Kernel {
 public:
  explicit Slice(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims begin = Vector(context.Input(1), "begin"), sizes = Vector(context.Input(2), "size");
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
    const Dims begin = Vector(context.Input(1), "begin"), end = Vector(context.Input(2), "end");
    const Dims steps = Vector(context.Input(3), "strides");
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

class Gather : public Kernel {
 public:
  explicit Gather(const Node& node) { DeclineUnless(node.Int("batch_dims") == 0, "no batch_dims"); }

  void Compute(const Context& context) const override {
    const Tensor params = context.Input(0), indices = context.Input(1);
    const int axis = PositiveAxis(context.Input(2).OneInt("axis"), params.rank());
    const Dims before = params.shape().Before(axis), after = params.shape().From(axis + 1);
    const Tensor out = context.Output(before.Then(indices.shape()).Then(after));
    if (out.size() == 0) return;
    const Index count = indices.size(), limit = params.shape()[axis], length = after.Elements();
    const Index bytes = length * params.element_size();
    const char* from = params.bytes();
    char* to = out.bytes();
    // Read once, since a caller's array could change after it has been checked.
    std::vector<Index> chosen(count);
    for (Index i = 0; i < count; ++i) {
      chosen[i] = indices.IntAt(i);
      Require(0 <= chosen[i] && chosen[i] < limit, "indices holds ", chosen[i],
              ", which is not in [0, ", limit, ")");
    }
    ParallelRanges(before.Elements() * count, length + 8, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        std::memcpy(to + i * bytes, from + (i / count * limit + chosen[i % count]) * bytes, bytes);
      }
    });
  }
};

}  // namespace

void RegisterSlicing() {
  REGISTER_KERNEL("Slice", Slice, Types::kFloatAndInts);
  REGISTER_KERNEL("StridedSlice", StridedSlice, Types::kFloatAndInts);
  REGISTER_KERNEL("GatherV2", Gather, Types::kFloatAndInts);
}

}  // namespace cpu
