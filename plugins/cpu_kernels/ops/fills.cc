// Ops that make a tensor, or its margins, by repeating or counting.
#include <cmath>
#include <cstring>

#include "compute/strided_copy.h"
#include "ops/kernel.h"

namespace cpu {
namespace {

alignas(TF_TString) constexpr char kZeroOfAnyType[kStringSize] = {};

// Fills the box of `shape` whose first element is at `offset`.
void FillWith(const void* value, const Tensor& out, Index offset, const Dims& shape) {
  CopyStrided(shape, out.element_size(), value, Dims::Filled(shape.size(), 0), out.bytes(offset),
              out.shape().Strides());
}

class Fill : public Kernel {
 public:
  explicit Fill(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor value = context.Input(1);
    Require(value.size() == 1 && value.rank() <= 1, "value must be a scalar");
    const Tensor out = context.Output(context.Input(0).IntVector("dims"));
    FillWith(value.bytes(), out, 0, out.shape());
  }
};

class ZerosLike : public Kernel {
 public:
  explicit ZerosLike(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor out = context.Output(context.Input(0).shape());
    FillWith(kZeroOfAnyType, out, 0, out.shape());
  }
};

class OnesLike : public Kernel {
 public:
  explicit OnesLike(const Node& node) {
    const TF_DataType dtype = node.Type("T");
    const TF_DataType real_part = dtype == TF_COMPLEX64    ? TF_FLOAT
                                  : dtype == TF_COMPLEX128 ? TF_DOUBLE
                                                           : dtype;
    WithRealType(real_part, [this](auto zero) {
      const decltype(zero) one(1);
      std::memcpy(one_, &one, sizeof(one));
    });
  }

  void Compute(const Context& context) const override {
    const Tensor out = context.Output(context.Input(0).shape());
    FillWith(one_, out, 0, out.shape());
  }

 private:
  char one_[sizeof(kZeroOfAnyType)] = {};
};

class Pad : public Kernel {
 public:
  explicit Pad(const Node&) {}

  void Compute(const Context& context) const override {
    if (context.inputs() == 2) return PadWith(context, kZeroOfAnyType);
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

class BroadcastTo : public Kernel {
 public:
  explicit BroadcastTo(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims shape = context.Input(1).IntVector("shape");
    const Index size = shape.Elements();
    Require(Broadcast(input.shape(), shape) == shape, "the shape ", input.shape(),
            " does not broadcast to ", shape);
    if (size == input.size()) return context.Forward(input, shape);
    CopyStrided(shape, input.element_size(), input.bytes(),
                BroadcastStrides(input.shape(), shape.size()), context.Output(shape).bytes(),
                shape.Strides());
  }
};

// Not `Tile`, which is a block of a matrix product.
class TileKernel : public Kernel {
 public:
  explicit TileKernel(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0), multiples = context.Input(1);
    const Dims counts = multiples.Ints();
    Require(multiples.shape() == Dims{input.rank()} &&
                std::all_of(counts.begin(), counts.end(), [](Index count) { return count >= 0; }),
            "the shape ", input.shape(), " cannot be tiled by ", counts);
    Dims shape = input.shape();
    for (int axis = 0; axis < input.rank(); ++axis)
      shape[axis] = CheckedProduct(shape[axis], counts[axis]);
    if (shape == input.shape()) return context.Forward(input, shape);
    const Tensor out = context.Output(shape);
    if (out.size() == 0) return;

    // Each axis becomes two, of which the outer repeats the inner. Leaving out those of size 1
    // keeps the rank within its limit.
    const Dims input_strides = input.shape().Strides();
    Dims split, strides;
    const auto add_axis = [&](Index size, Index stride) {
      if (size == 1) return;
      split.push_back(size);
      strides.push_back(stride);
    };
    for (int axis = 0; axis < input.rank(); ++axis) {
      add_axis(counts[axis], 0);
      add_axis(input.shape()[axis], input_strides[axis]);
    }
    CopyStrided(split, input.element_size(), input.bytes(), strides, out.bytes(), split.Strides());
  }
};

class Range : public Kernel {
 public:
  explicit Range(const Node& node) : dtype_(node.Type("Tidx")) {}

  void Compute(const Context& context) const override {
    if (dtype_ == TF_INT32) return Count<int32_t>(context);
    if (dtype_ == TF_INT64) return Count<int64_t>(context);
    if (dtype_ == TF_FLOAT) return Count<float>(context);
    Count<double>(context);
  }

 private:
  template <typename T>
  static T Scalar(const Tensor& tensor, const char* name) {
    Require(tensor.size() == 1 && tensor.rank() <= 1, name, " must be a scalar, not of shape ",
            tensor.shape());
    return *tensor.data<T>();
  }

  template <typename T>
  static Index Length(T start, T limit, T delta) {
    if (!(delta > 0 ? start <= limit : delta < 0 && start >= limit)) {
      Fail(TF_INVALID_ARGUMENT, "steps of ", std::to_string(delta), " do not lead from ",
           std::to_string(start), " to ", std::to_string(limit));
    }
    constexpr char kTooLong[] = "the length of the range does not fit in int64";
    if constexpr (std::is_integral_v<T>) {
      const uint64_t first = start, last = limit, step = delta;
      const uint64_t distance = delta > 0 ? last - first : first - last,
                     stride = delta > 0 ? step : -step;
      const uint64_t length = distance / stride + (distance % stride != 0);
      Require(length <= INT64_MAX, kTooLong);
      return static_cast<Index>(length);
    } else {
      // In the operands' own precision, which decides whether the last step falls short.
      const T length = std::ceil(std::abs((limit - start) / delta));
      Require(length < 0x1p63, kTooLong);
      return static_cast<Index>(length);
    }
  }

  template <typename T>
  static void Count(const Context& context) {
    const T start = Scalar<T>(context.Input(0), "start");
    const T limit = Scalar<T>(context.Input(1), "limit");
    const T delta = Scalar<T>(context.Input(2), "delta");
    const Index length = Length(start, limit, delta);
    const Tensor result = context.Output({length});
    T* out = result.data<T>();
    // Unsigned, because `i * delta` may overflow even though the sum is in range.
    using Number = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    for (Index i = 0; i < length; ++i) {
      out[i] = static_cast<T>(static_cast<Number>(start) + static_cast<Number>(i) * delta);
    }
  }

  TF_DataType dtype_;
};

}  // namespace

void RegisterFills() {
  REGISTER_KERNEL("Fill", Fill, Types::kPlainAndString);
  REGISTER_KERNEL("ZerosLike", ZerosLike, Types::kPlainAndString);
  REGISTER_KERNEL("OnesLike", OnesLike, Types::kPlain);
  REGISTER_KERNEL("Pad", Pad, Types::kPlainAndString);
  REGISTER_KERNEL("PadV2", Pad, Types::kPlainAndString);
  REGISTER_KERNEL("BroadcastTo", BroadcastTo, Types::kPlainAndString);
  REGISTER_KERNEL("Tile", TileKernel, Types::kPlainAndString);
  REGISTER_KERNEL("Range", Range, Types::kWideReal, {"Tidx"});
}

}  // namespace cpu
