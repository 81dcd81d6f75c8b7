// The gates of LSTM and GRU cells, after their products.
#include "compute/parallel.h"
#include "ops/kernel.h"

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
        const float* parts[4];
        for (int gate = 0; gate < 4; ++gate) parts[gate] = z[row] + order_[gate] * units;
        routines_.lstm_cell(parts, forget_bias_, c[row], new_c[row], new_h[row], units);
      }
    });
  }

 private:
  const Routines& routines_ = ChooseRoutines();
  std::vector<Index> order_;
  float forget_bias_;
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
  REGISTER_KERNEL("_HostGRUCell", GruCell, Types::kNone);
}

}  // namespace cpu
