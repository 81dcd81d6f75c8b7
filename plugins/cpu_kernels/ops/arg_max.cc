// ArgMax and ArgMin.
#include <limits>

#include "compute/parallel.h"
#include "ops/kernel.h"

namespace cpu {
namespace {

// The finite value that every other beats.
template <typename T, bool kIsMax>
constexpr auto WorstValue() {
  if constexpr (std::is_same_v<T, Boolean>) {
    return uint8_t{!kIsMax};
  } else if constexpr (std::is_class_v<T>) {
    return kIsMax ? -T::kMax : T::kMax;
  } else {
    return kIsMax ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
  }
}

// As in TensorFlow, the first of equals wins, and a NaN never does.
template <typename T, bool kIsMax>
Index FindBest(const void* data, Index length, Index stride) {
  auto best = WorstValue<T, kIsMax>();
  Index place = 0;
  for (Index i = 0; i < length; ++i) {
    const auto value = ValueOf(static_cast<const T*>(data)[i * stride]);
    // A new best is rare, and a branch is faster than a chain of conditional moves.
    if (__builtin_expect_with_probability(kIsMax ? value > best : value < best, true, 0.001)) {
      best = value;
      place = i;
    }
  }
  return place;
}

class ArgExtreme : public Kernel {
 public:
  explicit ArgExtreme(const Node& node)
      : find_(WithRealType(node.Type("T"), [&](auto zero) {
          using T = decltype(zero);
          return node.op() == "ArgMax" ? &FindBest<T, true> : &FindBest<T, false>;
        })) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims& shape = input.shape();
    const int axis = PositiveAxis(context.Input(1).OneInt("dimension"), input.rank());
    const Index length = shape[axis], inner = shape.From(axis + 1).Elements();
    Require(length > 0, "axis ", axis, " of the shape ", shape, " is empty");
    const Tensor result = context.Output(shape.Before(axis).Then(shape.From(axis + 1)));
    const char* data = input.bytes();
    const Index element_size = input.element_size();
    WithIntegerType(result.dtype(), [&](auto zero) {
      auto* out = result.data<decltype(zero)>();
      ParallelRanges(result.size(), length, [&](Index begin, Index end) {
        for (Index i = begin; i < end; ++i) {
          const Index first = i / inner * length * inner + i % inner;
          out[i] = find_(data + first * element_size, length, inner);
        }
      });
    });
  }

 private:
  Index (*find_)(const void* data, Index length, Index stride);
};

}  // namespace

void RegisterArgMax() {
  REGISTER_KERNEL("ArgMax", ArgExtreme, Types::kReal);
  REGISTER_KERNEL("ArgMin", ArgExtreme, Types::kReal);
}

}  // namespace cpu
