// Matrix products.
#include <cctype>

#include "compute/contraction.h"
#include "compute/weights.h"
#include "ops/fused.h"

namespace cpu {
namespace {

class MatMul : public Kernel {
 public:
  explicit MatMul(const Node& node)
      : is_batched_(node.op() != "MatMul"),
        broadcasts_(node.op() == "BatchMatMulV2"),
        transposes_a_(node.Bool(is_batched_ ? "adj_x" : "transpose_a")),
        transposes_b_(node.Bool(is_batched_ ? "adj_y" : "transpose_b")) {}

  void Compute(const Context& context) const override {
    const Tensor a = context.Input(0), b = context.Input(1);
    const auto require = [&](bool fits) {
      Require(fits, "cannot multiply ", a.shape(), " by ", b.shape());
    };
    require(is_batched_ ? a.rank() >= 2 && b.rank() >= 2 : a.rank() == 2 && b.rank() == 2);
    const Dims a_batch = a.shape().Before(a.rank() - 2), b_batch = b.shape().Before(b.rank() - 2);
    const Dims a_sizes = a.shape().From(a.rank() - 2), b_sizes = b.shape().From(b.rank() - 2);
    const Index rows = a_sizes[transposes_a_], columns = b_sizes[!transposes_b_];
    const Index depth = a_sizes[!transposes_a_];
    require(depth == b_sizes[transposes_b_] && (broadcasts_ || a_batch == b_batch));

    const Dims batch = Broadcast(a_batch, b_batch);
    const Tensor out = context.Output(batch.Then({rows, columns}));
    const int rank = out.rank();
    const Dims left = BroadcastStrides(a.shape(), rank), right = BroadcastStrides(b.shape(), rank);
    const Dims result = out.shape().Strides();
    Contraction product;
    // A batch of matrices by a single one is one tall product.
    Contraction::Axes& leading = b_batch.Elements() == 1 ? product.rows : product.batch;
    for (int axis = 0; axis < batch.size(); ++axis) {
      leading.Add(batch[axis], left[axis], right[axis], result[axis]);
    }
    product.rows.Add(rows, left[rank - 2 + transposes_a_], 0, columns);
    product.depth.Add(depth, left[rank - 1 - transposes_a_], right[rank - 2 + transposes_b_], 0);
    product.columns.Add(columns, 0, right[rank - 1 - transposes_b_], 1);
    product.Run(routines_, a.floats(), b.floats(), out.floats());
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  bool is_batched_, broadcasts_, transposes_a_, transposes_b_;
};

// Takes the equations of two operands in which each letter names one axis in two or three terms.
class Einsum : public Kernel {
 public:
  explicit Einsum(const Node& node) {
    const std::string equation = node.String("equation");
    const size_t comma = equation.find(','), arrow = equation.find("->");
    DeclineUnless(node.Int("N") == 2 && comma < arrow && arrow != kAbsent, "two operands");
    left_ = equation.substr(0, comma);
    right_ = equation.substr(comma + 1, arrow - comma - 1);
    result_ = equation.substr(arrow + 2);
    const std::string all = left_ + right_ + result_;
    for (const std::string* term : {&left_, &right_, &result_}) {
      for (char label : *term) {
        DeclineUnless(std::isalpha(static_cast<unsigned char>(label)) &&
                          term->find(label) == term->rfind(label) &&
                          all.find(label) != all.rfind(label),
                      "equations that are plain products");
      }
    }
  }

  void Compute(const Context& context) const override {
    const Tensor a = context.Input(0), b = context.Input(1);
    const auto require = [&](bool fits) {
      Require(fits, "shapes ", a.shape(), " and ", b.shape(), " do not fit ", left_, ",", right_);
    };
    require(a.rank() == static_cast<int>(left_.size()) &&
            b.rank() == static_cast<int>(right_.size()));
    const auto size_of = [&](char label) {
      const size_t in_a = left_.find(label), in_b = right_.find(label);
      require(in_a == kAbsent || in_b == kAbsent || a.shape()[in_a] == b.shape()[in_b]);
      return in_a != kAbsent ? a.shape()[in_a] : b.shape()[in_b];
    };
    Dims shape;
    for (char label : result_) shape.push_back(size_of(label));
    const Tensor out = context.Output(shape);

    const Dims left = a.shape().Strides(), right = b.shape().Strides(), result = shape.Strides();
    Contraction product;
    const auto add = [&](Contraction::Axes& axes, char label) {
      const auto stride = [label](const std::string& term, const Dims& strides) {
        return Has(term, label) ? strides[term.find(label)] : 0;
      };
      axes.Add(size_of(label), stride(left_, left), stride(right_, right), stride(result_, result));
    };
    for (char label : result_) {
      const bool in_a = Has(left_, label), in_b = Has(right_, label);
      add(in_a && in_b ? product.batch : in_a ? product.rows : product.columns, label);
    }
    for (char label : left_) {
      if (!Has(result_, label)) add(product.depth, label);
    }
    product.Run(routines_, a.floats(), b.floats(), out.floats());
  }

 private:
  static constexpr size_t kAbsent = std::string::npos;
  static bool Has(const std::string& term, char label) { return term.find(label) != kAbsent; }

  const Routines& routines_ = ChooseRoutines();
  std::string left_, right_, result_;
};

// Also _HostNarrowDense.
class Dense : public Kernel {
 public:
  explicit Dense(const Node& node) : Dense(node, WeightsOf(node)) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const int leading = input.rank() - summed_.size();
    Require(leading >= 0 && input.shape().From(leading) == summed_, "cannot multiply ",
            input.shape(), " by ", summed_.Then(made_));
    const auto compute = [&](const Epilogue& epilogue, float* out) {
      packed_->Multiply(input.floats(), input.size() / summed_.Elements(), epilogue, out);
    };
    finishing_.Run(context, input.shape().Before(leading).Then(made_), std::cref(compute));
  }

 private:
  struct Weights {
    Tensor tensor;
    Dims summed, made;
    bool is_transposed;
  };

  static Weights WeightsOf(const Node& node) {
    Tensor tensor = node.Constant("weights");
    const Dims shape = tensor.shape();
    const Index axes = node.Int("axes");
    const bool transposes = node.Bool("transpose");
    Require(
        tensor.size() > 0 && 0 < axes && axes < shape.size() && (!transposes || shape.size() == 2),
        "cannot sum over ", axes, " axes of weights of shape ", shape);
    if (transposes) return {std::move(tensor), {shape[1]}, {shape[0]}, true};
    return {std::move(tensor), shape.Before(axes), shape.From(axes), false};
  }

  Dense(const Node& node, const Weights& weights)
      : summed_(weights.summed),
        made_(weights.made),
        finishing_(routines_, node, made_.Elements()) {
    const Index rows = summed_.Elements(), columns = made_.Elements();
    const MatrixView matrix{weights.tensor.bytes(),
                            rows,
                            columns,
                            weights.is_transposed ? 1 : columns,
                            weights.is_transposed ? rows : 1,
                            FormatOf(weights.tensor.dtype())};
    const bool quantizes = node.Has("quantize") && node.Bool("quantize");
    packed_ = PackWeights(routines_, matrix, finishing_.scale(), quantizes, node.Int("weights_id"));
  }

  const Routines& routines_ = ChooseRoutines();
  Dims summed_, made_;
  Finishing finishing_;
  std::shared_ptr<const PackedWeights> packed_;
};

}  // namespace

void RegisterProducts() {
  REGISTER_KERNEL("MatMul", MatMul, Types::kFloat);
  REGISTER_KERNEL("BatchMatMul", MatMul, Types::kFloat);
  REGISTER_KERNEL("BatchMatMulV2", MatMul, Types::kFloat);
  REGISTER_KERNEL("Einsum", Einsum, Types::kFloat);
  REGISTER_KERNEL("_HostDense", Dense, Types::kNone);
  REGISTER_KERNEL("_HostNarrowDense", Dense, Types::kNone);
}

}  // namespace cpu
