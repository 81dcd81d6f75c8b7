// Comparisons, logic on their results, and selection by them.
#include <cstring>
#include <functional>

#include "ops/binary.h"
#include "ops/reduced_axes.h"
#include "ops/rows.h"

namespace cpu {
namespace {

template <typename Function>
struct Comparison : Kernel {
  explicit Comparison(const Node& node) {
    constexpr char kStrict[] = "incompatible_shape_error";
    DeclineUnless(!node.Has(kStrict) || node.Bool(kStrict), "shapes that must broadcast");
  }
  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0), y = context.Input(1);
    if (x.dtype() == TF_INT32) return Combine<int32_t, Boolean>(context, x, y, Function());
    if (x.dtype() == TF_INT64) return Combine<int64_t, Boolean>(context, x, y, Function());
    if (x.is_string()) return Combine<TF_TString, Boolean>(context, x, y, Function());
    Combine<float, Boolean>(context, x, y, Function());
  }
};

struct LogicalNot : Kernel {
  explicit LogicalNot(const Node&) {}
  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0), result = context.Output(x.shape());
    const TF_Bool* in = x.data<TF_Bool>();
    std::transform(in, in + x.size(), result.data<TF_Bool>(), std::logical_not<>());
  }
};

// Any byte but 0 is true. Unlike && and ||, these vectorize, in reductions too.
struct Both {
  static constexpr TF_Bool kInitial = true;
  TF_Bool operator()(TF_Bool a, TF_Bool b) const { return std::min(a, b); }
};

struct Either {
  static constexpr TF_Bool kInitial = false;
  TF_Bool operator()(TF_Bool a, TF_Bool b) const { return a | b; }
};

template <typename Function>
struct Logical : Kernel {
  explicit Logical(const Node&) {}
  void Compute(const Context& context) const override {
    Combine<TF_Bool, TF_Bool>(context, context.Input(0), context.Input(1), Function());
  }
};

template <typename Function>
class LogicalReduction : public Kernel {
 public:
  explicit LogicalReduction(const Node& node) : keeps_dims_(node.Bool("keep_dims")) {}

  void Compute(const Context& context) const override {
    Fold(context, context.Input(0), keeps_dims_, Function::kInitial, Function());
  }

 private:
  bool keeps_dims_;
};

// The span's operands are the condition, `t` and `e`.
template <typename Word>
void SelectSpan(const Span& span, const TF_Bool* condition, const char* t, const char* e,
                char* out) {
  constexpr Index kSize = sizeof(Word);
  condition += span.offsets[0];
  t += span.offsets[1] * kSize;
  e += span.offsets[2] * kSize;
  out += span.start * kSize;
  WithSteps(span.advances[1], span.advances[2], [=](auto t_step, auto e_step) {
    const auto choose = [=](Index i, bool is_true) {
      Word if_true, if_false;
      std::memcpy(&if_true, t + i * t_step * kSize, kSize);
      std::memcpy(&if_false, e + i * e_step * kSize, kSize);
      const Word chosen = is_true ? if_true : if_false;
      std::memcpy(out + i * kSize, &chosen, kSize);
    };
    const Index length = span.length;
    if (span.advances[0]) {
      for (Index i = 0; i < length; ++i) choose(i, condition[i]);
    } else {
      const bool is_true = *condition;
      for (Index i = 0; i < length; ++i) choose(i, is_true);
    }
  });
}

void SelectStrings(const BroadcastWalk& walk, const TF_Bool* condition, const Tensor& t,
                   const Tensor& e, const Tensor& result) {
  const TF_TString* sides[] = {nullptr, t.data<TF_TString>(), e.data<TF_TString>()};
  std::vector<std::string_view> chosen;
  chosen.reserve(result.size());
  walk.Serially([&](const Span& span) {
    for (Index i = 0; i < span.length; ++i) {
      const int side = condition[span.offsets[0] + i * span.advances[0]] ? 1 : 2;
      chosen.push_back(TextOf(sides[side][span.offsets[side] + i * span.advances[side]]));
    }
  });
  SetStrings(result, [&](Index i) { return chosen[i]; });
}

class Select : public Kernel {
 public:
  explicit Select(const Node& node) : broadcasts_(node.op() == "SelectV2") {}

  void Compute(const Context& context) const override {
    const Tensor condition = context.Input(0), t = context.Input(1), e = context.Input(2);
    const Dims mask =
        broadcasts_ ? condition.shape() : MaskOfRows(condition.shape(), t.shape(), e.shape());
    const Dims shape = Broadcast(Broadcast(t.shape(), e.shape()), mask);
    const TF_Bool* flags = condition.data<TF_Bool>();
    if (condition.size() == 1) {
      const Tensor& chosen = *flags ? t : e;
      if (chosen.shape() == shape) return context.Forward(chosen, shape);
    }
    const Tensor result = context.Output(shape);
    const char *if_true = t.bytes(), *if_false = e.bytes();
    char* out = result.bytes();
    const BroadcastWalk walk(shape, {&mask, &t.shape(), &e.shape()});
    if (result.is_string()) return SelectStrings(walk, flags, t, e, result);
    WithWord(result.element_size(), [&](auto word) {
      walk.InParallel([&](const Span& span) {
        SelectSpan<decltype(word)>(span, flags, if_true, if_false, out);
      });
    });
  }

 private:
  // Select does not broadcast, except that a vector of conditions chooses whole rows.
  static Dims MaskOfRows(const Dims& condition, const Dims& t, const Dims& e) {
    Require(t == e, "shapes ", t, " and ", e, " must be the same");
    if (condition.empty() || condition == t) return condition;
    Require(!t.empty() && condition == t.Before(1), "a condition of shape ", condition,
            " cannot select from ", t);
    return condition.Then(Dims::Filled(t.size() - 1, 1));
  }

  bool broadcasts_;
};

}  // namespace

void RegisterLogic() {
  REGISTER_KERNEL("Less", Comparison<std::less<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("LessEqual", Comparison<std::less_equal<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("Greater", Comparison<std::greater<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("GreaterEqual", Comparison<std::greater_equal<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("Equal", Comparison<std::equal_to<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("NotEqual", Comparison<std::not_equal_to<>>, Types::kFloatAndInts);
  REGISTER_KERNEL("Equal", Comparison<std::equal_to<>>, Types::kString);
  REGISTER_KERNEL("NotEqual", Comparison<std::not_equal_to<>>, Types::kString);
  REGISTER_KERNEL("LogicalNot", LogicalNot, Types::kNone);
  REGISTER_KERNEL("LogicalAnd", Logical<Both>, Types::kNone);
  REGISTER_KERNEL("LogicalOr", Logical<Either>, Types::kNone);
  REGISTER_KERNEL("All", LogicalReduction<Both>, Types::kNone);
  REGISTER_KERNEL("Any", LogicalReduction<Either>, Types::kNone);
  REGISTER_KERNEL("Select", Select, Types::kPlainAndString);
  REGISTER_KERNEL("SelectV2", Select, Types::kPlainAndString);
}

}  // namespace cpu
