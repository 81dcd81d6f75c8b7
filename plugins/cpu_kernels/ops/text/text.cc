#include "ops/text/text.h"

namespace cpu {

std::string_view OneString(const Tensor& tensor, const char* name) {
  RequireScalar(tensor, name);
  return Strings(tensor)[0];
}

void OutputTexts(const Context& context, int index, const Dims& shape, const Texts& texts) {
  SetStrings(context.Output(shape, index), [&](Index i) { return texts[i]; });
}

std::string Quoted(std::string_view text) {
  constexpr char kDigits[] = "0123456789abcdef";
  std::string quoted = "'";
  for (unsigned char c : text.substr(0, 80)) {
    if (c >= ' ' && c <= '~') {
      quoted += c;
    } else {
      quoted += {'\\', 'x', kDigits[c >> 4], kDigits[c & 15]};
    }
  }
  return quoted + "'";
}

std::string_view Stripped(std::string_view text) {
  while (!text.empty() && IsSpace(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsSpace(text.back())) text.remove_suffix(1);
  return text;
}

void Joiner::Output(const Context& context, int index, const Dims& shape) const {
  RequireRoom(bytes_);
  TF_TString* out = context.Output(shape, index).data<TF_TString>();
  ParallelRanges(size(), kWorkOfAString, [&](Index begin, Index end) {
    std::string joined;
    for (Index i = begin; i < end; ++i) {
      if (splits_[i + 1] - splits_[i] == 1) {
        SetText(out[i], pieces_[splits_[i]]);
        continue;
      }
      joined.clear();
      for (Index piece = splits_[i]; piece < splits_[i + 1]; ++piece) {
        if (piece > splits_[i]) joined += separator_;
        joined += pieces_[piece];
      }
      SetText(out[i], joined);
    }
  });
}

void RegisterText() {
  RegisterCrosses();
  RegisterExamples();
  RegisterHashing();
  RegisterJoins();
  RegisterNumbers();
  RegisterRegex();
  RegisterStrings();
}

}  // namespace cpu
