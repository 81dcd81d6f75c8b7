// Regular expressions, on the RE2 inside the google-re2 package.
#include <atomic>

#include "ops/text/text.h"
#include "tfhost/extensions.h"

#pragma weak TFHost_FindModuleSymbol

// A linker name spells out its parameters' types, so these are found only in a library whose
// strings have the layout of ours.
#define VIEW "St17basic_string_viewIcSt11char_traitsIcEE"
#define STRING_REGEX_VIEW \
  "PNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKS0_St17basic_string_viewIcS4_E"

namespace cpu {
namespace {

constexpr Index kWorkOfAMatch = 16 * kWorkOfAString;

template <typename Function>
Function* Re2Function(const char* symbol) {
#if !defined(_GLIBCXX_USE_CXX11_ABI) || !_GLIBCXX_USE_CXX11_ABI
  DeclineUnless(false, "regular expressions in a build with libstdc++");
#endif
  void* function = TFHost_FindModuleSymbol ? TFHost_FindModuleSymbol("re2._re2", symbol) : nullptr;
  if (function == nullptr) Fail(TF_UNIMPLEMENTED, "the installed google-re2 lacks ", symbol);
  return reinterpret_cast<Function*>(function);
}

// An re2::RE2. The package has no headers, so its objects get ample room and are never looked into.
class Pattern {
 public:
  explicit Pattern(std::string_view text) {
    constexpr int kQuiet = 3;
    const auto size = Re2Function<int(const void*)>("_ZNK3re23RE211ProgramSizeEv");
    alignas(std::max_align_t) char options[512];
    Re2Function<void(void*, int)>("_ZN3re23RE27OptionsC1ENS0_13CannedOptionsE")(options, kQuiet);
    Re2Function<void(void*, std::string_view, const void*)>(
        "_ZN3re23RE2C1E" VIEW "RKNS0_7OptionsE")(object_, text, options);
    is_valid_ = size(object_) >= 0;
  }
  Pattern(const Pattern&) = delete;
  ~Pattern() { destroy_(object_); }

  bool is_valid() const { return is_valid_; }
  const void* get() const { return object_; }

 private:
  void (*const destroy_)(void*) = Re2Function<void(void*)>("_ZN3re23RE2D1Ev");
  alignas(std::max_align_t) char object_[2048];
  bool is_valid_;
};

class RegexReplace : public Kernel {
 public:
  explicit RegexReplace(const Node& node)
      : pattern_(node.String("pattern")), rewrite_(node.String("rewrite")) {
    using Replace = bool(std::string*, const void*, std::string_view);
    using ReplaceAll = int(std::string*, const void*, std::string_view);
    const auto is_rewrite = Re2Function<bool(const void*, std::string_view, std::string*)>(
        "_ZNK3re23RE218CheckRewriteStringE" VIEW "PNSt7__cxx1112basic_stringIcS3_SaIcEEE");
    std::string ignored;
    DeclineUnless(pattern_.is_valid() && is_rewrite(pattern_.get(), rewrite_, &ignored),
                  "a valid pattern and rewrite");
    if (node.Bool("replace_global")) {
      replace_all_ = Re2Function<ReplaceAll>("_ZN3re23RE213GlobalReplaceE" STRING_REGEX_VIEW);
    } else {
      replace_ = Re2Function<Replace>("_ZN3re23RE27ReplaceE" STRING_REGEX_VIEW);
    }
  }

  void Compute(const Context& context) const override {
    std::atomic<int64_t> growth{0};
    const auto replace = [&](std::string_view text, TF_TString& out) {
      // RE2 cannot be stopped, so the worst case must fit: a match at every byte.
      RequireRoom((text.size() + 1.0) * rewrite_.size());
      std::string result(text);
      replace_all_ ? replace_all_(&result, pattern_.get(), rewrite_)
                   : replace_(&result, pattern_.get(), rewrite_);
      if (result.size() > text.size()) RequireRoom(growth += result.size() - text.size());
      SetText(out, result);
    };
    MapStrings<TF_TString>(context, replace, kWorkOfAMatch);
  }

 private:
  Pattern pattern_;
  std::string rewrite_;
  bool (*replace_)(std::string*, const void*, std::string_view) = nullptr;
  int (*replace_all_)(std::string*, const void*, std::string_view) = nullptr;
};

class RegexFullMatch : public Kernel {
 public:
  explicit RegexFullMatch(const Node& node) : pattern_(node.String("pattern")) {
    DeclineUnless(pattern_.is_valid(), "a valid pattern");
  }

  void Compute(const Context& context) const override {
    constexpr int kAnchorBoth = 2;
    const auto match = [this](std::string_view text, TF_Bool& out) {
      out = match_(pattern_.get(), text, 0, text.size(), kAnchorBoth, nullptr, 0);
    };
    MapStrings<TF_Bool>(context, match, kWorkOfAMatch);
  }

 private:
  using Match = bool(const void*, std::string_view, size_t, size_t, int, std::string_view*, int);

  Pattern pattern_;
  Match* match_ = Re2Function<Match>("_ZNK3re23RE25MatchE" VIEW "mmNS0_6AnchorEPS4_i");
};

}  // namespace

void RegisterRegex() {
  REGISTER_KERNEL("StaticRegexReplace", RegexReplace, Types::kNone);
  REGISTER_KERNEL("StaticRegexFullMatch", RegexFullMatch, Types::kNone);
}

}  // namespace cpu

#undef VIEW
#undef STRING_REGEX_VIEW
