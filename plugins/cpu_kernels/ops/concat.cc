// Joining tensors along an axis, and taking them apart again.
#include <cstring>

#include "compute/parallel.h"
#include "compute/strided_copy.h"
#include "ops/kernel.h"

namespace cpu {
namespace {

// Copies consecutive slices along one axis into a tensor (Put) or out of it (Take).
class Parts {
 public:
  Parts(const Tensor& whole, int axis)
      : whole_(whole),
        rows_(whole.shape().Before(axis).Elements()),
        row_size_(whole.shape().From(axis).Elements()) {}

  void Put(const Tensor& part) {
    if (const Index length = LengthOf(part)) {
      Copy(length, part.bytes(), length, whole_.bytes(done_), row_size_);
    }
  }

  void Take(const Tensor& part) {
    if (const Index length = LengthOf(part)) {
      Copy(length, whole_.bytes(done_), row_size_, part.bytes(), length);
    }
  }

 private:
  Index LengthOf(const Tensor& part) const { return rows_ > 0 ? part.size() / rows_ : 0; }

  void Copy(Index length, const char* from, Index from_stride, char* to, Index to_stride) {
    const Index element_size = whole_.element_size();
    if (rows_ == 1 && length < kWorkOfATask && !whole_.is_string()) {
      std::memcpy(to, from, length * element_size);
    } else {
      CopyStrided({rows_, length}, element_size, from, {from_stride, 1}, to, {to_stride, 1});
    }
    done_ += length;
  }

  const Tensor& whole_;
  Index rows_, row_size_, done_ = 0;
};

void Join(const Context& context, int count, const Dims& shape, int axis) {
  const Tensor out = context.Output(shape);
  Parts parts(out, axis);
  for (int i = 0; i < count; ++i) parts.Put(context.Input(i));
}

class Concat : public Kernel {
 public:
  explicit Concat(const Node&) {}

  void Compute(const Context& context) const override {
    const int count = context.inputs() - 1;
    const Dims first = context.Input(0).shape();
    const int axis = PositiveAxis(context.Input(count).OneInt("axis"), first.size());
    Dims shape = first;
    for (int i = 1; i < count; ++i) {
      const Dims other = context.Input(i).shape();
      Require(other.size() == first.size() && other.Before(axis) == first.Before(axis) &&
                  other.From(axis + 1) == first.From(axis + 1),
              "shapes ", first, ", ", other, " cannot be joined on axis ", axis);
      shape[axis] = CheckedProduct(shape[axis] + CheckedProduct(other[axis], 1), 1);
    }
    Join(context, count, shape, axis);
  }
};

class Pack : public Kernel {
 public:
  explicit Pack(const Node& node) : axis_(node.Int("axis")) {}

  void Compute(const Context& context) const override {
    const int count = context.inputs();
    const Dims first = context.Input(0).shape();
    const int axis = PositiveAxis(axis_, first.size() + 1);
    for (int i = 1; i < count; ++i) {
      const Dims other = context.Input(i).shape();
      Require(other == first, "shapes ", first, ", ", other, " must all be the same");
    }
    const Dims shape = first.Before(axis).Then({count}).Then(first.From(axis));
    count == 1 ? context.Forward(context.Input(0), shape) : Join(context, count, shape, axis);
  }

 private:
  Index axis_;
};

class Unpack : public Kernel {
 public:
  explicit Unpack(const Node& node) : axis_(node.Int("axis")) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const int axis = PositiveAxis(axis_, input.rank()), count = context.outputs();
    Require(input.shape()[axis] == count, "axis ", axis, " of the shape ", input.shape(),
            " must be ", count);
    const Dims shape = input.shape().Before(axis).Then(input.shape().From(axis + 1));
    Parts parts(input, axis);
    for (int i = 0; i < count; ++i) parts.Take(context.Output(shape, i));
  }

 private:
  Index axis_;
};

class Split : public Kernel {
 public:
  explicit Split(const Node& node) { Require(node.Int("num_split") > 0, "num_split must be > 0"); }

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(1);
    const int axis = PositiveAxis(context.Input(0).OneInt("split_dim"), input.rank());
    const int count = context.outputs();
    Dims shape = input.shape();
    Require(shape[axis] % count == 0, "axis ", axis, " of the shape ", shape,
            " does not split evenly in ", count);
    shape[axis] /= count;
    Parts parts(input, axis);
    for (int i = 0; i < count; ++i) parts.Take(context.Output(shape, i));
  }
};

class SplitV : public Kernel {
 public:
  explicit SplitV(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0), sizes = context.Input(1);
    const int axis = PositiveAxis(context.Input(2).OneInt("split_dim"), input.rank());
    const int count = context.outputs();
    Dims shape = input.shape();
    const auto require = [&](bool fits) {
      Require(fits, "the sizes do not split a dimension of ", shape[axis], " in ", count);
    };
    require(sizes.rank() <= 1 && sizes.size() == count);
    Index rest = shape[axis], unknown = 0;
    for (int i = 0; i < count; ++i) {
      const Index size = sizes.IntAt(i);
      require(-1 <= size && size <= rest);
      size == -1 ? ++unknown : rest -= size;
    }
    require(unknown == 1 || (unknown == 0 && rest == 0));
    Parts parts(input, axis);
    for (int i = 0; i < count; ++i) {
      shape[axis] = sizes.IntAt(i) == -1 ? rest : sizes.IntAt(i);
      parts.Take(context.Output(shape, i));
    }
  }
};

}  // namespace

void RegisterConcat() {
  REGISTER_KERNEL("ConcatV2", Concat, Types::kPlainAndString);
  REGISTER_KERNEL("Pack", Pack, Types::kPlainAndString);
  REGISTER_KERNEL("Unpack", Unpack, Types::kPlainAndString);
  REGISTER_KERNEL("Split", Split, Types::kPlainAndString);
  REGISTER_KERNEL("SplitV", SplitV, Types::kPlainAndString);
}

}  // namespace cpu
