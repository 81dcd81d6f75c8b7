// Feature crosses: for each row, every combination of one value from each column.
#include <optional>

#include "ops/text/hashing.h"

namespace cpu {
namespace {

// The values of one feature, which are strings or int64, and their rows.
struct CrossedColumn {
  Tensor values;
  Splits splits;
  bool is_sparse = false;
};

using CrossedColumns = std::vector<CrossedColumn>;

CrossedColumn SparseColumn(const Tensor& indices, Tensor values, const Tensor& shape) {
  Require(shape.shape() == Dims{2}, "a sparse input must be a matrix");
  CheckSparse(indices, values.shape(), shape);
  return {std::move(values), SplitsOfRowIds(indices.AllInts(), 2, shape.IntAt(0)), true};
}

CrossedColumn DenseColumn(Tensor values) {
  Require(values.rank() == 2, "a dense input must be a matrix, not ", values.shape());
  RequireRoom(8.0 * values.shape()[0]);
  Splits splits(values.shape()[0] + 1);
  for (size_t row = 0; row < splits.size(); ++row) splits[row] = row * values.shape()[1];
  return {std::move(values), std::move(splits)};
}

CrossedColumn RaggedColumn(Tensor values, const Tensor& splits) {
  Require(values.rank() == 1, "a ragged input's values must be a vector, not ", values.shape());
  const Index count = values.size();
  return {std::move(values), CheckedSplits(splits, count)};
}

Splits SplitsOfCombinations(const CrossedColumns& columns) {
  Require(!columns.empty() && std::all_of(columns.begin(), columns.end(),
                                          [&](const CrossedColumn& column) {
                                            return column.splits.size() == columns[0].splits.size();
                                          }),
          "there must be inputs, all with the same number of rows");
  Splits splits{0};
  for (Index row = 0; row < RowCount(columns[0].splits); ++row) {
    double count = 1;
    for (const CrossedColumn& column : columns) {
      count = std::min(count * (column.splits[row + 1] - column.splits[row]), 0x1p60);
    }
    RequireRoom((splits.back() + count) * 8 * columns.size());
    splits.push_back(splits.back() + count);
  }
  return splits;
}

// Calls `visit(places)` with a position in each column. The last column varies fastest.
template <typename Visit>
void ForEachCombination(const CrossedColumns& columns, const Splits& splits, const Visit& visit) {
  std::vector<Index> places(columns.size());
  for (Index row = 0; row < RowCount(splits); ++row) {
    for (size_t i = 0; i < columns.size(); ++i) places[i] = columns[i].splits[row];
    for (Index left = splits[row + 1] - splits[row]; left > 0; --left) {
      visit(places);
      for (size_t i = columns.size(); i-- > 0 && ++places[i] == columns[i].splits[row + 1];) {
        places[i] = columns[i].splits[row];
      }
    }
  }
}

// SparseCross, SparseCrossV2, SparseCrossHashed and RaggedCross.
class Cross : public Kernel {
 public:
  explicit Cross(const Node& node)
      : op_(node.op()),
        is_ragged_(op_ == "RaggedCross"),
        ragged_(is_ragged_ ? node.TypeList("ragged_values_types").size() : 0),
        sparse_(node.Int(is_ragged_ ? "Nsparse" : "N")),
        dense_(node.TypeList("dense_types").size()) {
    const auto types = node.TypeList(is_ragged_ ? "sparse_values_types" : "sparse_types");
    order_ = std::string(sparse_, 'S') + std::string(dense_, 'D') + std::string(ragged_, 'R');
    DeclineUnless(static_cast<int>(types.size()) == sparse_, "a type for each sparse input");
    if (is_ragged_) {
      const std::string given = node.String("input_order");
      DeclineUnless(std::is_permutation(given.begin(), given.end(), order_.begin(), order_.end()) &&
                        static_cast<int>(node.TypeList("ragged_splits_types").size()) == ragged_,
                    "an input_order that matches the inputs");
      order_ = given;
    }
    DeclineUnlessFingerprints();
    is_hashed_ = op_ == "SparseCrossHashed";
    if (op_ != "SparseCross" && !is_ragged_) return;
    is_hashed_ = node.Bool("hashed_output");
    DeclineUnless(
        is_hashed_ == (node.Type(is_ragged_ ? "out_values_type" : "out_type") == TF_INT64),
        "hashes as int64, and names as strings");
    buckets_ = node.Int("num_buckets");
    seed_ = node.Int("hash_key");
  }

  void Compute(const Context& context) const override {
    const CrossedColumns columns = ColumnsOf(context);
    const Splits splits = SplitsOfCombinations(columns);
    is_hashed_ ? OutputHashes(context, columns, splits) : OutputNames(context, columns, splits);
    is_ragged_ ? OutputInts(context, 1, splits) : OutputLeftAligned(context, 0, 2, splits);
  }

 private:
  CrossedColumns ColumnsOf(const Context& context) const {
    CrossedColumns columns;
    int ragged = 0, sparse = 2 * ragged_, dense = sparse + 3 * sparse_;
    for (char kind : order_) {
      if (kind == 'R') {
        columns.push_back(RaggedColumn(context.Input(ragged), context.Input(ragged + ragged_)));
        ++ragged;
      } else if (kind == 'S') {
        columns.push_back(SparseColumn(context.Input(sparse), context.Input(sparse + sparse_),
                                       context.Input(sparse + 2 * sparse_)));
        ++sparse;
      } else {
        columns.push_back(DenseColumn(context.Input(dense++)));
      }
    }
    return columns;
  }

  void OutputNames(const Context& context, const CrossedColumns& columns,
                   const Splits& splits) const {
    const bool has_separator = op_ == "SparseCrossV2";
    const Tensor separator = has_separator ? context.Input(context.inputs() - 1) : Tensor();
    Joiner joiner(has_separator ? OneString(separator, "sep") : "_X_");
    std::vector<std::vector<std::string>> numerals(columns.size());
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].values.is_string()) continue;
      for (Index value : columns[i].values.AllInts()) numerals[i].push_back(std::to_string(value));
    }
    ForEachCombination(columns, splits, [&](const std::vector<Index>& places) {
      for (size_t i = 0; i < columns.size(); ++i) {
        joiner.Add(numerals[i].empty() ? Strings(columns[i].values)[places[i]]
                                       : numerals[i][places[i]]);
      }
      joiner.End();
    });
    joiner.Output(context, !is_ragged_, {splits.back()});
  }

  void OutputHashes(const Context& context, const CrossedColumns& columns,
                    const Splits& splits) const {
    Index buckets = buckets_;
    std::vector<Index> key;
    if (!seed_) {
      const int last = context.inputs() - 1;
      const Tensor is_strong = context.Input(last - 1), salt = context.Input(last);
      buckets = context.Input(last - 2).OneInt("num_buckets");
      Require(is_strong.size() == 1, "strong_hash must be a scalar");
      if (*is_strong.data<TF_Bool>()) {
        Require(salt.shape() == Dims{2}, "the key must have 2 elements, not ", salt.size());
        key = salt.AllInts();
      }
    }
    std::vector<std::vector<Index>> hashes;
    for (const CrossedColumn& column : columns) hashes.push_back(HashesOf(column, key));
    const uint64_t modulus = buckets > 0 ? buckets : INT64_MAX;
    int64_t* out = context.Output({splits.back()}, !is_ragged_).data<int64_t>();
    ForEachCombination(columns, splits, [&](const std::vector<Index>& places) {
      uint64_t hash = seed_ ? *seed_ : hashes[0][places[0]];
      for (size_t i = !seed_; i < places.size(); ++i) {
        hash = ChainFingerprints(hash, hashes[i][places[i]]);
      }
      *out++ = hash % modulus;
    });
  }

  std::vector<Index> HashesOf(const CrossedColumn& column, const std::vector<Index>& key) const {
    const auto hash = [&](std::string_view text) {
      return key.empty() ? Fingerprint(text) : SipHash(text, key[0], key[1]);
    };
    if (column.values.is_string()) {
      std::vector<Index> hashes(column.values.size());
      const Strings strings(column.values);
      for (size_t i = 0; i < hashes.size(); ++i) hashes[i] = hash(strings[i]);
      return hashes;
    }
    std::vector<Index> values = column.values.AllInts();
    if (!seed_ && (column.is_sparse || !key.empty())) {
      // Of an integer, TensorFlow hashes only the first four bytes.
      for (Index& value : values) value = hash({reinterpret_cast<const char*>(&value), 4});
    }
    return values;
  }

  std::string_view op_;
  bool is_ragged_;
  int ragged_, sparse_, dense_;
  std::string order_;
  bool is_hashed_;
  // SparseCrossHashed has no seed, and takes its number of buckets as an input.
  std::optional<Index> seed_;
  Index buckets_ = 0;
};

}  // namespace

void RegisterCrosses() {
  REGISTER_KERNEL("SparseCross", Cross, Types::kNone);
  REGISTER_KERNEL("SparseCrossV2", Cross, Types::kNone);
  REGISTER_KERNEL("SparseCrossHashed", Cross, Types::kNone);
  REGISTER_KERNEL("RaggedCross", Cross, Types::kNone);
}

}  // namespace cpu
