// Rearranging sparse tensors, and making dense ones from indices.
#include <cstring>
#include <numeric>

#include "ops/sparse/sparse.h"

namespace cpu {
namespace {

// Sets the elements of `out` at `offsets` to `values`, or all to one value if that is a scalar.
void ScatterElements(const Tensor& values, const std::vector<Index>& offsets, const Tensor& out) {
  const Index count = offsets.size(), step = values.rank() > 0;
  if (values.is_string()) {
    if (step == 0) RequireRoom(1.0 * count * TextOf(*values.data<TF_TString>()).size());
    for (Index i = 0; i < count; ++i) CopyRun(values, i * step, out, offsets[i], 1);
    return;
  }
  const char* from = values.bytes();
  char* to = out.bytes();
  WithWord(values.element_size(), [&](auto word) {
    constexpr Index kSize = sizeof(word);
    for (Index i = 0; i < count; ++i) {
      std::memcpy(to + offsets[i] * kSize, from + i * step * kSize, kSize);
    }
  });
}

class SparseToDense : public Kernel {
 public:
  explicit SparseToDense(const Node& node) : validates_(node.Bool("validate_indices")) {}

  void Compute(const Context& context) const override {
    const Tensor indices = context.Input(0), shape = context.Input(1), values = context.Input(2);
    const Tensor fill = context.Input(3);
    const Dims matrix = indices.rank() < 2 ? Dims{indices.size(), 1} : indices.shape();
    const Index count = matrix[0];
    Require(shape.rank() == 1 && matrix == Dims{count, shape.size()} &&
                (values.rank() == 0 || values.shape() == Dims{count}),
            "sparse indices of shape ", indices.shape(), " do not suit values of shape ",
            values.shape(), " and the dense shape ", shape.Ints());
    RequireScalar(fill, "default_value");
    const Dims dims = shape.Ints();
    const std::vector<Index> coordinates = indices.AllInts();
    const std::vector<Index> offsets = OffsetsIn(dims, coordinates, count);
    const Tensor out = context.Output(dims);
    for (Index i = 1; validates_ && i < count; ++i) {
      if (offsets[i] > offsets[i - 1]) continue;
      const Index* tuple = coordinates.data() + i * dims.size();
      Fail(TF_INVALID_ARGUMENT, "the index ", Dims(tuple, tuple + dims.size()), " is ",
           offsets[i] < offsets[i - 1] ? "out of order" : "repeated");
    }
    FillFrom(fill, out);
    ScatterElements(values, offsets, out);
  }

 private:
  bool validates_;
};

class OneHot : public Kernel {
 public:
  explicit OneHot(const Node& node) : axis_(node.Int("axis")) {}

  void Compute(const Context& context) const override {
    const Tensor indices = context.Input(0), classes = context.Input(1);
    const Tensor on = context.Input(2), off = context.Input(3);
    RequireScalar(classes, "depth");
    RequireScalar(on, "on_value");
    RequireScalar(off, "off_value");
    Require(-1 <= axis_ && axis_ <= indices.rank(), "axis must be -1 or in [0, ", indices.rank(),
            "], not ", axis_);
    const int axis = axis_ < 0 ? indices.rank() : axis_;
    const Index depth = classes.IntAt(0), inner = indices.shape().From(axis).Elements();
    const Tensor out =
        context.Output(indices.shape().Before(axis).Then({depth}).Then(indices.shape().From(axis)));
    const std::vector<Index> ids = indices.AllInts();
    std::vector<Index> offsets;
    offsets.reserve(ids.size());
    for (Index i = 0, count = ids.size(); i < count; ++i) {
      if (ids[i] < 0 || ids[i] >= depth) continue;
      offsets.push_back((i / inner * depth + ids[i]) * inner + i % inner);
    }
    FillFrom(off, out);
    ScatterElements(on, offsets, out);
  }

 private:
  Index axis_;
};

struct SparseReshape : Kernel {
  explicit SparseReshape(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor indices = context.Input(0), shape = context.Input(1), wanted = context.Input(2);
    Require(indices.rank() > 0, "the sparse indices must be a matrix");
    const Index count = indices.shape()[0];
    CheckSparse(indices, {count}, shape);
    Require(wanted.rank() == 1, "new_shape must be a vector, not ", wanted.shape());
    const Dims from = shape.Ints(), to = Resolved(from, wanted.Ints());
    OutputInts(context, 1, {to.size()}, to.begin());
    if (from == to) return context.Forward(indices, indices.shape());
    Require(count == 0 || Size(from) > 0, "a sparse tensor of shape ", from, " cannot have values");
    const Index* in = indices.data<Index>();
    Index* out = context.Output({count, to.size()}).data<Index>();
    for (Index i = 0; i < count && !to.empty(); ++i, out += to.size()) {
      uint64_t offset = 0;
      for (Index size : from) offset = offset * size + *in++;
      for (int axis = to.size() - 1; axis > 0; --axis) {
        out[axis] = offset % to[axis];
        offset /= to[axis];
      }
      out[0] = offset;
    }
  }

 private:
  // A sparse tensor takes no memory for its shape, which may therefore use all of int64.
  static Index Size(const Dims& shape) {
    Index size = 1;
    for (Index each : shape) {
      Require(!__builtin_mul_overflow(size, each, &size), "the shape ", shape, " is too large");
    }
    return size;
  }

  static Dims Resolved(const Dims& from, const Dims& wanted) {
    Dims to = wanted;
    const auto is_valid = [](const Dims& shape) {
      return std::all_of(shape.begin(), shape.end(), [](Index size) { return size >= 0; });
    };
    const Index missing = std::find(to.begin(), to.end(), -1) - to.begin();
    if (missing < to.size()) to[missing] = 1;
    Require(is_valid(from) && is_valid(to) && (missing == to.size() || Size(to) > 0),
            "cannot reshape ", from, " to ", wanted);
    if (missing < to.size()) to[missing] = Size(from) / Size(to);
    Require(Size(from) == Size(to), "cannot reshape ", from, " to ", wanted);
    return to;
  }
};

struct SparseReorder : Kernel {
  explicit SparseReorder(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor indices = context.Input(0), values = context.Input(1);
    CheckSparse(indices, values.shape(), context.Input(2));
    const Index rank = indices.shape()[1];
    const std::vector<Index> coordinates = indices.AllInts();
    const auto precedes = [&, first = coordinates.data()](Index a, Index b) {
      return std::lexicographical_compare(first + a * rank, first + (a + 1) * rank,
                                          first + b * rank, first + (b + 1) * rank);
    };
    std::vector<Index> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    if (!std::is_sorted(order.begin(), order.end(), precedes)) {
      std::stable_sort(order.begin(), order.end(), precedes);
    }
    TakeRows(indices, order, rank, context.Output(indices.shape(), 0));
    TakeRows(values, order, 1, context.Output(values.shape(), 1));
  }
};

struct SparseFillEmptyRows : Kernel {
  explicit SparseFillEmptyRows(const Node&) {}

  void Compute(const Context& context) const override {
    const Tensor indices = context.Input(0), values = context.Input(1), shape = context.Input(2);
    const Tensor fill = context.Input(3);
    CheckSparse(indices, values.shape(), shape);
    RequireScalar(fill, "default_value");
    const Index rank = shape.size();
    Require(rank > 0, "the dense shape cannot be empty");
    const Index rows = shape.IntAt(0);
    const std::vector<Index> coordinates = indices.AllInts();
    const Splits splits = SplitsOfRowIds(coordinates, rank, rows);

    // Where the next value of each row goes.
    std::vector<Index> next(rows), empty_places;
    TF_Bool* is_empty = context.Output({rows}, 2).data<TF_Bool>();
    for (Index row = 0; row < rows; ++row) {
      next[row] = splits[row] + empty_places.size();
      is_empty[row] = splits[row] == splits[row + 1];
      if (is_empty[row]) empty_places.push_back(next[row]);
    }
    const Index total = values.size() + empty_places.size();
    Index* out = context.Output({total, rank}, 0).data<Index>();
    std::fill_n(out, total * rank, 0);
    for (Index row = 0; row < rows; ++row) out[next[row] * rank] = row;
    std::vector<Index> places(values.size());
    for (size_t i = 0; i < places.size(); ++i) {
      places[i] = next[coordinates[i * rank]]++;
      std::copy_n(&coordinates[i * rank], rank, out + places[i] * rank);
    }
    const Tensor filled = context.Output({total}, 1);
    ScatterElements(fill, empty_places, filled);
    ScatterElements(values, places, filled);
    OutputInts(context, 3, places);
  }
};

}  // namespace

void RegisterSparseLayout() {
  REGISTER_KERNEL("SparseToDense", SparseToDense, Types::kPlainAndString);
  REGISTER_KERNEL("OneHot", OneHot, Types::kPlainAndString);
  REGISTER_KERNEL("SparseReshape", SparseReshape, Types::kNone);
  REGISTER_KERNEL("SparseReorder", SparseReorder, Types::kPlainAndString);
  REGISTER_KERNEL("SparseFillEmptyRows", SparseFillEmptyRows, Types::kPlainAndString);
}

}  // namespace cpu
