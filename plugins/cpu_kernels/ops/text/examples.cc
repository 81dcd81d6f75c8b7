// Parsing Example and SequenceExample records into dense, sparse and ragged tensors.
#include "ops/text/example_reader.h"
#include "ops/text/text.h"
#include "ops/text/wire.h"

namespace cpu {
namespace {

// The C API has no getter for a list of shapes. A size that is not known is -1.
std::vector<Dims> ShapeList(const Node& node, const std::string& name) {
  using wire::ForEachPart;
  std::vector<Dims> shapes;
  const auto add_shape = [&](std::string_view shape) {
    Dims& dims = shapes.emplace_back();
    wire::ForEachField(shape, [&](uint32_t tag, std::string_view dim) {
      DeclineUnless(tag == wire::Tag(2, wire::kBytes), "features of known rank");
      dims.push_back(0);
      wire::ForEachField(dim, [&](uint32_t tag, std::string_view size) {
        if (tag == wire::Tag(1, wire::kVarint)) dims.back() = wire::ReadVarint(size);
      });
    });
  };
  // The path is NodeDef.attr[name].list.shape.
  ForEachPart(node.Definition(), 5, [&](std::string_view entry) {
    std::string_view key, value;
    ForEachPart(entry, 1, [&](std::string_view bytes) { key = bytes; });
    ForEachPart(entry, 2, [&](std::string_view bytes) { value = bytes; });
    if (key != name) return;
    ForEachPart(value, 1, [&](std::string_view list) { ForEachPart(list, 7, add_shape); });
  });
  return shapes;
}

bool AreKnown(const Dims& sizes) {
  return std::all_of(sizes.begin(), sizes.end(), [](Index size) { return size >= 0; });
}

// What a node wants of the features, or of the feature lists.
struct Wanted {
  Wanted(const Node& node, const std::string& prefix, const char* sparse_count,
         const char* dense_types)
      : sparse(node.TypeList((prefix + "sparse_types").c_str())),
        dense(node.TypeList(dense_types)),
        shapes(ShapeList(node, prefix + "dense_shapes")) {
    size_t splits = 0;
    if (const std::string name = prefix + "ragged_value_types"; node.Has(name.c_str())) {
      ragged = node.TypeList(name.c_str());
      splits = node.TypeList((prefix + "ragged_split_types").c_str()).size();
    }
    DeclineUnless(node.Int(sparse_count) == static_cast<Index>(sparse.size()) &&
                      shapes.size() == dense.size() && splits == ragged.size(),
                  "a type and a shape for each feature");
    for (const Dims& shape : shapes) {
      const bool is_padded = prefix != "feature_list_" && !shape.empty() && shape[0] == -1;
      DeclineUnless(
          is_padded ? AreKnown(shape.From(1)) && shape.From(1).Elements() > 0 : AreKnown(shape),
          "features of known shape");
    }
  }

  size_t size() const { return sparse.size() + dense.size() + ragged.size(); }

  std::vector<TF_DataType> sparse, dense, ragged;
  std::vector<Dims> shapes;
};

// The features of one key: one for each record, or for each step of each record.
class Rows {
 public:
  Rows(std::string_view key, TF_DataType dtype, Index expected) : key_(key), dtype_(dtype) {
    features_.reserve(expected);
    splits_.reserve(expected + 1);
  }

  void Add(const Feature& feature) {
    static constexpr const char* kNames[] = {"", "bytes_list", "float_list", "int64_list"};
    static constexpr const char* kTypes[] = {"", "string", "float32", "int64"};
    const auto wanted = dtype_ == TF_STRING  ? Feature::kBytes
                        : dtype_ == TF_FLOAT ? Feature::kFloats
                                             : Feature::kInts;
    if (feature.kind() != wanted && feature.kind() != Feature::kAbsent) {
      Refuse(" should hold ", kTypes[wanted], ", and has a ", kNames[feature.kind()]);
    }
    features_.push_back(&feature);
    splits_.push_back(splits_.back() + feature.size());
  }

  Index size() const { return features_.size(); }
  const Feature& operator[](Index row) const { return *features_[row]; }
  const Splits& splits() const { return splits_; }

  template <typename... Parts>
  [[noreturn]] void Refuse(const Parts&... parts) const {
    Fail(TF_INVALID_ARGUMENT, "feature ", Quoted(key_), parts...);
  }

  [[noreturn]] void RefuseCount(Index row, Index record, const Dims& shape) const {
    Refuse(" of record ", record, " has ", features_[row]->size(), " values, and its shape is ",
           shape);
  }

  // Writes each row's values to `out`, from the element `start(row)` on.
  template <typename Start>
  void CopyTo(const Tensor& out, const Start& start) const {
    void* data = out.bytes();
    const double work =
        (splits_.back() / (size() + 1.0) + 1) * (out.is_string() ? kWorkOfAString : 4);
    ParallelRanges(size(), work, [&](Index begin, Index end) {
      Texts texts;
      for (Index row = begin; row < end; ++row) {
        const Feature& feature = *features_[row];
        if (feature.size() == 0) continue;
        if (dtype_ == TF_FLOAT) {
          feature.CopyTo(static_cast<float*>(data) + start(row));
        } else if (dtype_ == TF_INT64) {
          feature.CopyTo(static_cast<int64_t*>(data) + start(row));
        } else {
          texts.resize(feature.size());
          feature.CopyTo(texts.data());
          TF_TString* strings = static_cast<TF_TString*>(data) + start(row);
          for (std::string_view text : texts) SetText(*strings++, text);
        }
      }
    });
  }

  void OutputFlat(const Context& context, int index) const {
    CopyTo(context.Output({splits_.back()}, index), [this](Index row) { return splits_[row]; });
  }

 private:
  std::string_view key_;
  TF_DataType dtype_;
  std::vector<const Feature*> features_;
  Splits splits_{0};
};

// The wanted features of a batch of records, or of a single one.
class Records {
 public:
  Records(const Tensor& serialized, const Texts& keys, const Texts* list_keys)
      : batch(serialized.shape()),
        count(serialized.size()),
        keys_(Numbered(keys)),
        list_keys_(Numbered(list_keys ? *list_keys : Texts())) {
    Require(serialized.rank() <= 1, "records must be a scalar or vector: ", batch);
    RequireRoom(1.0 * count * sizeof(Feature) * (keys_.size() + list_keys_.size()));
    features_.resize(count * keys_.size());
    lists_.resize(count * list_keys_.size());
    const Strings records(serialized);
    ParallelRanges(count, kWorkOfAString * (keys_.size() + 1), [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        try {
          ReadRecord(records[i], keys_, features_.data() + i * keys_.size(),
                     list_keys ? &list_keys_ : nullptr, lists_.data() + i * list_keys_.size());
        } catch (const wire::Malformed&) {
          Fail(TF_INVALID_ARGUMENT, "record ", i, " is not a serialized ",
               list_keys ? "SequenceExample: " : "Example: ", Quoted(records[i].substr(0, 40)));
        }
      }
    });
  }

  Rows Features(std::string_view key, TF_DataType dtype) const {
    Rows rows(key, dtype, count);
    for (Index i = 0, at = keys_.Find(key); i < count; ++i)
      rows.Add(features_[i * keys_.size() + at]);
    return rows;
  }

  // `splits` gets the steps of each record.
  Rows Steps(std::string_view key, TF_DataType dtype, bool is_optional, Splits& splits) const {
    Rows rows(key, dtype, count);
    splits = {0};
    for (Index i = 0, at = list_keys_.Find(key); i < count; ++i) {
      if (const FeatureList& list = lists_[i * list_keys_.size() + at]) {
        for (const Feature& step : *list) rows.Add(step);
      } else if (!is_optional) {
        Fail(TF_INVALID_ARGUMENT, "feature list ", Quoted(key), " is required, and record ", i,
             " lacks it");
      }
      splits.push_back(rows.size());
    }
    return rows;
  }

  const Dims batch;
  const Index count;

 private:
  static FeatureKeys Numbered(const Texts& keys) {
    FeatureKeys numbered(keys.size());
    for (std::string_view key : keys) numbered.Add(key);
    return numbered;
  }

  FeatureKeys keys_, list_keys_;
  std::vector<Feature> features_;
  std::vector<FeatureList> lists_;
};

// Sets the outputs `first`, `first + stride` and `first + 2 * stride`. For feature lists, `steps`
// divides the rows among the records.
void OutputSparse(const Context& context, int first, int stride, const Records& records,
                  const Rows& rows, const Splits* steps) {
  Dims shape = records.batch;
  if (steps) shape.push_back(LongestRow(*steps));
  shape.push_back(LongestRow(rows.splits()));
  Index* out = context.Output({rows.splits().back(), shape.size()}, first).data<Index>();
  for (Index row = 0, record = 0; row < rows.size(); ++row) {
    while (steps && row >= (*steps)[record + 1]) ++record;
    for (Index column = 0; column < rows[row].size(); ++column) {
      if (!records.batch.empty()) *out++ = steps ? record : row;
      if (steps) *out++ = row - (*steps)[record];
      *out++ = column;
    }
  }
  rows.OutputFlat(context, first + stride);
  OutputInts(context, first + 2 * stride, {shape.size()}, shape.begin());
}

void OutputDense(const Context& context, int index, const Records& records, const Rows& rows,
                 const Dims& shape, const Tensor& fallback) {
  if (fallback.size() > 0 && fallback.shape() != shape) {
    rows.Refuse(" must have a default of shape ", shape);
  }
  const Index width = shape.Elements();
  Index defaults = 0;
  for (Index row = 0; row < rows.size(); ++row) {
    if (rows[row].kind() != Feature::kAbsent) {
      if (rows[row].size() != width) rows.RefuseCount(row, row, shape);
    } else if (++defaults, fallback.size() == 0) {
      rows.Refuse(" is required; record ", row, " lacks it");
    }
  }
  const Tensor out = context.Output(records.batch.Then(shape), index);
  if (defaults > 0) FillFrom(fallback, out);
  rows.CopyTo(out, [width](Index row) { return row * width; });
}

// A dense feature of any length.
void OutputPadded(const Context& context, int index, const Records& records, const Rows& rows,
                  const Dims& element, const Tensor& padding) {
  if (padding.size() != 1) rows.Refuse(" needs a single value to pad with");
  const Index stride = element.Elements(), width = LongestRow(rows.splits());
  for (Index row = 0; row < rows.size(); ++row) {
    if (rows[row].size() % stride != 0) rows.RefuseCount(row, row, Dims{-1}.Then(element));
  }
  const Tensor out = context.Output(records.batch.Then({width / stride}).Then(element), index);
  FillFrom(padding, out);
  rows.CopyTo(out, [width](Index row) { return row * width; });
}

void OutputDenseSteps(const Context& context, int index, const Records& records, const Rows& rows,
                      const Dims& element, const Splits& steps) {
  const Index width = element.Elements(), longest = LongestRow(steps);
  std::vector<Index> starts;
  for (Index record = 0; record < records.count; ++record) {
    for (Index row = steps[record]; row < steps[record + 1]; ++row) {
      if (rows[row].size() != width) rows.RefuseCount(row, record, element);
      starts.push_back(record * longest + row - steps[record]);
    }
  }
  const Tensor out = context.Output(records.batch.Then({longest}).Then(element), index);
  if (!out.is_string()) std::fill_n(out.bytes(), out.size() * out.element_size(), 0);
  rows.CopyTo(out, [&](Index row) { return starts[row] * width; });
}

// Appends the keys in `inputs` tensors from `input` on, and moves `input` past them.
void ReadKeys(const Context& context, int& input, int inputs, size_t expected, Texts& keys) {
  const size_t before = keys.size();
  for (const int end = input + inputs; input < end; ++input) {
    // The strings belong to the input, which outlives this handle.
    const Tensor given = context.Input(input);
    for (Index i = 0; i < given.size(); ++i) keys.push_back(Strings(given)[i]);
  }
  Require(keys.size() - before == expected, keys.size() - before, " keys do not match the ",
          expected, " types of their features");
}

// The sparse keys, then the dense and the ragged ones.
Texts ReadKeys(const Context& context, int& input, const Wanted& wanted, bool is_one_each = false) {
  Texts keys;
  for (const auto* types : {&wanted.sparse, &wanted.dense, &wanted.ragged}) {
    ReadKeys(context, input, is_one_each ? types->size() : 1, types->size(), keys);
  }
  return keys;
}

// The defaults are the last inputs. Returns the number of outputs that it has set.
int OutputFeatures(const Context& context, const Records& records, const Wanted& wanted,
                   const Texts& keys) {
  const int sparse = wanted.sparse.size(), dense = wanted.dense.size();
  const int ragged = wanted.ragged.size();
  auto key = keys.begin();
  for (int i = 0; i < sparse; ++i) {
    OutputSparse(context, i, sparse, records, records.Features(*key++, wanted.sparse[i]), nullptr);
  }
  int output = 3 * sparse;
  for (int i = 0; i < dense; ++i, ++output) {
    const Rows rows = records.Features(*key++, wanted.dense[i]);
    const Tensor fallback = context.Input(context.inputs() - dense + i);
    if (const Dims& shape = wanted.shapes[i]; AreKnown(shape)) {
      OutputDense(context, output, records, rows, shape, fallback);
    } else {
      OutputPadded(context, output, records, rows, shape.From(1), fallback);
    }
  }
  for (int i = 0; i < ragged; ++i, ++output) {
    const Rows rows = records.Features(*key++, wanted.ragged[i]);
    rows.OutputFlat(context, output);
    OutputInts(context, output + ragged, records.batch.empty() ? Splits() : rows.splits());
  }
  return output + ragged;
}

// ParseExample, ParseExampleV2 and ParseSingleExample.
class ParseExample : public Kernel {
 public:
  explicit ParseExample(const Node& node)
      : op_(node.op()),
        wanted_(node, "", op_ == "ParseExample" ? "Nsparse" : "num_sparse", "Tdense") {
    if (op_ == "ParseExample") {
      DeclineUnless(node.Int("Ndense") == static_cast<Index>(wanted_.dense.size()),
                    "a key for each feature");
    } else if (op_ == "ParseSingleExample") {
      keys_ = node.StringList("sparse_keys");
      DeclineUnless(keys_.size() == wanted_.sparse.size(), "a key for each feature");
      for (std::string& key : node.StringList("dense_keys")) keys_.push_back(std::move(key));
      DeclineUnless(keys_.size() == wanted_.size(), "a key for each feature");
    }
  }

  void Compute(const Context& context) const override {
    const Tensor serialized = context.Input(0);
    Texts keys(keys_.begin(), keys_.end());
    if (op_ == "ParseSingleExample") {
      RequireScalar(serialized, "the record");
    } else {
      const bool is_old = op_ == "ParseExample";
      Require(!is_old || serialized.rank() == 1, "the records must be a vector, not ",
              serialized.shape());
      int input = 2;
      keys = ReadKeys(context, input, wanted_, is_old);
    }
    OutputFeatures(context, Records(serialized, keys, nullptr), wanted_, keys);
  }

 private:
  std::string_view op_;
  Wanted wanted_;
  std::vector<std::string> keys_;
};

class ParseSequenceExample : public Kernel {
 public:
  explicit ParseSequenceExample(const Node& node)
      : features_(node, "context_", "Ncontext_sparse", "Tcontext_dense"),
        lists_(node, "feature_list_", "Nfeature_list_sparse", "feature_list_dense_types") {
    DeclineUnless(node.Int("Nfeature_list_dense") == static_cast<Index>(lists_.dense.size()),
                  "a type for each feature list");
  }

  void Compute(const Context& context) const override {
    int input = 2;
    const Texts keys = ReadKeys(context, input, features_);
    const Texts list_keys = ReadKeys(context, input, lists_);
    const Tensor serialized = context.Input(0), is_optional = context.Input(input);
    const int sparse = lists_.sparse.size(), dense = lists_.dense.size();
    const int ragged = lists_.ragged.size();
    Require(is_optional.size() == dense, "each dense feature list must be optional or not");
    const Records records(serialized, keys, &list_keys);
    int output = OutputFeatures(context, records, features_, keys);

    auto key = list_keys.begin();
    Splits steps;
    for (int i = 0; i < sparse; ++i, ++output) {
      const Rows rows = records.Steps(*key++, lists_.sparse[i], true, steps);
      OutputSparse(context, output, sparse, records, rows, &steps);
    }
    output += 2 * sparse;
    for (int i = 0; i < dense; ++i, ++output) {
      const Rows rows =
          records.Steps(*key++, lists_.dense[i], is_optional.data<TF_Bool>()[i], steps);
      OutputDenseSteps(context, output, records, rows, lists_.shapes[i], steps);
      Index* lengths = context.Output(records.batch, output + dense).data<Index>();
      for (Index r = 0; r < records.count; ++r) lengths[r] = steps[r + 1] - steps[r];
    }
    output += dense;
    for (int i = 0; i < ragged; ++i, ++output) {
      const Rows rows = records.Steps(*key++, lists_.ragged[i], true, steps);
      rows.OutputFlat(context, output);
      OutputInts(context, output + ragged, steps);
      OutputInts(context, output + 2 * ragged, rows.splits());
    }
  }

 private:
  Wanted features_, lists_;
};

}  // namespace

void RegisterExamples() {
  REGISTER_KERNEL("ParseExample", ParseExample, Types::kNone);
  REGISTER_KERNEL("ParseExampleV2", ParseExample, Types::kNone);
  REGISTER_KERNEL("ParseSingleExample", ParseExample, Types::kNone);
  REGISTER_KERNEL("ParseSequenceExampleV2", ParseSequenceExample, Types::kNone);
}

}  // namespace cpu
