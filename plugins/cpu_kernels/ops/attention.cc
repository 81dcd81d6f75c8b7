// _HostAttention: reads each operand by its layout, and checks that the sizes agree.
#include "compute/attention.h"

#include <optional>

#include "ops/fused.h"

namespace cpu {
namespace {

// What each axis of a tensor stands for. docs/cpu-kernels.md lists the labels.
class Layout {
 public:
  // `matrix` has the labels of the rows and the columns.
  Layout(std::string labels, std::string_view matrix, Index batch_rank)
      : labels_(std::move(labels)) {
    std::string wanted;
    for (Index axis = 0; axis < batch_rank; ++axis) wanted += static_cast<char>('a' + axis);
    for (char label : wanted += matrix) axes_.push_back(labels_.find(label));
    const Index digits = std::count_if(labels_.begin(), labels_.end(), IsDigit);
    Require(std::count(axes_.begin(), axes_.end(), -1) == 0 && rank() == axes_.size() + digits,
            "the layout ", labels_, " must have each of ", wanted, " once");
  }

  bool is_plain() const { return rank() == axes_.size(); }
  bool has_dense_rows() const { return axes_.back() == rank() - 1; }

  // In the order of the batch, the rows and the columns.
  Dims Sizes(const Tensor& tensor) const {
    bool fits = tensor.rank() == rank();
    for (int axis = 0; fits && axis < rank(); ++axis) {
      fits = !IsDigit(labels_[axis]) || labels_[axis] - '0' < tensor.shape()[axis];
    }
    Require(fits, "the shape ", tensor.shape(), " does not fit the layout ", labels_);
    return tensor.shape().Picked(axes_);
  }

  // The reverse of Sizes.
  Dims Shape(const Dims& sizes) const {
    Dims shape = sizes;
    for (int i = 0; i < axes_.size(); ++i) shape[axes_[i]] = sizes[i];
    return shape;
  }

  template <typename T>
  Matrices<T> Read(const Tensor& tensor) const {
    const Dims strides = BroadcastStrides(tensor.shape(), rank());
    T* data = tensor.data<T>();
    for (int axis = 0; axis < rank() && tensor.size() > 0; ++axis) {
      if (IsDigit(labels_[axis])) data += (labels_[axis] - '0') * strides[axis];
    }
    return AsMatrices(data, tensor.shape().Picked(axes_), strides.Picked(axes_));
  }

  template <typename T>
  static Matrices<T> AsMatrices(T* data, const Dims& sizes, const Dims& strides) {
    const int rows = sizes.size() - 2;
    return {data, strides.Before(rows), sizes[rows], sizes.back(), strides[rows], strides.back()};
  }

 private:
  static bool IsDigit(char label) { return '0' <= label && label <= '9'; }
  int rank() const { return labels_.size(); }

  std::string labels_;
  Dims axes_;
};

class AttentionKernel : public Kernel {
 public:
  explicit AttentionKernel(const Node& node)
      : pieces_(node.Int("num_pieces")),
        terms_(node.Int("num_terms")),
        broadcasts_(node.Bool("broadcast")),
        fill_(node.Float("fill")) {
    const std::vector<std::string> given = node.StringList("layouts");
    Require(static_cast<Index>(given.size()) == 2 * pieces_ + 2,
            "there must be a layout for the queries, each piece and the output");
    rank_ = given.back().size();
    Require(2 <= rank_ && rank_ <= 10, "the output must have 2 to 10 axes");
    for (Index i = 0; i < 2 * pieces_ + 2; ++i) {
      const char* matrix = i == 0 ? "TD" : i <= pieces_ ? "SD" : i <= 2 * pieces_ ? "SE" : "TE";
      layouts_.emplace_back(given[i], matrix, rank_ - 2);
    }
    Require(layouts_.back().is_plain(), "the layout of the output cannot have digits");
    DeclineUnless(layouts_.front().has_dense_rows() && layouts_.back().has_dense_rows(),
                  "queries and outputs whose last axis is the depth");
    if (!node.StringList("steps").empty()) adjust_ = ChainOf(node, 1 + terms_);
  }

  void Compute(const Context& context) const override {
    std::vector<Tensor> inputs;
    inputs.reserve(context.inputs());
    for (int i = 0; i < context.inputs(); ++i) inputs.push_back(context.Input(i));
    const Dims sizes = OutputSizes(inputs);
    const Tensor out = context.Output(layouts_.back().Shape(sizes));
    if (out.size() == 0) return;

    Attention attention;
    attention.batch = sizes.Before(rank_ - 2);
    attention.queries = layouts_[0].Read<const float>(inputs[0]);
    attention.out = layouts_.back().Read<float>(out);
    attention.adjust = adjust_ ? &*adjust_ : nullptr;
    attention.fill = fill_;
    Index i = 1;
    for (; i <= 2 * pieces_; ++i) {
      const Matrices<const float> piece = layouts_[i].Read<const float>(inputs[i]);
      if (piece.rows > 0) (i <= pieces_ ? attention.keys : attention.values).push_back(piece);
    }
    for (; i <= 2 * pieces_ + terms_; ++i)
      attention.terms.push_back(AgainstScores<const float>(inputs[i]));
    for (; i < context.inputs(); ++i)
      attention.keep.push_back(AgainstScores<const uint8_t>(inputs[i]));
    if (attention.values.empty()) {
      std::fill_n(out.floats(), out.size(), 0.0f);
      return;
    }
    // A mask may broadcast the scores of a single key. Its stride is 0, so it simply repeats.
    if (attention.keys.size() == 1 && attention.keys[0].rows == 1) {
      attention.keys[0].rows = JoinedSizes(inputs, 1 + pieces_)[rank_ - 2];
    }
    attention.Run(routines_);
  }

 private:
  // The sizes of the pieces that begin at this input, when they are joined.
  Dims JoinedSizes(const std::vector<Tensor>& inputs, Index first) const {
    Dims joined = layouts_[first].Sizes(inputs[first]);
    for (Index i = first + 1; i < first + pieces_; ++i) {
      Dims sizes = layouts_[i].Sizes(inputs[i]);
      sizes[rank_ - 2] = joined[rank_ - 2] += sizes[rank_ - 2];
      Require(sizes == joined, "shapes ", inputs[first].shape(), " and ", inputs[i].shape(),
              " cannot be joined");
    }
    return joined;
  }

  Dims OutputSizes(const std::vector<Tensor>& inputs) const {
    const int rows = rank_ - 2;
    const Dims q = layouts_[0].Sizes(inputs[0]);
    const Dims k = JoinedSizes(inputs, 1), v = JoinedSizes(inputs, 1 + pieces_);
    const auto require = [&](bool fits) {
      Require(fits, "queries ", q, ", keys ", k, " and values ", v, " do not fit each other");
    };
    require(q.back() == k.back() && (broadcasts_ || q.Before(rows) == k.Before(rows)));
    Dims scores = Broadcast(q.Before(rows), k.Before(rows)).Then({q[rows], k[rows]});
    for (size_t i = 1 + 2 * pieces_; i < inputs.size(); ++i) {
      scores = Broadcast(scores, inputs[i].shape());
      Require(scores.size() == rank_, "a mask of shape ", inputs[i].shape(), " has too many axes");
    }
    require(scores.back() == v[rows] && (broadcasts_ || scores.Before(rows) == v.Before(rows)));
    return Broadcast(scores.Before(rows), v.Before(rows)).Then({scores[rows], v.back()});
  }

  template <typename T>
  Matrices<T> AgainstScores(const Tensor& tensor) const {
    const Dims sizes = Dims::Filled(rank_ - tensor.rank(), 1).Then(tensor.shape());
    return Layout::AsMatrices(tensor.data<T>(), sizes, BroadcastStrides(sizes, rank_));
  }

  const Routines& routines_ = ChooseRoutines();
  Index pieces_, terms_;
  bool broadcasts_;
  float fill_;
  int rank_;
  std::vector<Layout> layouts_;  // Of the queries, the keys, the values and the output.
  std::optional<Program> adjust_;
};

}  // namespace

void RegisterAttention() { REGISTER_KERNEL("_HostAttention", AttentionKernel, Types::kNone); }

}  // namespace cpu
