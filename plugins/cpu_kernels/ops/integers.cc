// Arithmetic on shapes and counters, and the tests that end loops. The tensors are nearly always
// tiny: these kernels are here so that a native run need not return to Python for them.
#include <functional>

#include "ops/kernel.h"

namespace cpu {
namespace {

// Calls `visit` with a value of the C++ type that holds the tensor's elements.
template <typename Visit>
void WithType(const Tensor& tensor, Visit&& visit) {
  if (tensor.dtype() == TF_INT32) return visit(int32_t{});
  if (tensor.dtype() == TF_INT64) return visit(int64_t{});
  visit(float{});
}

template <typename T>
T* Elements(const Tensor& tensor) {
  return static_cast<T*>(TF_TensorData(tensor.handle()));
}

template <typename In, typename Out, typename Function>
void Combine(const Context& context, const Tensor& x, const Tensor& y, Function function) {
  Dims shape = Broadcast(x.shape(), y.shape());
  const Tensor result = context.Output(shape);
  Dims x_strides = BroadcastStrides(x.shape(), shape.size());
  Dims y_strides = BroadcastStrides(y.shape(), shape.size());
  const Index size = result.size();
  if (size == 0) return;
  Coalesce(shape, x_strides, y_strides);
  const Index length = shape.empty() ? 1 : shape.back();
  const Index x_step = shape.empty() ? 0 : x_strides.back();
  const Index y_step = shape.empty() ? 0 : y_strides.back();
  Out* out = Elements<Out>(result);
  for (Index row = 0; row < size; row += length) {
    const In* a = Elements<In>(x) + OffsetAt(row, shape, x_strides);
    const In* b = Elements<In>(y) + OffsetAt(row, shape, y_strides);
    for (Index i = 0; i < length; ++i) out[row + i] = function(a[i * x_step], b[i * y_step]);
  }
}

// Overflow wraps around, as unsigned arithmetic does.
template <template <typename> class Operation>
struct Wrapping {
  Index operator()(Index a, Index b) const { return Operation<uint64_t>()(a, b); }
};

struct Larger {
  Index operator()(Index a, Index b) const { return std::max(a, b); }
};

struct Smaller {
  Index operator()(Index a, Index b) const { return std::min(a, b); }
};

template <typename Function>
struct Arithmetic : Kernel {
  explicit Arithmetic(const Node&) {}
  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0), y = context.Input(1);
    if (x.dtype() == TF_INT32) return Combine<int32_t, int32_t>(context, x, y, Function());
    Combine<int64_t, int64_t>(context, x, y, Function());
  }
};

template <typename Function>
struct Comparison : Kernel {
  explicit Comparison(const Node& node) {
    constexpr char kStrict[] = "incompatible_shape_error";
    DeclineUnless(!node.Has(kStrict) || node.Bool(kStrict), "shapes that must broadcast");
  }
  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0), y = context.Input(1);
    WithType(x, [&](auto type) { Combine<decltype(type), TF_Bool>(context, x, y, Function()); });
  }
};

template <typename Function>
struct Logical : Kernel {
  explicit Logical(const Node&) {}
  void Compute(const Context& context) const override {
    Combine<TF_Bool, TF_Bool>(context, context.Input(0), context.Input(1), Function());
  }
};

class Prod : public Kernel {
 public:
  explicit Prod(const Node& node) : keeps_dims_(node.Bool("keep_dims")) {}

  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0), axes = context.Input(1);
    Require(axes.rank() <= 1, "the axes must be a scalar or a vector, not ", axes.shape());
    Dims kept = x.shape(), is_reduced = Dims::Filled(x.rank(), false), shape;
    for (Index i = 0; i < axes.size(); ++i) {
      const int axis = PositiveAxis(axes.IntAt(i), x.rank());
      Require(!is_reduced[axis], "axis ", axis, " is given twice");
      kept[axis] = is_reduced[axis] = 1;
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (keeps_dims_ || !is_reduced[axis]) shape.push_back(kept[axis]);
    }
    const Tensor result = context.Output(shape);
    const Dims strides = BroadcastStrides(kept, x.rank());
    if (x.dtype() == TF_INT32) return Multiply<uint32_t>(x, strides, result);
    Multiply<uint64_t>(x, strides, result);
  }

 private:
  template <typename T>
  static void Multiply(const Tensor& x, const Dims& strides, const Tensor& result) {
    const T* in = Elements<T>(x);
    T* out = Elements<T>(result);
    std::fill_n(out, result.size(), 1);
    for (Index i = 0, size = x.size(); i < size; ++i) out[OffsetAt(i, x.shape(), strides)] *= in[i];
  }

  const bool keeps_dims_;
};

}  // namespace

void RegisterIntegers() {
  REGISTER_KERNEL("Add", Arithmetic<Wrapping<std::plus>>, Types::kInts);
  REGISTER_KERNEL("AddV2", Arithmetic<Wrapping<std::plus>>, Types::kInts);
  REGISTER_KERNEL("Sub", Arithmetic<Wrapping<std::minus>>, Types::kInts);
  REGISTER_KERNEL("Mul", Arithmetic<Wrapping<std::multiplies>>, Types::kInts);
  REGISTER_KERNEL("Maximum", Arithmetic<Larger>, Types::kInts);
  REGISTER_KERNEL("Minimum", Arithmetic<Smaller>, Types::kInts);
  REGISTER_KERNEL("Prod", Prod, Types::kInts);
  REGISTER_KERNEL("Less", Comparison<std::less<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("LessEqual", Comparison<std::less_equal<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("Greater", Comparison<std::greater<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("GreaterEqual", Comparison<std::greater_equal<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("Equal", Comparison<std::equal_to<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("NotEqual", Comparison<std::not_equal_to<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("LogicalAnd", Logical<std::logical_and<>>, Types::kNone);
  REGISTER_KERNEL("LogicalOr", Logical<std::logical_or<>>, Types::kNone);
}

}  // namespace cpu
