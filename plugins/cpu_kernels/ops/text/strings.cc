// Changing, measuring, cutting and splitting strings.
#include "compute/broadcast.h"
#include "ops/text/text.h"

namespace cpu {
namespace {

Index CharacterCount(std::string_view text) {
  return std::count_if(text.begin(), text.end(), StartsCharacter);
}

class ChangeCase : public Kernel {
 public:
  explicit ChangeCase(const Node& node) : first_(node.op() == "StringLower" ? 'A' : 'a') {
    DeclineUnless(node.String("encoding").empty(), "the case of ASCII letters");
  }

  void Compute(const Context& context) const override {
    const auto change = [first = first_](std::string_view text, TF_TString& out) {
      SetText(out, text);
      char* bytes = const_cast<char*>(TF_StringGetDataPointer(&out));
      for (size_t i = 0; i < text.size(); ++i) {
        bytes[i] ^= static_cast<uint8_t>(bytes[i] - first) < 26 ? 'a' ^ 'A' : 0;
      }
    };
    MapStrings<TF_TString>(context, change);
  }

 private:
  char first_;
};

struct StringStrip : Kernel {
  explicit StringStrip(const Node&) {}

  void Compute(const Context& context) const override {
    MapStrings<TF_TString>(context, [](auto text, auto& out) { SetText(out, Stripped(text)); });
  }
};

class StringLength : public Kernel {
 public:
  explicit StringLength(const Node& node) : in_bytes_(node.String("unit") == "BYTE") {}

  void Compute(const Context& context) const override {
    MapStrings<int32_t>(context, [this](auto text, auto& out) {
      out = in_bytes_ ? text.size() : CharacterCount(text);
    });
  }

 private:
  bool in_bytes_;
};

class Substr : public Kernel {
 public:
  explicit Substr(const Node& node) : in_bytes_(node.String("unit") == "BYTE") {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0), pos = context.Input(1), len = context.Input(2);
    Require(pos.shape() == len.shape(), "len must have shape ", pos.shape(), ", not ", len.shape());
    const Tensor out = context.Output(Broadcast(input.shape(), pos.shape()));
    const std::vector<Index> positions = pos.AllInts(), counts = len.AllInts();
    const Strings strings(input);
    Texts parts;
    BroadcastWalk(out.shape(), {&input.shape(), &pos.shape()}).Serially([&](const Span& span) {
      for (Index i = 0; i < span.length; ++i) {
        const Index at = span.offsets[1] + i * span.advances[1];
        parts.push_back(
            Cut(strings[span.offsets[0] + i * span.advances[0]], positions[at], counts[at]));
      }
    });
    SetStrings(out, [&](Index i) { return parts[i]; });
  }

 private:
  std::string_view Cut(std::string_view text, Index position, Index count) const {
    const Index size = in_bytes_ ? text.size() : CharacterCount(text);
    if (position < -size || position > size) {
      Fail(TF_INVALID_ARGUMENT, "the position ", position, " is outside the string ", Quoted(text));
    }
    const Index first = position < 0 ? position + size : position;
    if (in_bytes_) return text.substr(first, count < 0 ? text.size() : count);
    text.remove_prefix(StartOf(text, first));
    return text.substr(0, StartOf(text, std::max<Index>(count, 0)));
  }

  static size_t StartOf(std::string_view text, Index character) {
    size_t i = 0;
    while (i < text.size() && !(StartsCharacter(text[i]) && character-- == 0)) ++i;
    return i;
  }

  bool in_bytes_;
};

// Makes the sparse tensor of what `tokenize(text, tokens)` appends for each string.
template <typename Tokenize>
void OutputTokens(const Context& context, const Tokenize& tokenize) {
  const Tensor input = context.Input(0);
  Require(input.rank() == 1, "the input must be a vector, not of shape ", input.shape());
  const Strings strings(input);
  Texts tokens;
  Splits splits{0};
  for (Index i = 0, count = input.size(); i < count; ++i) {
    tokenize(strings[i], tokens);
    splits.push_back(tokens.size());
  }
  OutputLeftAligned(context, 0, 2, splits);
  OutputTexts(context, 1, {splits.back()}, tokens);
}

class StringSplit : public Kernel {
 public:
  explicit StringSplit(const Node& node) : skips_empty_(node.Bool("skip_empty")) {}

  void Compute(const Context& context) const override {
    const Tensor given = context.Input(1);
    const std::string_view delimiters = OneString(given, "the delimiter");
    bool is_delimiter[256] = {};
    for (uint8_t byte : delimiters) is_delimiter[byte] = true;
    OutputTokens(context, [&](std::string_view text, Texts& tokens) {
      if (delimiters.empty() || text.empty()) {
        for (size_t i = 0; i < text.size(); ++i) tokens.push_back(text.substr(i, 1));
        return;
      }
      for (size_t start = 0, i = 0; i <= text.size(); ++i) {
        if (i < text.size() && !is_delimiter[static_cast<uint8_t>(text[i])]) continue;
        if (i > start || !skips_empty_) tokens.push_back(text.substr(start, i - start));
        start = i + 1;
      }
    });
  }

 private:
  bool skips_empty_;
};

class StringSplitV2 : public Kernel {
 public:
  explicit StringSplitV2(const Node& node) : most_(node.Int("maxsplit")) {}

  void Compute(const Context& context) const override {
    const Tensor given = context.Input(1);
    const std::string_view separator = OneString(given, "sep");
    OutputTokens(context, [&](std::string_view text, Texts& tokens) {
      if (separator.empty() && most_ != 0) return SplitAtSpace(text, tokens);
      size_t at;
      for (Index n = 0; n != most_ && (at = text.find(separator)) != text.npos; ++n) {
        tokens.push_back(text.substr(0, at));
        text.remove_prefix(at + separator.size());
      }
      tokens.push_back(text);
    });
  }

 private:
  void SplitAtSpace(std::string_view text, Texts& tokens) const {
    const char *next = text.data(), *end = next + text.size();
    for (Index n = 0;; ++n) {
      while (next < end && IsSpace(*next)) ++next;
      if (n == most_) return tokens.push_back({next, static_cast<size_t>(end - next)});
      if (next == end) return;
      const char* start = next;
      while (next < end && !IsSpace(*next)) ++next;
      tokens.emplace_back(start, next - start);
    }
  }

  Index most_;
};

}  // namespace

void RegisterStrings() {
  REGISTER_KERNEL("StringLower", ChangeCase, Types::kNone);
  REGISTER_KERNEL("StringUpper", ChangeCase, Types::kNone);
  REGISTER_KERNEL("StringStrip", StringStrip, Types::kNone);
  REGISTER_KERNEL("StringLength", StringLength, Types::kNone);
  REGISTER_KERNEL("Substr", Substr, Types::kNone);
  REGISTER_KERNEL("StringSplit", StringSplit, Types::kNone);
  REGISTER_KERNEL("StringSplitV2", StringSplitV2, Types::kNone);
}

}  // namespace cpu
