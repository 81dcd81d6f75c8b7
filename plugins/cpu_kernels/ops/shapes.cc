// Ops that read or change a shape, or reorder or surround a tensor's elements.
#include "compute/strided_copy.h"
#include "ops/kernel.h"

namespace cpu {
namespace {

class Shape : public Kernel {
 public:
  explicit Shape(const Node&) {}

  void Compute(const Context& context) const override {
    const Dims shape = context.Input(0).shape();
    const Tensor out = context.Output({shape.size()});
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (out.dtype() == TF_INT64) {
        reinterpret_cast<int64_t*>(out.bytes())[axis] = shape[axis];
      } else {
        Require(shape[axis] <= INT32_MAX, "the shape ", shape, " does not fit in int32");
        reinterpret_cast<int32_t*>(out.bytes())[axis] = static_cast<int32_t>(shape[axis]);
      }
    }
  }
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
    Coalesce(joined, from, to);
    if (joined.size() == 1) return context.Forward(input, shape);
    CopyStrided(shape, input.element_size(), input.bytes(), strides, context.Output(shape).bytes(),
                shape.Strides());
  }
};

void FillWith(const void* value, const Tensor& out, Index offset, const Dims& shape) {
  CopyStrided(shape, out.element_size(), value, Dims::Filled(shape.size(), 0), out.bytes(offset),
              out.shape().Strides());
}

class Fill : public Kernel {
 public:
  explicit Fill(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor sizes = context.Input(0), value = context.Input(1);
    Require(sizes.rank() <= 1, "dims must be a vector, not of shape ", sizes.shape());
    Require(value.size() == 1 && value.rank() <= 1, "value must be a scalar");
    const Tensor out = context.Output(sizes.Ints());
    FillWith(value.bytes(), out, 0, out.shape());
  }
};

class Pad : public Kernel {
 public:
  explicit Pad(const Node&) {}

  void Compute(const Context& context) const override {
    if (context.inputs() == 2) {
      const int64_t zero = 0;
      return PadWith(context, &zero);
    }
    const Tensor value = context.Input(2);
    Require(value.rank() == 0, "constant_values must be a scalar, not of shape ", value.shape());
    PadWith(context, value.bytes());
  }

 private:
  static void PadWith(const Context& context, const void* value) {
    const Tensor input = context.Input(0), paddings = context.Input(1);
    Require(paddings.shape() == Dims{input.rank(), 2}, "paddings must have shape ",
            Dims{input.rank(), 2}, ", not ", paddings.shape());
    Dims shape = input.shape();
    for (int i = 0; i < 2 * input.rank(); ++i) {
      Require(paddings.IntAt(i) >= 0, "paddings cannot be negative");
      shape[i / 2] += CheckedProduct(paddings.IntAt(i), 1);
    }
    const Tensor out = context.Output(shape);
    if (input.size() == 0) return FillWith(value, out, 0, shape);

    // Fills the margins of one axis after another, and narrows down to the input's place.
    const Dims strides = shape.Strides();
    Index corner = 0;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const Index size = input.shape()[axis];
      shape[axis] = paddings.IntAt(2 * axis);
      FillWith(value, out, corner, shape);
      corner += shape[axis] * strides[axis];
      shape[axis] = paddings.IntAt(2 * axis + 1);
      if (shape[axis] > 0) FillWith(value, out, corner + size * strides[axis], shape);
      shape[axis] = size;
    }
    CopyStrided(shape, out.element_size(), input.bytes(), shape.Strides(), out.bytes(corner),
                strides);
  }
};

}  // namespace

void RegisterShapes() {
  REGISTER_KERNEL("Shape", Shape, Types::kFloatAndInts);
  REGISTER_KERNEL("Reshape", Reshape, Types::kFloatAndInts);
  REGISTER_KERNEL("ExpandDims", ExpandDims, Types::kFloatAndInts);
  REGISTER_KERNEL("Squeeze", Squeeze, Types::kFloatAndInts);
  REGISTER_KERNEL("Transpose", Transpose, Types::kFloatAndInts);
  REGISTER_KERNEL("Fill", Fill, Types::kFloatAndInts);
  REGISTER_KERNEL("Pad", Pad, Types::kFloatAndInts);
  REGISTER_KERNEL("PadV2", Pad, Types::kFloatAndInts);
}

}  // namespace cpu
