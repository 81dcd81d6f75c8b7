// Ragged tensors: flat values, and for each ragged axis the splits where its rows start.
#include "ops/sparse/sparse.h"

namespace cpu {
namespace {

// Outermost first. Each level divides the rows of the next.
using Levels = std::vector<Splits>;

Index FlatCount(const Tensor& values) {
  Require(values.rank() > 0, "the values of a ragged tensor cannot be a scalar");
  return values.shape()[0];
}

// From the first `count` inputs.
Levels CheckedLevels(const Context& context, int count, const Tensor& values) {
  Levels levels(count);
  Index divided = FlatCount(values);
  for (int i = count - 1; i >= 0; --i) {
    levels[i] = CheckedSplits(context.Input(i), divided);
    divided = RowCount(levels[i]);
  }
  return levels;
}

// The smallest dense shape that holds every row.
Dims BoundingShape(const Levels& levels, const Tensor& values) {
  Dims shape{RowCount(levels[0])};
  for (const Splits& splits : levels) shape.push_back(LongestRow(splits));
  return shape.Then(values.shape().From(1));
}

class RaggedTensorToTensor : public Kernel {
 public:
  explicit RaggedTensorToTensor(const Node& node) : kinds_(node.StringList("row_partition_types")) {
    const bool has_size = !kinds_.empty() && kinds_[0] == "FIRST_DIM_SIZE";
    bool is_valid = kinds_.size() > has_size &&
                    static_cast<Index>(kinds_.size()) == node.Int("num_row_partition_tensors");
    for (size_t i = has_size; i < kinds_.size(); ++i) {
      is_valid &= kinds_[i] == "ROW_SPLITS" || (i > 0 && kinds_[i] == "VALUE_ROWIDS");
    }
    DeclineUnless(is_valid, "row splits, and row ids that follow a number of rows");
  }

  void Compute(const Context& context) const override {
    const Tensor wanted = context.Input(0), values = context.Input(1), fill = context.Input(2);
    const Levels levels = LevelsOf(context, FlatCount(values));
    const Dims element = values.shape().From(1);
    Dims shape = BoundingShape(levels, values);
    if (wanted.rank() > 0) {
      Require(wanted.shape() == Dims{shape.size()}, "shape must have ", shape.size(), " sizes");
      for (int axis = 0; axis < shape.size(); ++axis) {
        if (wanted.IntAt(axis) != -1) shape[axis] = wanted.IntAt(axis);
      }
    }
    Require(shape.From(levels.size() + 1) == element, "values of shape ", values.shape(),
            " do not suit the shape ", shape);
    Require(Broadcast(fill.shape(), element) == element, "the default of shape ", fill.shape(),
            " does not broadcast to ", element);
    const Tensor out = context.Output(shape);
    if (out.size() == 0) return;
    FillFrom(fill, out);
    const Dims strides = shape.Strides();
    // Copies the rows [begin, end) of one level, as far as they fit.
    const auto copy = [&](auto& self, size_t level, Index begin, Index end, Index offset) -> void {
      const Index count = std::min(end - begin, shape[level]), stride = strides[level];
      if (level == levels.size())
        return CopyRun(values, begin * stride, out, offset, count * stride);
      for (Index i = 0; i < count; ++i) {
        self(self, level + 1, levels[level][begin + i], levels[level][begin + i + 1],
             offset + i * stride);
      }
    };
    copy(copy, 0, 0, RowCount(levels[0]), 0);
  }

 private:
  Levels LevelsOf(const Context& context, Index flat_count) const {
    Levels levels;
    Index rows = 0;
    for (size_t i = 0; i < kinds_.size(); ++i) {
      const Tensor partition = context.Input(3 + i);
      if (kinds_[i] == "FIRST_DIM_SIZE") {
        rows = partition.OneInt("the number of rows");
        Require(rows >= 0, "there cannot be ", rows, " rows");
        continue;
      }
      if (kinds_[i] == "ROW_SPLITS") {
        const Index last = partition.size() > 0 ? partition.IntAt(partition.size() - 1) : 0;
        levels.push_back(CheckedSplits(partition, last));
      } else {
        const std::vector<Index> ids = partition.AllInts();
        Require(partition.rank() == 1 && std::is_sorted(ids.begin(), ids.end()),
                "row ids must be a sorted vector");
        levels.push_back(SplitsOfRowIds(ids, 1, rows));
      }
      rows = levels.back().back();
    }
    for (size_t i = 0; i < levels.size(); ++i) {
      const Index next = i + 1 < levels.size() ? RowCount(levels[i + 1]) : flat_count;
      Require(levels[i].back() == next, "the row splits end at ", levels[i].back(), ", and ", next,
              " values follow");
    }
    return levels;
  }

  std::vector<std::string> kinds_;
};

struct RaggedTensorToSparse : Kernel {
  explicit RaggedTensorToSparse(const Node&) {}

  void Compute(const Context& context) const override {
    const int depth = context.inputs() - 1;
    const Tensor values = context.Input(depth);
    const Levels levels = CheckedLevels(context, depth, values);
    const Dims shape = BoundingShape(levels, values);
    Index* out = context.Output({values.size(), shape.size()}, 0).data<Index>();
    Dims index = shape;
    const auto list = [&](auto& self, int axis, Index begin, Index end) -> void {
      for (Index row = begin; row < end; ++row) {
        index[axis] = row - begin;
        if (axis + 1 == shape.size()) {
          out = std::copy(index.begin(), index.end(), out);
        } else if (axis < depth) {
          self(self, axis + 1, levels[axis][row], levels[axis][row + 1]);
        } else {
          self(self, axis + 1, 0, shape[axis + 1]);
        }
      }
    };
    if (values.size() > 0) list(list, 0, 0, shape[0]);
    CopyRun(values, 0, context.Output({values.size()}, 1), 0, values.size());
    OutputInts(context, 2, {shape.size()}, shape.begin());
  }
};

struct RaggedGather : Kernel {
  explicit RaggedGather(const Node&) {}

  void Compute(const Context& context) const override {
    const int depth = context.inputs() - 2, out_depth = context.outputs() - 1;
    const Tensor values = context.Input(depth), indices = context.Input(depth + 1);
    const Levels levels = CheckedLevels(context, depth, values);
    std::vector<Index> rows = CheckedIndices(indices, RowCount(levels[0]));
    Require(out_depth == depth + indices.rank() - 1, "OUTPUT_RAGGED_RANK must be ",
            depth + indices.rank() - 1, " for these inputs");
    // A scalar index drops the outermost level, and each axis past the first adds a uniform one.
    int output = indices.rank() == 0 ? -1 : 0;
    for (int axis = 1; axis < indices.rank(); ++axis) {
      const Index count = indices.shape().Before(axis).Elements();
      RequireRoom(8.0 * count);
      Splits uniform(count + 1);
      for (Index i = 0; i <= count; ++i) uniform[i] = i * indices.shape()[axis];
      OutputInts(context, output++, uniform);
    }
    for (const Splits& splits : levels) {
      Splits taken{0};
      for (Index row : rows) {
        taken.push_back(taken.back() + splits[row + 1] - splits[row]);
        RequireRoom(16.0 * taken.back());
      }
      std::vector<Index> inner;
      inner.reserve(taken.back());
      for (Index row : rows) {
        for (Index i = splits[row]; i < splits[row + 1]; ++i) inner.push_back(i);
      }
      rows = std::move(inner);
      if (output++ >= 0) OutputInts(context, output - 1, taken);
    }
    const Dims element = values.shape().From(1);
    const Dims shape = Dims{static_cast<Index>(rows.size())}.Then(element);
    TakeRows(values, rows, element.Elements(), context.Output(shape, out_depth));
  }
};

struct RaggedRange : Kernel {
  explicit RaggedRange(const Node&) {}

  void Compute(const Context& context) const override {
    std::vector<Index> bounds[3];
    Index rows = -1;
    for (int i = 0; i < 3; ++i) {
      const Tensor given = context.Input(i);
      Require(given.rank() == 0 || (given.rank() == 1 && (rows < 0 || rows == given.size())),
              "starts, limits and deltas must be scalars or equal vectors");
      if (given.rank() == 1) rows = given.size();
      bounds[i] = given.AllInts();
    }
    rows = rows < 0 ? 1 : rows;
    const auto at = [&](int which, Index row) {
      return bounds[which][bounds[which].size() > 1 ? row : 0];
    };
    Splits splits{0};
    for (Index row = 0; row < rows; ++row) {
      const __int128 delta = at(2, row), span = __int128{at(1, row)} - at(0, row);
      Require(delta != 0, "a delta cannot be 0");
      const __int128 length = std::max<__int128>((span + delta - (delta > 0 ? 1 : -1)) / delta, 0);
      RequireRoom(16.0 * (splits.back() + length));
      splits.push_back(splits.back() + length);
    }
    std::vector<Index> values(splits.back());
    for (Index row = 0; row < rows; ++row) {
      uint64_t value = at(0, row);
      for (Index i = splits[row]; i < splits[row + 1]; ++i, value += at(2, row)) values[i] = value;
    }
    OutputInts(context, 0, splits);
    OutputInts(context, 1, values);
  }
};

}  // namespace

void RegisterRagged() {
  REGISTER_KERNEL("RaggedTensorToTensor", RaggedTensorToTensor, Types::kPlainAndString);
  REGISTER_KERNEL("RaggedTensorToSparse", RaggedTensorToSparse, Types::kPlainAndString);
  REGISTER_KERNEL("RaggedGather", RaggedGather, Types::kPlainAndString, {"Tvalues"});
  REGISTER_KERNEL("RaggedRange", RaggedRange, Types::kInts);
}

}  // namespace cpu
