// Bin counts, of dense, sparse and ragged rows, and running sums.
#include "ops/sparse/sparse.h"

namespace cpu {
namespace {

class Bincount : public Kernel {
 public:
  explicit Bincount(const Node& node)
      : op_(node.op()), is_binary_(op_ != "Bincount" && node.Bool("binary_output")) {}

  void Compute(const Context& context) const override {
    const int inputs = context.inputs();
    const Tensor values = context.Input(inputs > 3), size = context.Input(inputs - 2);
    const Tensor weights = context.Input(inputs - 1);
    RequireScalar(size, "size");
    const bool is_flat = op_ == "RaggedBincount";
    Require(weights.size() == 0 ||
                (is_flat ? weights.size() == values.size() : weights.shape() == values.shape()),
            "weights must have shape ", values.shape(), ", not ", weights.shape());
    Dims shape;
    const std::vector<Index> rows = RowsOf(context, values, shape), ids = values.AllInts();
    const Index bins = size.IntAt(0);
    const Tensor result = context.Output(shape.Then({bins}));
    WithWideReal(result.dtype(), [&](auto zero) {
      using T = decltype(zero);
      const T* amounts = weights.size() > 0 ? weights.data<T>() : nullptr;
      T* out = result.data<T>();
      ParallelRanges(result.size(), 1,
                     [&](Index begin, Index end) { std::fill(out + begin, out + end, zero); });
      for (size_t i = 0; i < ids.size(); ++i) {
        Require(ids[i] >= 0, "the values to count cannot be negative");
        if (ids[i] >= bins) continue;
        T& bin = out[rows[i] * bins + ids[i]];
        bin = is_binary_ ? 1 : WrappingSum<T>(bin, amounts ? amounts[i] : 1);
      }
    });
  }

 private:
  // The row of each value. `shape` gets the number of rows, unless the result is a vector.
  std::vector<Index> RowsOf(const Context& context, const Tensor& values, Dims& shape) const {
    std::vector<Index> rows(values.size());
    if (op_ == "DenseBincount") {
      Require(values.rank() <= 2, "input must have rank 2 at most, not ", values.rank());
      if (values.rank() < 2) return rows;
      shape = values.shape().Before(1);
      for (size_t i = 0; i < rows.size(); ++i) rows[i] = i / values.shape()[1];
    } else if (op_ == "RaggedBincount") {
      const Splits splits = CheckedSplits(context.Input(0), values.size());
      shape = {RowCount(splits)};
      for (Index row = 0; row < shape[0]; ++row) {
        std::fill(rows.begin() + splits[row], rows.begin() + splits[row + 1], row);
      }
    } else if (op_ == "SparseBincount") {
      const Tensor indices = context.Input(0), dense_shape = context.Input(2);
      CheckSparse(indices, values.shape(), dense_shape);
      const Dims dims = dense_shape.Ints();
      const std::vector<Index> coordinates = indices.AllInts();
      OffsetsIn(dims, coordinates, values.size());
      if (dims.size() < 2) return rows;
      shape = dims.Before(1);
      for (size_t i = 0; i < rows.size(); ++i) rows[i] = coordinates[i * dims.size()];
    }
    return rows;
  }

  std::string_view op_;
  bool is_binary_;
};

class Cumsum : public Kernel {
 public:
  explicit Cumsum(const Node& node)
      : is_exclusive_(node.Bool("exclusive")), is_reversed_(node.Bool("reverse")) {}

  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0);
    const int axis = PositiveAxis(context.Input(1).OneInt("axis"), x.rank());
    const Tensor result = context.Output(x.shape());
    if (x.size() == 0) return;
    const Index length = x.shape()[axis], inner = x.shape().From(axis + 1).Elements();
    const Index block = length * inner, step = is_reversed_ ? -inner : inner;
    WithWideReal(x.dtype(), [&](auto zero) {
      using T = decltype(zero);
      const T* in = x.data<T>();
      T* out = result.data<T>();
      ParallelRanges(x.size() / block, block, [&](Index begin, Index end) {
        for (Index outer = begin; outer < end; ++outer) {
          Index at = outer * block + (is_reversed_ ? block - inner : 0);
          for (Index j = at; j < at + inner; ++j) out[j] = is_exclusive_ ? zero : in[j];
          for (Index i = 1; i < length; ++i, at += step) {
            const T* added = in + (is_exclusive_ ? at : at + step);
            for (Index j = 0; j < inner; ++j)
              out[at + step + j] = WrappingSum(out[at + j], added[j]);
          }
        }
      });
    });
  }

 private:
  bool is_exclusive_, is_reversed_;
};

}  // namespace

void RegisterCounts() {
  REGISTER_KERNEL("Bincount", Bincount, Types::kWideReal);
  REGISTER_KERNEL("DenseBincount", Bincount, Types::kWideReal);
  REGISTER_KERNEL("RaggedBincount", Bincount, Types::kWideReal);
  REGISTER_KERNEL("SparseBincount", Bincount, Types::kWideReal);
  REGISTER_KERNEL("Cumsum", Cumsum, Types::kWideReal);
}

}  // namespace cpu
