// Reductions of float32, softmax and normalisations.
#include <tuple>

#include "compute/parallel.h"
#include "compute/program.h"
#include "compute/strided_copy.h"
#include "ops/reduced_axes.h"

namespace cpu {
namespace {

// Long axes are reduced in pieces, and then the pieces are. That bounds rounding errors, and gives
// threads work to share. The pieces have fixed sizes, so any number of threads gives one result.
constexpr Index kPieceOfRow = 8192;
constexpr Index kPieceOfColumn = 128;
constexpr Index kColumnsOfATask = 256;

// Rows shorter than this, such as a pixel's classes, would leave most of each vector unused.
constexpr Index kShortRow = 24;
constexpr Index kShortRowsAtOnce = 128;

bool AreShortRows(Index rows, Index length) { return length < kShortRow && rows > kShortRow; }

// Calls `compute(lines, first, count)` on blocks of rows, transposed to [length, count].
template <typename Compute>
void ForShortRows(const float* x, Index rows, Index length, const Compute& compute) {
  const Index blocks = CeilDiv(rows, kShortRowsAtOnce);
  ParallelRanges(blocks, 3 * kShortRowsAtOnce * length, [&](Index begin, Index end) {
    float lines[kShortRow * kShortRowsAtOnce];
    for (Index block = begin; block < end; ++block) {
      const Index first = block * kShortRowsAtOnce,
                  count = std::min(kShortRowsAtOnce, rows - first);
      CopyFloats({length, count, 1, length, count, 1}, x + first * length, lines);
      compute(lines, first, count);
    }
  });
}

// Reduces the middle axis of [outer, length, inner].
void ReduceMiddle(const Reducer& reducer, const float* x, Index outer, Index length, Index inner,
                  float* out) {
  if (inner == 1 && AreShortRows(outer, length)) {
    return ForShortRows(x, outer, length, [&](const float* lines, Index first, Index count) {
      reducer.down_columns(lines, length, count, out + first, count);
    });
  }
  const Index piece = inner == 1 ? kPieceOfRow : kPieceOfColumn;
  const Index pieces = std::max<Index>(CeilDiv(length, piece), 1);
  const Index bands = CeilDiv(inner, kColumnsOfATask);
  const Floats partial = pieces > 1 ? Floats(outer * pieces * inner) : Floats();
  float* const results = pieces > 1 ? partial.data() : out;
  const double work = std::min(length, piece) * std::min(inner, kColumnsOfATask);
  ParallelRanges(outer * pieces * bands, work, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index result = task / bands, column = task % bands * kColumnsOfATask;
      const Index start = result % pieces * piece, count = std::min(piece, length - start);
      const float* from = count > 0 ? x + (result / pieces * length + start) * inner + column : x;
      if (inner == 1) {
        results[result] = reducer.along_row(from, count);
      } else {
        reducer.down_columns(from, count, inner, results + result * inner + column,
                             std::min(kColumnsOfATask, inner - column));
      }
    }
  });
  if (pieces > 1) ReduceMiddle(reducer, results, outer, pieces, inner, out);
}

// Reduces one run of neighbouring axes after another. The last run goes first, unless it is short:
// then the columns above it are wider, as in a group norm.
void ReduceAxes(const Reducer& reducer, const float* x, Dims shape, Dims is_reduced, float* out) {
  const auto run_before = [&](int end) {
    while (end > 0 && !is_reduced[end - 1]) --end;
    int begin = end;
    while (begin > 0 && is_reduced[begin - 1]) --begin;
    return std::pair(begin, end);
  };
  auto [begin, end] = run_before(shape.size());
  const auto earlier = run_before(begin);
  const bool is_only_run = earlier.second == 0;
  if (!is_only_run && shape.From(begin).Elements() <= kColumnsOfATask)
    std::tie(begin, end) = earlier;
  const Index outer = shape.Before(begin).Elements(), inner = shape.From(end).Elements();
  const Index length = shape.Before(end).From(begin).Elements();
  if (is_only_run) return ReduceMiddle(reducer, x, outer, length, inner, out);
  const Floats partial(outer * inner);
  ReduceMiddle(reducer, x, outer, length, inner, partial.data());
  ReduceAxes(reducer, partial.data(), shape.Before(begin).Then(shape.From(end)),
             is_reduced.Before(begin).Then(is_reduced.From(end)), out);
}

class Reduction : public Kernel {
 public:
  explicit Reduction(const Node& node)
      : reducer_(node.op() == "Max"   ? routines_.max
                 : node.op() == "Min" ? routines_.min
                                      : routines_.sum),
        is_mean_(node.op() == "Mean"),
        keeps_dims_(node.Bool("keep_dims")) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const ReducedAxes axes(input.shape(), context.Input(1).Ints(), keeps_dims_);
    const Tensor output = context.Output(axes.output);
    float* out = output.floats();
    const Index size = output.size();
    if (input.size() == 0) {
      std::fill_n(out, size, reducer_.along_row(nullptr, 0));
    } else {
      ReduceAxes(reducer_, input.floats(), input.shape(), axes.is_reduced, out);
    }
    for (Index i = 0; is_mean_ && i < size; ++i) out[i] /= static_cast<float>(axes.count);
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  const Reducer& reducer_;
  bool is_mean_, keeps_dims_;
};

// Calls `compute(row, out, length)` along the last axis.
template <typename Compute>
void ForEachRow(const Tensor& input, const Tensor& output, const Compute& compute) {
  if (input.size() == 0) return;
  const Index length = input.shape().back();
  const float* x = input.floats();
  float* out = output.floats();
  ParallelRanges(input.size() / length, 3 * length, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) compute(x + row * length, out + row * length, length);
  });
}

void SoftmaxOfShortRows(const Routines& routines, const float* x, Index rows, Index length,
                        float* out) {
  const auto subtract = FindFunction(routines, "Sub").apply;
  const auto exponentiate = FindFunction(routines, "Exp").apply;
  const auto divide = FindFunction(routines, "RealDiv").apply;
  ForShortRows(x, rows, length, [&](float* lines, Index first, Index count) {
    float folded[kShortRowsAtOnce];
    const auto apply_to_each = [&](auto function) {
      for (float* line = lines; line < lines + length * count; line += count)
        function(line, folded, line, count);
    };
    routines.max.down_columns(lines, length, count, folded, count);
    apply_to_each(subtract);
    apply_to_each(exponentiate);
    routines.sum.down_columns(lines, length, count, folded, count);
    apply_to_each(divide);
    CopyFloats({count, length, 1, count, length, 1}, lines, out + first * length);
  });
}

class Softmax : public Kernel {
 public:
  explicit Softmax(const Node& node) : is_log_(node.op() == "LogSoftmax") {}

  void Compute(const Context& context) const override {
    const Tensor logits = context.Input(0);
    Require(logits.rank() > 0, "the logits must have rank 1 or more");
    if (is_log_) return ForEachRow(logits, context.Output(logits.shape()), routines_.log_softmax);
    const int first = 0;
    const Tensor out = context.OutputOver(&first, 1, logits.shape());
    const Index length = logits.shape().back();
    if (length == 0 || !AreShortRows(logits.size() / length, length)) {
      return ForEachRow(logits, out, routines_.softmax);
    }
    SoftmaxOfShortRows(routines_, logits.floats(), logits.size() / length, length, out.floats());
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  bool is_log_;
};

class LayerNorm : public Kernel {
 public:
  explicit LayerNorm(const Node& node) : epsilon_(node.Float("epsilon")) {
    const Tensor scale = node.Constant("scale"), bias = node.Constant("bias");
    Require(scale.rank() == 1 && bias.shape() == scale.shape(),
            "scale and bias must be vectors of one length");
    channels_ = scale.size();
    scale_ = Floats(scale.unaligned_floats(), channels_);
    bias_ = Floats(bias.unaligned_floats(), channels_);
  }

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    Require(input.rank() > 0 && input.shape().back() == channels_, "expected ", channels_,
            " channels, not ", input.shape());
    const int first = 0;
    ForEachRow(input, context.OutputOver(&first, 1, input.shape()),
               [&](const float* row, float* out, Index length) {
                 routines_.layer_norm(row, scale_.data(), bias_.data(), epsilon_, out, length);
               });
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  float epsilon_;
  Index channels_;
  Floats scale_, bias_;
};

// x * (bias + alpha * the sum of squares of nearby channels) ** -beta
class LocalResponseNorm : public Kernel {
 public:
  explicit LocalResponseNorm(const Node& node)
      : radius_(node.Int("depth_radius")),
        bias_(node.Float("bias")),
        alpha_(node.Float("alpha")),
        beta_(node.Float("beta")) {
    DeclineUnless(radius_ >= 0 && bias_ > 0 && alpha_ > 0 && beta_ > 0, "positive settings");
  }

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    Require(input.rank() == 4, "the input must have rank 4, not ", input.shape());
    ForEachRow(input, context.Output(input.shape()),
               [this](const float* x, float* out, Index length) { Normalize(x, out, length); });
  }

 private:
  void Normalize(const float* __restrict x, float* __restrict out, Index length) const {
    const Index radius = std::min(radius_, length - 1);
    std::fill_n(out, length, bias_);
    for (Index shift = -radius; shift <= radius; ++shift) {
      const Index end = std::min(length, length - shift);
      for (Index i = std::max<Index>(-shift, 0); i < end; ++i)
        out[i] += alpha_ * x[i + shift] * x[i + shift];
    }
    log_.apply(out, out, out, length);
    for (Index i = 0; i < length; ++i) out[i] *= -beta_;
    exp_.apply(out, out, out, length);
    for (Index i = 0; i < length; ++i) out[i] *= x[i];
  }

  const ElementwiseFunction& log_ = FindFunction(ChooseRoutines(), "Log");
  const ElementwiseFunction& exp_ = FindFunction(ChooseRoutines(), "Exp");
  Index radius_;
  float bias_, alpha_, beta_;
};

class SegmentSum : public Kernel {
 public:
  explicit SegmentSum(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor data = context.Input(0), ids = context.Input(1);
    const Index count = context.Input(2).OneInt("num_segments");
    Require(ids.rank() == 1 && data.rank() >= 1 && data.shape()[0] == ids.size(),
            "it needs one segment id for each row");
    Index last = -1;
    for (Index row = 0; row < ids.size(); ++row) {
      Require(ids.IntAt(row) >= std::max<Index>(last, 0),
              "segment ids must be sorted, and not negative");
      last = ids.IntAt(row);
    }
    Require(last < count, "segment id ", last, " is not less than ", count);
    const Tensor output = context.Output(Dims{count}.Then(data.shape().From(1)));
    std::fill_n(output.floats(), output.size(), 0.0f);
    const Index width = data.shape().From(1).Elements();
    for (Index begin = 0, end = 0; begin < ids.size() && width > 0; begin = end) {
      const Index id = ids.IntAt(begin);
      while (end < ids.size() && ids.IntAt(end) == id) ++end;
      ReduceMiddle(sum_, data.floats() + begin * width, 1, end - begin, width,
                   output.floats() + id * width);
    }
  }

 private:
  const Reducer& sum_ = ChooseRoutines().sum;
};

}  // namespace

void RegisterReductions() {
  REGISTER_KERNEL("SegmentSumV2", SegmentSum, Types::kFloat);
  REGISTER_KERNEL("Sum", Reduction, Types::kFloat);
  REGISTER_KERNEL("Mean", Reduction, Types::kFloat);
  REGISTER_KERNEL("Max", Reduction, Types::kFloat);
  REGISTER_KERNEL("Min", Reduction, Types::kFloat);
  REGISTER_KERNEL("Softmax", Softmax, Types::kFloat);
  REGISTER_KERNEL("LogSoftmax", Softmax, Types::kFloat);
  REGISTER_KERNEL("LRN", LocalResponseNorm, Types::kFloat);
  REGISTER_KERNEL("_HostLayerNorm", LayerNorm, Types::kNone);
}

}  // namespace cpu
