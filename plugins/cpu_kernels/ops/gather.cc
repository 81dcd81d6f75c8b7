// Gather, GatherV2 and GatherNd.
#include "compute/parallel.h"
#include "ops/rows.h"

namespace cpu {
namespace {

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
    if (params.is_string()) {
      const auto row_of = [&](Index i) {
        return i / count * limit + rows[i / count / tables_per_batch * count + i % count];
      };
      return TakeStrings(params, length, row_of, out);
    }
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

class GatherNd : public Kernel {
 public:
  explicit GatherNd(const Node& node) {
    const std::string policy = node.String("bad_indices_policy");
    DeclineUnless(policy.empty() || policy == "DEFAULT" || policy == "ERROR",
                  "refusing bad indices");
  }

  void Compute(const Context& context) const override {
    const Tensor params = context.Input(0), indices = context.Input(1);
    Require(params.rank() > 0 && indices.rank() > 0 && indices.shape().back() <= params.rank(),
            "indices of shape ", indices.shape(), " cannot index the shape ", params.shape());
    const int depth = indices.shape().back();
    const Dims picked = indices.shape().Before(indices.rank() - 1);
    const Dims row = params.shape().From(depth);
    const Tensor out = context.Output(picked.Then(row));
    if (out.size() == 0 && depth == 0) return;
    TakeRows(params, OffsetsIn(params.shape().Before(depth), indices.AllInts(), picked.Elements()),
             row.Elements(), out);
  }
};

}  // namespace

void RegisterGather() {
  REGISTER_KERNEL("Gather", Gather, Types::kPlainAndString, {"Tparams"});
  REGISTER_KERNEL("GatherV2", Gather, Types::kPlainAndString, {"Tparams"});
  REGISTER_KERNEL("GatherNd", GatherNd, Types::kPlainAndString, {"Tparams"});
}

}  // namespace cpu
