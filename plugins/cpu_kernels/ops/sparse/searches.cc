// Finding true elements, distinct ones, and the bucket of each.
#include "compute/numbering.h"
#include "ops/sparse/sparse.h"

namespace cpu {
namespace {

struct Where : Kernel {
  explicit Where(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    std::vector<Index> found;
    WithRealType(input.dtype(), [&](auto zero) {
      const auto* values = input.data<decltype(zero)>();
      for (Index i = 0, count = input.size(); i < count; ++i) {
        if (ValueOf(values[i]) != 0) found.push_back(i);
      }
    });
    const int rank = input.rank();
    Index* out = context.Output({static_cast<Index>(found.size()), rank}).data<Index>();
    if (rank == 0) return;
    for (Index offset : found) {
      for (int axis = rank - 1; axis > 0; --axis) {
        out[axis] = offset % input.shape()[axis];
        offset /= input.shape()[axis];
      }
      out[0] = offset;
      out += rank;
    }
  }
};

// Also UniqueWithCounts.
struct Unique : Kernel {
  explicit Unique(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor x = context.Input(0);
    Require(x.rank() == 1, "x must have rank 1, not shape ", x.shape());
    std::vector<Index> groups = x.is_string() ? std::vector<Index>(x.size()) : x.AllInts();
    std::vector<Index> firsts, counts;
    const auto number = [&](auto key_of) {
      Numbering<decltype(key_of(0))> seen(groups.size());
      for (size_t i = 0; i < groups.size(); ++i) {
        groups[i] = seen.Add(key_of(i));
        if (groups[i] == static_cast<Index>(firsts.size())) {
          firsts.push_back(i);
          counts.push_back(0);
        }
        ++counts[groups[i]];
      }
    };
    if (x.is_string()) {
      number([strings = x.data<TF_TString>()](Index i) { return TextOf(strings[i]); });
    } else {
      number([&](Index i) { return groups[i]; });
    }
    TakeRows(x, firsts, 1, context.Output({static_cast<Index>(firsts.size())}, 0));
    OutputInts(context, 1, groups);
    if (context.outputs() > 2) OutputInts(context, 2, counts);
  }
};

class Bucketize : public Kernel {
 public:
  explicit Bucketize(const Node& node) : boundaries_(node.FloatList("boundaries")) {
    DeclineUnless(std::is_sorted(boundaries_.begin(), boundaries_.end()), "sorted boundaries");
  }

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    int32_t* out = context.Output(input.shape()).data<int32_t>();
    WithWideReal(input.dtype(), [&](auto zero) {
      const auto* values = input.data<decltype(zero)>();
      ParallelRanges(input.size(), 32, [&](Index begin, Index end) {
        for (Index i = begin; i < end; ++i) {
          out[i] = std::upper_bound(boundaries_.begin(), boundaries_.end(), values[i]) -
                   boundaries_.begin();
        }
      });
    });
  }

 private:
  std::vector<float> boundaries_;
};

}  // namespace

void RegisterSearches() {
  REGISTER_KERNEL("Where", Where, Types::kReal);
  REGISTER_KERNEL("Unique", Unique, Types::kIntsAndString);
  REGISTER_KERNEL("UniqueWithCounts", Unique, Types::kIntsAndString);
  REGISTER_KERNEL("Bucketize", Bucketize, Types::kWideReal);
}

}  // namespace cpu
