// Reductions over the rows that share a segment id, as embedding look-ups use them.
#include <cmath>
#include <limits>

#include "ops/sparse/sparse.h"

namespace cpu {
namespace {

bool Mentions(const Node& node, std::string_view word) {
  return node.op().find(word) != std::string_view::npos;
}

// Segment*, UnsortedSegment* and SparseSegment*, which differ in how they name each segment's rows.
class SegmentReduction : public Kernel {
 public:
  explicit SegmentReduction(const Node& node)
      : is_sparse_(Mentions(node, "Sparse")),
        is_sorted_(!Mentions(node, "Unsorted")),
        combiner_(Mentions(node, "Max")     ? kMax
                  : Mentions(node, "Min")   ? kMin
                  : Mentions(node, "Mean")  ? kMean
                  : Mentions(node, "SqrtN") ? kSqrtN
                                            : kSum) {}

  void Compute(const Context& context) const override {
    const Tensor data = context.Input(0), id_tensor = context.Input(1 + is_sparse_);
    const std::vector<Index> ids = id_tensor.AllInts();
    std::vector<Index> rows;
    if (is_sparse_) {
      const Tensor indices = context.Input(1);
      Require(data.rank() > 0 && indices.rank() == 1 && indices.shape() == id_tensor.shape(),
              "indices and segment_ids must be vectors of one length, and data must have rows");
      rows = CheckedIndices(indices, data.shape()[0]);
    } else {
      Require(data.rank() >= id_tensor.rank() && (!is_sorted_ || id_tensor.rank() == 1) &&
                  data.shape().Before(id_tensor.rank()) == id_tensor.shape(),
              "segment_ids of shape ", id_tensor.shape(), " do not suit data of shape ",
              data.shape());
    }
    Index last = -1;
    for (Index id : ids) {
      Require(!is_sorted_ || id >= std::max<Index>(last, 0),
              "segment ids must be sorted, and not negative");
      last = std::max(last, id);
    }
    const int counted = 2 + is_sparse_;
    const Index segments = context.inputs() > counted
                               ? context.Input(counted).OneInt("num_segments")
                               : std::min(last, kMaxSize) + 1;
    const Dims element = data.shape().From(id_tensor.rank());
    const Tensor out = context.Output(Dims{segments}.Then(element));
    Require(last < segments, "segment id ", last, " is not less than ", segments);
    if (out.size() == 0) return;

    // A counting sort of the rows by segment. A negative id drops its row.
    Splits splits(segments + 2);
    for (Index id : ids) splits[std::max<Index>(id, 0) + 2] += id >= 0;
    for (size_t i = 1; i < splits.size(); ++i) splits[i] += splits[i - 1];
    std::vector<Index> members(splits.back());
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] >= 0) members[splits[ids[i] + 1]++] = is_sparse_ ? rows[i] : i;
    }
    splits.pop_back();
    WithWideReal(data.dtype(), [&](auto zero) {
      using T = decltype(zero);
      Reduce(data.data<T>(), element.Elements(), splits, members, out.data<T>());
    });
  }

 private:
  enum Combiner { kSum, kMean, kSqrtN, kMax, kMin };

  template <typename T>
  void Reduce(const T* data, Index width, const Splits& splits, const std::vector<Index>& members,
              T* out) const {
    const double work = (1.0 * members.size() / RowCount(splits) + 1) * (width + 8);
    ParallelRanges(RowCount(splits), work, [&](Index begin, Index end) {
      for (Index segment = begin; segment < end; ++segment) {
        ReduceOne(data, width, members.data() + splits[segment],
                  splits[segment + 1] - splits[segment], out + segment * width);
      }
    });
  }

  template <typename T>
  void ReduceOne(const T* data, Index width, const Index* rows, Index count, T* out) const {
    const auto fold = [&](T start, auto combine) {
      // Only the unsorted ops start from the extreme finite value, as in TensorFlow.
      const bool starts_with_row = is_sorted_ && count > 0;
      if (starts_with_row) std::copy_n(data + rows[0] * width, width, out);
      if (!starts_with_row) std::fill_n(out, width, is_sorted_ ? 0 : start);
      for (Index i = starts_with_row; i < count; ++i) {
        const T* row = data + rows[i] * width;
        for (Index j = 0; j < width; ++j) out[j] = combine(out[j], row[j]);
      }
    };
    using Limits = std::numeric_limits<T>;
    if (combiner_ == kMax)
      return fold(Limits::lowest(), [](T a, T b) { return b > a || b != b ? b : a; });
    if (combiner_ == kMin)
      return fold(Limits::max(), [](T a, T b) { return b < a || b != b ? b : a; });
    fold(0, [](T a, T b) { return WrappingSum(a, b); });
    if (combiner_ == kSum || count < 2) return;
    const T divisor = combiner_ == kMean ? count : std::sqrt(count);
    for (Index j = 0; j < width; ++j) out[j] /= divisor;
  }

  bool is_sparse_, is_sorted_;
  Combiner combiner_;
};

class SparseDenseProduct : public Kernel {
 public:
  explicit SparseDenseProduct(const Node& node)
      : adjoint_a_(node.Bool("adjoint_a")), adjoint_b_(node.Bool("adjoint_b")) {}

  void Compute(const Context& context) const override {
    const Tensor indices = context.Input(0), values = context.Input(1), shape = context.Input(2);
    const Tensor b = context.Input(3);
    CheckSparse(indices, values.shape(), shape);
    const Dims a = shape.Ints();
    Require(a.size() == 2 && b.rank() == 2 && a[!adjoint_a_] == b.shape()[adjoint_b_],
            "cannot multiply ", a, " by ", b.shape());
    const std::vector<Index> coordinates = indices.AllInts();
    OffsetsIn(a, coordinates, values.size());
    const Index width = b.shape()[!adjoint_b_], depth = b.shape()[adjoint_b_];
    const Tensor product = context.Output({a[adjoint_a_], width});
    const float *factors = values.floats(), *dense = b.floats();
    float* const out = product.floats();
    std::fill_n(out, product.size(), 0.0f);
    for (Index i = 0, count = values.size(); i < count; ++i) {
      float* sums = out + coordinates[2 * i + adjoint_a_] * width;
      const Index k = coordinates[2 * i + !adjoint_a_];
      const float factor = factors[i];
      if (adjoint_b_) {
        for (Index j = 0; j < width; ++j) sums[j] += factor * dense[j * depth + k];
      } else {
        for (Index j = 0; j < width; ++j) sums[j] += factor * dense[k * width + j];
      }
    }
  }

 private:
  bool adjoint_a_, adjoint_b_;
};

}  // namespace

void RegisterSegments() {
  using Reduction = SegmentReduction;
  REGISTER_KERNEL("SegmentSum", Reduction, Types::kWideReal);
  REGISTER_KERNEL("SegmentMean", Reduction, Types::kFloat);
  REGISTER_KERNEL("SegmentMax", Reduction, Types::kWideReal);
  REGISTER_KERNEL("SegmentMin", Reduction, Types::kWideReal);
  REGISTER_KERNEL("UnsortedSegmentSum", Reduction, Types::kWideReal);
  REGISTER_KERNEL("UnsortedSegmentMax", Reduction, Types::kWideReal);
  REGISTER_KERNEL("UnsortedSegmentMin", Reduction, Types::kWideReal);
  REGISTER_KERNEL("SparseSegmentSum", Reduction, Types::kFloat);
  REGISTER_KERNEL("SparseSegmentMean", Reduction, Types::kFloat);
  REGISTER_KERNEL("SparseSegmentSqrtN", Reduction, Types::kFloat);
  REGISTER_KERNEL("SparseSegmentSumWithNumSegments", Reduction, Types::kFloat);
  REGISTER_KERNEL("SparseSegmentMeanWithNumSegments", Reduction, Types::kFloat);
  REGISTER_KERNEL("SparseSegmentSqrtNWithNumSegments", Reduction, Types::kFloat);
  REGISTER_KERNEL("SparseTensorDenseMatMul", SparseDenseProduct, Types::kFloat);
}

}  // namespace cpu
