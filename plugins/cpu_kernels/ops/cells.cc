// LSTM and GRU cells.
#include "compute/parallel.h"
#include "compute/weights.h"
#include "ops/fused.h"

namespace cpu {
namespace {

constexpr Index kWorkOfAUnit = 16;

// The shape of the new state. Each operand has so many values for a unit, and may have a single
// row.
Dims StateShape(const Tensor& state, Index gates, std::initializer_list<const Tensor*> products) {
  Require(state.rank() == 2, "the state must be a matrix, not of shape ", state.shape());
  Dims shape = state.shape();
  for (const Tensor* product : products) {
    Require(product->rank() == 2 && product->shape()[1] == gates * shape[1], "gates of shape ",
            product->shape(), " do not suit a state of shape ", state.shape());
    shape = Broadcast(shape, {product->shape()[0], 1});
  }
  return shape;
}

struct CellRows {
  explicit CellRows(const Tensor& matrix)
      : data(matrix.floats()), stride(matrix.shape()[0] == 1 ? 0 : matrix.shape()[1]) {}
  float* operator[](Index row) const { return data + row * stride; }
  float* data;
  Index stride;
};

class LstmCell : public Kernel {
 public:
  explicit LstmCell(const Node& node)
      : order_(node.IntList("order")), forget_bias_(node.Float("forget_bias")) {
    const Index all[] = {0, 1, 2, 3};
    Require(std::is_permutation(order_.begin(), order_.end(), all, all + 4),
            "order must have each of 0, 1, 2 and 3 once");
  }

  void Compute(const Context& context) const override {
    const Tensor gates = context.Input(0), state = context.Input(1);
    const Dims shape = StateShape(state, 4, {&gates});
    const Tensor output = context.Output(shape, 0), new_state = context.Output(shape, 1);
    if (output.size() == 0) return;
    const CellRows z(gates), c(state), new_c(new_state), new_h(output);
    const Index units = shape[1];
    ParallelRanges(shape[0], kWorkOfAUnit * units, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        Advance(z[row], c[row], new_c[row], new_h[row], units);
      }
    });
  }

 protected:
  // `gates` has the four gates of so many units, one after another.
  void Advance(const float* gates, const float* c, float* new_c, float* new_h, Index units) const {
    const float* parts[4];
    for (int gate = 0; gate < 4; ++gate) parts[gate] = gates + order_[gate] * units;
    routines_.lstm_cell(parts, forget_bias_, c, new_c, new_h, units);
  }

  const Routines& routines_ = ChooseRoutines();

 private:
  std::vector<Index> order_;
  float forget_bias_;
};

// A cell with its recurrent product. For a small batch each thread takes some of the units, from
// their weights to their new state, so that only the state passes between the threads' caches.
class LstmStep : public LstmCell {
 public:
  explicit LstmStep(const Node& node) : LstmCell(node) {
    const Tensor weights = node.Constant("weights");
    Require(weights.rank() == 2 && weights.size() > 0 && weights.shape()[1] % 4 == 0,
            "weights of shape ", weights.shape(), " do not make four gates");
    depth_ = weights.shape()[0];
    units_ = weights.shape()[1] / 4;
    bias_ = PerChannel(node, "bias", 4 * units_);
    const MatrixView matrix{weights.unaligned_floats(), depth_, 4 * units_, 4 * units_, 1};
    packed_ = PackWeights(routines_, matrix, PerChannel(node, "scale", 4 * units_).data(), false,
                          node.Int("weights_id"));
  }

  void Compute(const Context& context) const override {
    const Tensor previous = context.Input(0), given = context.Input(1), state = context.Input(2);
    Dims shape = StateShape(state, 4, {&given});
    Require(previous.rank() == 2 && previous.shape()[1] == depth_ && shape[1] == units_,
            "states of shapes ", previous.shape(), " and ", state.shape(),
            " do not suit the weights");
    if (previous.shape()[0] != shape[0]) shape = Broadcast(shape, {previous.shape()[0], 1});
    const Tensor output = context.Output(shape, 0), new_state = context.Output(shape, 1);
    const Index rows = shape[0];
    if (rows == 0) return;
    const CellRows h(previous), of_input(given), c(state), new_c(new_state), new_h(output);
    const Product& product = *packed_->product();
    const Index width = product.right().columns(0);
    // Units are divided only between panels.
    const Index pieces = units_ % width == 0 ? units_ / width : 1;
    const Index panels_of_gate = product.right().count() / 4;

    const auto run_part = [&](Interval some_rows, Interval some) {
      const Index first = some.begin * width, count = (some.end - some.begin) * (units_ / pieces);
      const Index block = std::min(some_rows.end - some_rows.begin, kBlockRows);
      const Scratch gates(block * 4 * count);
      for (Index top = some_rows.begin; top < some_rows.end; top += block) {
        const Interval these{top, std::min(top + block, some_rows.end)};
        const LeftRows left = LeftRows::OfMatrix(h.data, rows, h.stride);
        const Epilogue biased{bias_.data(), nullptr, {}};
        if (count == units_) {
          product.RunPart(left, these, {0, product.right().count()}, biased, gates.data(),
                          4 * count);
        }
        for (int gate = 0; count < units_ && gate < 4; ++gate) {
          const Interval panels{gate * panels_of_gate + some.begin,
                                gate * panels_of_gate + some.end};
          product.RunPart(left, these, panels, biased, gates.data() + gate * count, 4 * count);
        }
        for (Index row = these.begin; row < these.end; ++row) {
          float* const sums = gates.data() + (row - top) * 4 * count;
          for (int gate = 0; gate < 4; ++gate) {
            float* const sum = sums + gate * count;
            add_.apply(sum, of_input[row] + gate * units_ + first, sum, count);
          }
          Advance(sums, c[row] + first, new_c[row] + first, new_h[row] + first, count);
        }
      }
    };
    const double products = std::max<double>(rows, 4) * 4 * units_ * (depth_ + 32);
    const auto on_threads = [&] {
      ForEachPart(routines_, rows, 4 * units_, pieces, products, std::cref(run_part));
    };
    // More rows may be split among other tiles, which changes the order of their sums.
    if (rows > routines_.tile_rows) return on_threads();
    const auto alone = [&] { run_part({0, rows}, {0, pieces}); };
    trial_.Run(std::cref(on_threads), std::cref(alone));
  }

 private:
  static constexpr Index kBlockRows = 60;

  const ElementwiseFunction& add_ = FindFunction(routines_, "Add");
  Index depth_, units_;
  Floats bias_;
  std::shared_ptr<const PackedWeights> packed_;
  mutable ThreadTrial trial_;
};

class GruCell : public Kernel {
 public:
  explicit GruCell(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor first = context.Input(0), second = context.Input(1), state = context.Input(2);
    const Dims shape = StateShape(state, 3, {&first, &second});
    const Tensor output = context.Output(shape);
    if (output.size() == 0) return;
    const CellRows of_input(first), of_state(second), h(state), new_h(output);
    ParallelRanges(shape[0], kWorkOfAUnit * shape[1], [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        routines_.gru_cell(of_input[row], of_state[row], h[row], new_h[row], shape[1]);
      }
    });
  }

 private:
  const Routines& routines_ = ChooseRoutines();
};

}  // namespace

void RegisterCells() {
  REGISTER_KERNEL("_HostLSTMCell", LstmCell, Types::kNone);
  REGISTER_KERNEL("_HostLSTMStep", LstmStep, Types::kNone);
  REGISTER_KERNEL("_HostGRUCell", GruCell, Types::kNone);
}

}  // namespace cpu
