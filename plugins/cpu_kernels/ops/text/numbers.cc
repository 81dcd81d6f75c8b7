// Between text and numbers: AsString, StringToNumber and DecodeCSV.
#include <locale.h>

#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <limits>

#include "ops/text/text.h"

namespace cpu {
namespace {

bool ParseReal(std::string_view text, double& value) {
  if (text.empty() || text.back() == ')') return false;  // C would take "nan(payload)".
#ifdef __cpp_lib_to_chars
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size()) return true;
#endif
  // This also takes a plus sign, hexadecimal, and numbers that round to zero or infinity.
  static const locale_t neutral = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string terminated(text);
  char* stop;
  value = strtod_l(terminated.c_str(), &stop, neutral);
  return stop == terminated.c_str() + terminated.size();
}

template <typename T>
bool ParseInteger(std::string_view text, T& value) {
  const bool is_negative = !text.empty() && text[0] == '-';
  if (is_negative || (!text.empty() && text[0] == '+')) text.remove_prefix(1);
  uint64_t magnitude = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), magnitude);
  const uint64_t lowest = std::numeric_limits<T>::min(), highest = std::numeric_limits<T>::max();
  value = is_negative ? -magnitude : magnitude;
  return error == std::errc() && end == text.data() + text.size() &&
         magnitude <= (is_negative ? -lowest : highest);
}

template <typename T>
void ParseNumber(std::string_view text, void* out, Index i) {
  T& value = static_cast<T*>(out)[i];
  if constexpr (std::is_integral_v<T>) {
    if (ParseInteger(Stripped(text), value)) return;
  } else if (double real; ParseReal(Stripped(text), real)) {
    value = real;
    return;
  }
  const char* kind = std::is_floating_point_v<T> ? "float" : std::is_signed_v<T> ? "int" : "uint";
  Fail(TF_INVALID_ARGUMENT, Quoted(text), " is not a valid ", kind, Index{8 * sizeof(T)});
}

// Sets element `i` of the tensor whose data is `out`.
using Parser = void (*)(std::string_view text, void* out, Index i);

Parser ParserOf(TF_DataType dtype) {
  // clang-format off
  switch (dtype) {
    case TF_FLOAT: return ParseNumber<float>;
    case TF_DOUBLE: return ParseNumber<double>;
    case TF_INT32: return ParseNumber<int32_t>;
    case TF_INT64: return ParseNumber<int64_t>;
    case TF_UINT32: return ParseNumber<uint32_t>;
    case TF_UINT64: return ParseNumber<uint64_t>;
    default: DeclineUnless(dtype == TF_STRING, "numbers of 32 and 64 bits");
  }
  // clang-format on
  return [](std::string_view text, void* out, Index i) {
    SetText(static_cast<TF_TString*>(out)[i], text);
  };
}

class StringToNumber : public Kernel {
 public:
  explicit StringToNumber(const Node& node) : parse_(ParserOf(node.Type("out_type"))) {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Strings strings(input);
    void* out = context.Output(input.shape()).bytes();
    ParallelRanges(input.size(), kWorkOfAString, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) parse_(strings[i], out, i);
    });
  }

 private:
  Parser parse_;
};

class AsString : public Kernel {
 public:
  explicit AsString(const Node& node) {
    const bool is_real = node.Type("T") == TF_FLOAT || node.Type("T") == TF_DOUBLE;
    const bool scientific = node.Bool("scientific"), shortest = node.Bool("shortest");
    const Index width = node.Int("width"), precision = node.Int("precision");
    const std::string fill = node.String("fill");
    DeclineUnless(
        (is_real ? !(scientific && shortest) : !scientific && !shortest && precision < 0) &&
            fill.size() <= 1 && fill.find_first_not_of(" +-0") == fill.npos &&
            std::max(width, precision) <= kMaxDigits,
        "the usual formats");
    format_ = "%" + fill + (width > 0 ? std::to_string(width) : "") +
              (precision >= 0 ? "." + std::to_string(precision) : "") +
              (!is_real     ? "lld"
               : shortest   ? "g"
               : scientific ? "e"
                            : "f");
  }

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    TF_TString* out = context.Output(input.shape()).data<TF_TString>();
    WithWideReal(input.dtype(), [&](auto zero) {
      const auto* values = input.data<decltype(zero)>();
      ParallelRanges(input.size(), 2 * kWorkOfAString, [&](Index begin, Index end) {
        for (Index i = begin; i < end; ++i) Print(values[i], out[i]);
      });
    });
  }

 private:
  static constexpr int kMaxDigits = 100;

  template <typename T>
  void Print(T value, TF_TString& out) const {
    char text[kMaxDigits + 320];  // A double has up to 309 digits before its point.
    size_t size;
    if constexpr (std::is_floating_point_v<T>) {
      size = snprintf(text, sizeof(text), format_.c_str(), value == value ? value : NAN);
    } else if (format_.size() > std::strlen("%lld")) {
      size = snprintf(text, sizeof(text), format_.c_str(), static_cast<long long>(value));
    } else {
      size = std::to_chars(text, text + sizeof(text), value).ptr - text;
    }
    SetText(out, {text, size});
  }

  std::string format_;
};

class DecodeCSV : public Kernel {
 public:
  explicit DecodeCSV(const Node& node)
      : is_quoting_(node.Bool("use_quote_delim")),
        absent_(node.String("na_value")),
        selected_(node.IntList("select_cols")) {
    const std::string delimiter = node.String("field_delim");
    DeclineUnless(delimiter.size() == 1 && delimiter.find_first_of("\"\r\n") == delimiter.npos,
                  "a delimiter of one byte that is no quote or line break");
    DeclineUnless(
        selected_.empty() ||
            (selected_[0] >= 0 && std::adjacent_find(selected_.begin(), selected_.end(),
                                                     std::greater_equal<>()) == selected_.end()),
        "rising select_cols");
    delimiter_ = delimiter[0];
    for (TF_DataType dtype : node.TypeList("OUT_TYPE")) parsers_.push_back(ParserOf(dtype));
  }

  void Compute(const Context& context) const override {
    const Tensor records = context.Input(0);
    std::vector<Column> columns;
    for (int i = 0; i < context.outputs(); ++i) {
      Tensor fallback = context.Input(1 + i), out = context.Output(records.shape(), i);
      Require(fallback.size() <= 1, "a column cannot have more than one default");
      if (fallback.is_string() && fallback.size() > 0) {
        RequireRoom(1.0 * records.size() * Strings(fallback)[0].size());
      }
      void* data = out.bytes();
      columns.push_back({std::move(fallback), std::move(out), data});
    }
    const Strings strings(records);
    ParallelRanges(records.size(), kWorkOfAString * columns.size(), [&](Index begin, Index end) {
      std::string unescaped;
      for (Index row = begin; row < end; ++row) Decode(strings[row], row, columns, unescaped);
    });
  }

 private:
  struct Column {
    Tensor fallback, out;
    void* data;
  };

  void Decode(std::string_view record, Index row, const std::vector<Column>& columns,
              std::string& unescaped) const {
    size_t used = 0, at = 0;
    for (Index number = 0; at <= record.size() && !record.empty(); ++number, ++at) {
      const std::string_view field = ReadField(record, at, unescaped);
      if (!selected_.empty() && (used == selected_.size() || selected_[used] != number)) continue;
      if (used++ >= columns.size()) continue;
      const Column& column = columns[used - 1];
      if (!field.empty() && field != absent_) {
        parsers_[used - 1](field, column.data, row);
        continue;
      }
      Require(column.fallback.size() > 0, "field ", used - 1, " is required, and record ", row,
              " lacks it");
      CopyRun(column.fallback, 0, column.out, row, 1);
    }
    Require(used == columns.size(), "record ", row, " has ", used, " fields, not ", columns.size());
  }

  // Leaves `at` on the delimiter after the field, or at the end of the record.
  std::string_view ReadField(std::string_view record, size_t& at, std::string& unescaped) const {
    const auto is_break = [](char c) { return c == '\r' || c == '\n'; };
    const auto refuse = [&] {
      Fail(TF_INVALID_ARGUMENT, "a quote or line break is out of place in ", Quoted(record));
    };
    while (at < record.size() && is_break(record[at])) ++at;
    if (!is_quoting_ || at == record.size() || record[at] != '"') {
      const size_t start = at;
      for (; at < record.size() && record[at] != delimiter_; ++at) {
        if (is_break(record[at]) || (is_quoting_ && record[at] == '"')) refuse();
      }
      return record.substr(start, at - start);
    }
    unescaped.clear();
    while (true) {
      const size_t quote = record.find('"', ++at);
      if (quote == record.npos) refuse();
      unescaped += record.substr(at, quote - at);
      at = quote + 1;
      if (at == record.size() || record[at] == delimiter_) return unescaped;
      if (record[at] != '"') refuse();
      unescaped += '"';
    }
  }

  char delimiter_;
  bool is_quoting_;
  std::string absent_;
  std::vector<Index> selected_;
  std::vector<Parser> parsers_;
};

}  // namespace

void RegisterNumbers() {
  REGISTER_KERNEL("AsString", AsString, Types::kWideReal);
  REGISTER_KERNEL("StringToNumber", StringToNumber, Types::kNone);
  REGISTER_KERNEL("DecodeCSV", DecodeCSV, Types::kNone);
}

}  // namespace cpu
