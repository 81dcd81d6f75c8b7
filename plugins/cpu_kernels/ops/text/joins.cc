// Joining strings: across tensors, along axes, and into n-grams.
#include "ops/text/text.h"

namespace cpu {
namespace {

class StringJoin : public Kernel {
 public:
  explicit StringJoin(const Node& node) : separator_(node.String("separator")) {}

  void Compute(const Context& context) const override {
    std::vector<Tensor> inputs;
    Dims shape;
    for (int i = 0; i < context.inputs(); ++i) {
      const Dims& own = inputs.emplace_back(context.Input(i)).shape();
      Require(own.empty() || shape.empty() || own == shape, "the inputs' shapes differ: ", shape,
              ", ", own);
      if (!own.empty()) shape = own;
    }
    const Index count = shape.Elements();
    Joiner joiner(separator_);
    joiner.Expect(1.0 * count * inputs.size());
    for (Index i = 0; i < count; ++i) {
      for (const Tensor& input : inputs) joiner.Add(Strings(input)[input.rank() > 0 ? i : 0]);
      joiner.End();
    }
    joiner.Output(context, 0, shape);
  }

 private:
  std::string separator_;
};

class ReduceJoin : public Kernel {
 public:
  explicit ReduceJoin(const Node& node)
      : separator_(node.String("separator")), keeps_dims_(node.Bool("keep_dims")) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims given = context.Input(1).Ints();
    // The first axis named varies fastest.
    Dims joined, kept, shape, is_joined = Dims::Filled(input.rank(), false);
    for (int i = given.size() - 1; i >= 0; --i) {
      joined.push_back(PositiveAxis(given[i], input.rank()));
      Require(!is_joined[joined.back()], "the axes ", given, " name one dimension twice");
      is_joined[joined.back()] = true;
    }
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (!is_joined[axis]) kept.push_back(axis);
      if (!is_joined[axis] || keeps_dims_)
        shape.push_back(is_joined[axis] ? 1 : input.shape()[axis]);
    }
    const Dims order = kept.Then(joined), sizes = input.shape().Picked(order);
    const Dims strides = input.shape().Strides().Picked(order);
    const Index count = shape.Elements(), length = input.shape().Picked(joined).Elements();
    const Strings strings(input);
    Joiner joiner(separator_);
    joiner.Expect(count);
    for (Index i = 0; i < count; ++i) {
      for (Index j = 0; j < length; ++j)
        joiner.Add(strings[OffsetAt(i * length + j, sizes, strides)]);
      joiner.End();
    }
    joiner.Output(context, 0, shape);
  }

 private:
  std::string separator_;
  bool keeps_dims_;
};

class StringNGrams : public Kernel {
 public:
  explicit StringNGrams(const Node& node)
      : separator_(node.String("separator")),
        left_(node.String("left_pad")),
        right_(node.String("right_pad")),
        widths_(node.IntList("ngram_widths")),
        pad_width_(node.Int("pad_width")),
        preserves_short_(node.Bool("preserve_short_sequences")) {
    const auto is_usual = [](Index width) { return 0 < width && width <= INT32_MAX; };
    DeclineUnless(std::all_of(widths_.begin(), widths_.end(), is_usual) && pad_width_ <= INT32_MAX,
                  "widths that are positive and fit in int32");
  }

  void Compute(const Context& context) const override {
    const Tensor data = context.Input(0), given = context.Input(1);
    const Splits splits = given.size() > 0 ? CheckedSplits(given, data.size()) : Splits{0};
    const Strings strings(data);
    Joiner joiner(separator_);
    Splits ends{0};
    Texts tokens;
    for (Index row = 0; row < RowCount(splits); ++row) {
      tokens.clear();
      for (Index i = splits[row]; i < splits[row + 1]; ++i) tokens.push_back(strings[i]);
      for (Index width : widths_) {
        if (splits.back() > 0) AddGrams(tokens, width, joiner);
      }
      if (preserves_short_ && joiner.size() == ends.back() && !tokens.empty()) {
        AddGrams(tokens, tokens.size() + 2 * std::max<Index>(pad_width_, 0), joiner);
      }
      ends.push_back(joiner.size());
    }
    joiner.Output(context, 0, {joiner.size()});
    OutputInts(context, 1, given.shape(), ends.data());
  }

 private:
  void AddGrams(const Texts& tokens, Index width, Joiner& joiner) const {
    const Index pads = pad_width_ < 0 ? width - 1 : std::min(pad_width_, width - 1);
    const Index length = tokens.size(), count = length + 2 * pads - width + 1;
    joiner.Expect(1.0 * count * width);
    for (Index start = -pads; start < count - pads; ++start) {
      for (Index i = start; i < start + width; ++i) {
        joiner.Add(i < 0 ? left_ : i >= length ? right_ : tokens[i]);
      }
      joiner.End();
    }
  }

  std::string separator_, left_, right_;
  std::vector<Index> widths_;
  Index pad_width_;
  bool preserves_short_;
};

}  // namespace

void RegisterJoins() {
  REGISTER_KERNEL("StringJoin", StringJoin, Types::kNone);
  REGISTER_KERNEL("ReduceJoin", ReduceJoin, Types::kNone);
  REGISTER_KERNEL("StringNGrams", StringNGrams, Types::kNone);
}

}  // namespace cpu
