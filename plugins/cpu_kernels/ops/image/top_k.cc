// The k largest elements of each row.
#include <functional>

#include "compute/parallel.h"
#include "ops/image/image.h"
#include "ops/image/ranking.h"

namespace cpu {
namespace {

// Leaves the ranks of the best k in `best`, in order.
template <typename T>
void FindLargest(const T* row, Index size, Index k, std::vector<Rank>& best) {
  const size_t room = 2 * k + 32;
  T floor;
  const auto keep_best = [&] {
    std::nth_element(best.begin(), best.begin() + k - 1, best.end(), std::greater<>());
    best.resize(k);
    floor = row[PositionOf(best.back())];
  };
  best.clear();
  Index next = 0;
  // A NaN cannot serve as the floor, since nothing compares above it.
  do {
    for (; next < size && best.size() < room; ++next) best.push_back(RankOf(row[next], next));
    keep_best();
  } while (next < size && floor != floor);
  ForEachAbove(row, next, size, floor, [&](Index i) {
    best.push_back(RankOf(row[i], i));
    if (best.size() == room) keep_best();
  });
  keep_best();
  std::sort(best.begin(), best.end(), std::greater<>());
}

class TopK : public Kernel {
 public:
  explicit TopK(const Node& node) : k_(node.op() == "TopK" ? node.Int("k") : 0) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    Index k = k_;
    if (context.inputs() == 2) {
      const Tensor given = context.Input(1);
      Require(given.rank() == 0, "k must be a scalar, not of shape ", given.shape());
      k = given.IntAt(0);
    }
    Require(input.rank() > 0, "the input must have rank 1 or more");
    Dims shape = input.shape();
    Require(0 <= k && k <= shape.back(), "k is ", k, ", and must be in [0, ", shape.back(), "]");
    Require(shape.back() <= kMaxRanked, "a row of ", shape.back(), " elements is too long");
    shape.back() = k;
    const Tensor values = context.Output(shape, 0), indices = context.Output(shape, 1);
    if (values.size() == 0) return;
    input.dtype() == TF_FLOAT ? Run<float>(input, values, indices)
                              : Run<int32_t>(input, values, indices);
  }

 private:
  template <typename T>
  static void Run(const Tensor& input, const Tensor& values, const Tensor& indices) {
    const Index size = input.shape().back(), k = values.shape().back();
    ParallelRanges(values.size() / k, size + 100.0 * k, [&](Index begin, Index end) {
      std::vector<Rank> best;
      for (Index row = begin; row < end; ++row) {
        const T* from = input.data<T>() + row * size;
        FindLargest(from, size, k, best);
        T* to = values.data<T>() + row * k;
        for (Rank rank : best) *to++ = from[PositionOf(rank)];
        WithIntegerType(indices.dtype(), [&](auto zero) {
          std::transform(best.begin(), best.end(), indices.data<decltype(zero)>() + row * k,
                         PositionOf);
        });
      }
    });
  }

  Index k_;
};

}  // namespace

void RegisterTopK() {
  constexpr auto kTypes = static_cast<Types>(TypeBits(TF_FLOAT, TF_INT32));
  REGISTER_KERNEL("TopK", TopK, kTypes);
  REGISTER_KERNEL("TopKV2", TopK, kTypes);
}

}  // namespace cpu
