// Gather and GatherV2.
#include <cstring>

#include "compute/parallel.h"
#include "ops/kernel.h"

namespace cpu {
namespace {

// A copy, since the caller's array could change after it has been checked.
std::vector<Index> CheckedIndices(const Tensor& indices, Index limit) {
  std::vector<Index> values = WithIntegerType(indices.dtype(), [&](auto zero) {
    const auto* first = indices.data<decltype(zero)>();
    return std::vector<Index>(first, first + indices.size());
  });
  for (Index value : values) {
    Require(0 <= value && value < limit, "indices holds ", value, ", which is not in [0, ", limit,
            ")");
  }
  return values;
}

void GatherRows(const char* table, const Index* rows, Index count, Index row_bytes, char* out) {
  const auto copy = [=](auto bytes) {
    for (Index i = 0; i < count; ++i) std::memcpy(out + i * bytes, table + rows[i] * bytes, bytes);
  };
  if (row_bytes > 16 || __builtin_popcountll(row_bytes) != 1) return copy(row_bytes);
  // With a constant size, memcpy is one instruction.
  WithWord(row_bytes, [&](auto word) { copy(std::integral_constant<Index, sizeof(word)>()); });
}

class Gather : public Kernel {
 public:
  explicit Gather(const Node& node)
      : batch_dims_(node.op() == "GatherV2" ? node.Int("batch_dims") : 0) {}

  void Compute(const Context& context) const override {
    const Tensor params = context.Input(0), indices = context.Input(1);
    const Index given_axis = context.inputs() > 2 ? context.Input(2).OneInt("axis") : 0;
    const int axis = PositiveAxis(given_axis, params.rank());
    const Index batch = batch_dims_ < 0 ? batch_dims_ + indices.rank() : batch_dims_;
    Require(0 <= batch && batch <= std::min(axis, indices.rank()) &&
                params.shape().Before(batch) == indices.shape().Before(batch),
            "batch_dims ", batch_dims_, " does not suit axis ", axis, ", params of shape ",
            params.shape(), " and indices of shape ", indices.shape());
    const Dims before = params.shape().Before(axis), after = params.shape().From(axis + 1);
    const Dims picked = indices.shape().From(batch);
    const Tensor out = context.Output(before.Then(picked).Then(after));
    if (out.size() == 0) return;

    // `params` is a stack of tables with `limit` rows, and each table gives `count` of them.
    const Index limit = params.shape()[axis], count = picked.Elements(), length = after.Elements();
    const Index tables_per_batch = before.From(batch).Elements();
    const Index row_bytes = length * params.element_size();
    const std::vector<Index> rows = CheckedIndices(indices, limit);
    const char* from = params.bytes();
    char* to = out.bytes();
    ParallelRanges(before.Elements() * count, length + 8, [&](Index begin, Index end) {
      while (begin < end) {
        const Index table = begin / count, first = begin % count;
        const Index taken = std::min(count - first, end - begin);
        GatherRows(from + table * limit * row_bytes,
                   &rows[table / tables_per_batch * count + first], taken, row_bytes,
                   to + begin * row_bytes);
        begin += taken;
      }
    });
  }

 private:
  Index batch_dims_;
};

}  // namespace

void RegisterGather() {
  REGISTER_KERNEL("Gather", Gather, Types::kPlain, {"Tparams"});
  REGISTER_KERNEL("GatherV2", Gather, Types::kPlain, {"Tparams"});
}

}  // namespace cpu
