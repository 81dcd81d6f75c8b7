// Ops that read or change a shape, or permute its axes.
#include "compute/strided_copy.h"
#include "ops/kernel.h"

namespace cpu {
namespace {

// Sets an output of int32 or int64 that describes a tensor of the shape `subject`.
void OutputSizes(const Context& context, int index, const Dims& shape, const Dims& sizes,
                 const Dims& subject) {
  const Tensor out = context.Output(shape, index);
  if (out.dtype() == TF_INT64) {
    std::copy(sizes.begin(), sizes.end(), out.data<int64_t>());
    return;
  }
  for (Index size : sizes)
    Require(size <= INT32_MAX, "the shape ", subject, " does not fit in int32");
  std::copy(sizes.begin(), sizes.end(), out.data<int32_t>());
}

// Also ShapeN.
class Shape : public Kernel {
 public:
  explicit Shape(const Node&) {}

  void Compute(const Context& context) const override {
    for (int i = 0, count = context.inputs(); i < count; ++i) {
      const Tensor input = context.Input(i);
      OutputSizes(context, i, {input.rank()}, input.shape(), input.shape());
    }
  }
};

class SizeOrRank : public Kernel {
 public:
  explicit SizeOrRank(const Node& node) : is_size_(node.op() == "Size") {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    OutputSizes(context, 0, {}, {is_size_ ? input.size() : input.rank()}, input.shape());
  }

 private:
  bool is_size_;
};

class Reshape : public Kernel {
 public:
  explicit Reshape(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0), sizes = context.Input(1);
    const Dims given = sizes.Ints();
    const auto require = [&](bool fits) {
      Require(fits, "a tensor of shape ", input.shape(), " cannot be given the shape ", given);
    };
    require(sizes.rank() <= 1 && std::count(given.begin(), given.end(), -1) <= 1 &&
            std::none_of(given.begin(), given.end(), [](Index size) { return size < -1; }));
    Dims shape = given;
    if (const Index* missing = std::find(given.begin(), given.end(), -1); missing != given.end()) {
      // Zeros on both sides cancel, and the other dimensions decide the missing one.
      const bool has_zero = std::count(given.begin(), given.end(), 0) > 0;
      const Index held = has_zero ? ProductOfPositive(input.shape()) : input.size();
      shape[missing - given.begin()] = held / ProductOfPositive(given);
    }
    require(shape.Elements() == input.size());
    context.Forward(input, shape);
  }

 private:
  static Index ProductOfPositive(const Dims& sizes) {
    Index product = 1;
    for (Index size : sizes) product = CheckedProduct(product, std::max<Index>(size, 1));
    return product;
  }
};

class ExpandDims : public Kernel {
 public:
  explicit ExpandDims(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims given = context.Input(1).Ints();
    Require(given.size() == 1, "dim must hold one number, not ", given);
    const int axis = PositiveAxis(given[0], input.rank() + 1);
    context.Forward(input, input.shape().Before(axis).Then({1}).Then(input.shape().From(axis)));
  }
};

class Squeeze : public Kernel {
 public:
  explicit Squeeze(const Node& node) : axes_(node.IntList("squeeze_dims")) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    Dims is_named = Dims::Filled(input.rank(), axes_.empty()), shape;
    for (Index given : axes_) {
      const int axis = PositiveAxis(given, input.rank());
      Require(input.shape()[axis] == 1, "axis ", given, " of the shape ", input.shape(),
              " is not of size 1");
      is_named[axis] = true;
    }
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (input.shape()[axis] != 1 || !is_named[axis]) shape.push_back(input.shape()[axis]);
    }
    context.Forward(input, shape);
  }

 private:
  std::vector<Index> axes_;
};

class Transpose : public Kernel {
 public:
  explicit Transpose(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0), given = context.Input(1);
    const int rank = input.rank();
    Dims axes = given.Ints(), seen = Dims::Filled(rank, 0);
    for (int i = 0; i < axes.size(); ++i) ++seen[axes[i] = PositiveAxis(axes[i], rank)];
    Require(given.rank() == 1 && seen == Dims::Filled(rank, 1), given.Ints(),
            " is not a permutation of ", rank, " axes");
    const Dims shape = input.shape().Picked(axes), strides = input.shape().Strides().Picked(axes);
    Dims joined = shape, from = strides, to = shape.Strides();
    Coalesce(joined, {&from, &to});
    if (joined.size() == 1) return context.Forward(input, shape);
    CopyStrided(shape, input.element_size(), input.bytes(), strides, context.Output(shape).bytes(),
                shape.Strides());
  }
};

}  // namespace

void RegisterShapes() {
  REGISTER_KERNEL("Shape", Shape, Types::kPlainAndString);
  REGISTER_KERNEL("ShapeN", Shape, Types::kPlainAndString);
  REGISTER_KERNEL("Size", SizeOrRank, Types::kPlainAndString);
  REGISTER_KERNEL("Rank", SizeOrRank, Types::kPlainAndString);
  REGISTER_KERNEL("Reshape", Reshape, Types::kPlainAndString);
  REGISTER_KERNEL("ExpandDims", ExpandDims, Types::kPlainAndString);
  REGISTER_KERNEL("Squeeze", Squeeze, Types::kPlainAndString);
  REGISTER_KERNEL("Transpose", Transpose, Types::kPlainAndString);
}

}  // namespace cpu
