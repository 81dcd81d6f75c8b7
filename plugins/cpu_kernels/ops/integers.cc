// Arithmetic and reductions on int32 and int64, as shapes, indices and loop counters need them.
#include <functional>

#include "ops/binary.h"
#include "ops/reduced_axes.h"

namespace cpu {
namespace {

template <typename Visit>
void WithIndexType(const Tensor& tensor, const Visit& visit) {
  tensor.dtype() == TF_INT32 ? visit(int32_t{}) : visit(int64_t{});
}

// Overflow wraps around, as unsigned arithmetic does.
template <typename Operation, int kIdentity = 0>
struct Wrapping {
  template <typename T>
  static constexpr T kInitial = kIdentity;

  template <typename T>
  T operator()(T a, T b) const {
    using Unsigned = std::make_unsigned_t<T>;
    return Operation()(static_cast<Unsigned>(a), static_cast<Unsigned>(b));
  }
};

using Plus = Wrapping<std::plus<>>;
using Minus = Wrapping<std::minus<>>;
using Times = Wrapping<std::multiplies<>, 1>;

struct Larger {
  template <typename T>
  static constexpr T kInitial = std::numeric_limits<T>::min();

  template <typename T>
  T operator()(T a, T b) const {
    return std::max(a, b);
  }
};

struct Smaller {
  template <typename T>
  static constexpr T kInitial = std::numeric_limits<T>::max();

  template <typename T>
  T operator()(T a, T b) const {
    return std::min(a, b);
  }
};

struct Negative {
  template <typename T>
  T operator()(T a) const {
    return Minus()(T{0}, a);
  }
};

struct Magnitude {
  template <typename T>
  T operator()(T a) const {
    return a < 0 ? Negative()(a) : a;
  }
};

// Rounds down, by a multiplication and a shift that are several times faster than a division.
template <typename T>
class PositiveDivisor {
 public:
  explicit PositiveDivisor(T divisor)
      : shift_(kDigits + (divisor == 1 ? 0 : 64 - __builtin_clzll(divisor - 1))),
        reciprocal_((Wide{1} << shift_) / divisor + 1) {}

  T Divide(T a) const {
    const T sign = a >> kDigits;  // Below zero, floor(a / b) is ~(~a / b).
    return sign ^ static_cast<T>(Wide{static_cast<Unsigned>(a ^ sign)} * reciprocal_ >> shift_);
  }

 private:
  using Unsigned = std::make_unsigned_t<T>;
  using Wide = std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>;
  static constexpr int kDigits = std::numeric_limits<T>::digits;
  int shift_;
  Unsigned reciprocal_;
};

// Both treat a divisor of -1 apart, because dividing the lowest integer by it traps.
struct FloorQuotient {
  template <typename T>
  T operator()(T a, T b) const {
    Require(b != 0, "integer division by zero");
    return b == -1 ? Negative()(a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
  }

  template <typename T>
  static T FromQuotient(T quotient, T, T) {
    return quotient;
  }
};

struct FloorRemainder {
  template <typename T>
  T operator()(T a, T b) const {
    Require(b != 0, "integer division by zero");
    const T rest = b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }

  template <typename T>
  static T FromQuotient(T quotient, T a, T b) {
    return Minus()(a, Times()(quotient, b));
  }
};

template <typename Function>
struct IntegerUnary : Kernel {
  explicit IntegerUnary(const Node&) {}
  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0), result = context.Output(x.shape());
    WithIndexType(x, [&](auto zero) {
      using T = decltype(zero);
      std::transform(x.data<T>(), x.data<T>() + x.size(), result.data<T>(), Function());
    });
  }
};

template <typename Function>
struct IntegerBinary : Kernel {
  explicit IntegerBinary(const Node&) {}
  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0), y = context.Input(1);
    WithIndexType(
        x, [&](auto zero) { Combine<decltype(zero), decltype(zero)>(context, x, y, Function()); });
  }
};

template <typename Function>
struct IntegerDivision : Kernel {
  explicit IntegerDivision(const Node&) {}
  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0), y = context.Input(1);
    WithIndexType(x, [&](auto zero) {
      using T = decltype(zero);
      if (x.size() < 16 || y.size() != 1 || *y.data<T>() <= 0) {
        return Combine<T, T>(context, x, y, Function());
      }
      Combine<T, T>(context, x, y, [divisor = PositiveDivisor<T>(*y.data<T>())](T a, T b) {
        return Function::FromQuotient(divisor.Divide(a), a, b);
      });
    });
  }
};

template <typename Function>
class IntegerReduction : public Kernel {
 public:
  explicit IntegerReduction(const Node& node) : keeps_dims_(node.Bool("keep_dims")) {}

  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0);
    WithIndexType(x, [&](auto zero) {
      Fold(context, x, keeps_dims_, Function::template kInitial<decltype(zero)>, Function());
    });
  }

 private:
  bool keeps_dims_;
};

}  // namespace

void RegisterIntegers() {
  REGISTER_KERNEL("Abs", IntegerUnary<Magnitude>, Types::kInts);
  REGISTER_KERNEL("Neg", IntegerUnary<Negative>, Types::kInts);
  REGISTER_KERNEL("Add", IntegerBinary<Plus>, Types::kInts);
  REGISTER_KERNEL("AddV2", IntegerBinary<Plus>, Types::kInts);
  REGISTER_KERNEL("Sub", IntegerBinary<Minus>, Types::kInts);
  REGISTER_KERNEL("Mul", IntegerBinary<Times>, Types::kInts);
  REGISTER_KERNEL("FloorDiv", IntegerDivision<FloorQuotient>, Types::kInts);
  REGISTER_KERNEL("FloorMod", IntegerDivision<FloorRemainder>, Types::kInts);
  REGISTER_KERNEL("Maximum", IntegerBinary<Larger>, Types::kInts);
  REGISTER_KERNEL("Minimum", IntegerBinary<Smaller>, Types::kInts);
  REGISTER_KERNEL("Sum", IntegerReduction<Plus>, Types::kInts);
  REGISTER_KERNEL("Prod", IntegerReduction<Times>, Types::kInts);
  REGISTER_KERNEL("Max", IntegerReduction<Larger>, Types::kInts);
  REGISTER_KERNEL("Min", IntegerReduction<Smaller>, Types::kInts);
}

}  // namespace cpu
