// Cast. ops/math/casts.py in the host states the same rules, and gives the same bits.
#include <limits>

#include "compute/parallel.h"
#include "ops/kernel.h"

namespace cpu {
namespace {

// C++ leaves a float out of range undefined. These are the results of TensorFlow on x86-64.
template <typename To, typename Float>
To FloatToInteger(Float value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (sizeof(To) < 4) {
    const int32_t wide = FloatToInteger<int32_t>(value);
    return static_cast<To>(std::clamp<int32_t>(wide, Limits::min(), Limits::max()));
  } else if constexpr (std::is_signed_v<To>) {
    constexpr Float kLowest = Limits::min();
    return static_cast<To>((value >= kLowest) & (value < -kLowest) ? value : kLowest);
  } else {
    using Signed = std::make_signed_t<To>;
    constexpr Float kTopBit = Limits::max() / 2 + 1;
    if (value >= kTopBit && value < 2 * kTopBit) return static_cast<To>(value);
    return static_cast<To>(FloatToInteger<Signed>(value));
  }
}

template <typename To, typename Value>
To Converted(Value value) {
  if constexpr (std::is_same_v<To, Boolean>) {
    return Boolean(value != 0);
  } else if constexpr (std::is_class_v<To>) {
    // TensorFlow reaches the 16-bit floats by way of float32, and so rounds twice.
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<Value>) {
    return FloatToInteger<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

using Converter = void (*)(const void* from, void* to, Index begin, Index end);

template <typename From, typename To>
void ConvertRange(const void* __restrict from, void* __restrict to, Index begin, Index end) {
  for (Index i = begin; i < end; ++i) {
    static_cast<To*>(to)[i] = Converted<To>(ValueOf(static_cast<const From*>(from)[i]));
  }
}

// Null if the types are the same.
Converter FindConverter(TF_DataType source, TF_DataType target) {
  if (source == target) return nullptr;
  return WithRealType(source, [target](auto from) {
    return WithRealType(
        target, [](auto to) -> Converter { return ConvertRange<decltype(from), decltype(to)>; });
  });
}

class Cast : public Kernel {
 public:
  explicit Cast(const Node& node) : convert_(FindConverter(node.Type("SrcT"), node.Type("DstT"))) {
    DeclineUnless(!node.Bool("Truncate"), "casts that round");
  }

  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0);
    if (!convert_) return context.Forward(x, x.shape());
    const Tensor result = context.Output(x.shape());
    const void* from = x.data<void>();
    void* to = result.data<void>();
    ParallelRanges(x.size(), 1, [&](Index begin, Index end) { convert_(from, to, begin, end); });
  }

 private:
  Converter convert_;
};

}  // namespace

void RegisterCasts() { REGISTER_KERNEL("Cast", Cast, Types::kReal, {"SrcT", "DstT"}); }

}  // namespace cpu
