// What the kernels for strings share.
#ifndef CPU_KERNELS_OPS_TEXT_TEXT_H_
#define CPU_KERNELS_OPS_TEXT_TEXT_H_

#include "ops/sparse/sparse.h"

namespace cpu {

using Texts = std::vector<std::string_view>;

// Reads a tensor of strings, which must outlive it.
class Strings {
 public:
  explicit Strings(const Tensor& tensor) : strings_(tensor.data<TF_TString>()) {}
  std::string_view operator[](Index i) const { return TextOf(strings_[i]); }

 private:
  const TF_TString* strings_;
};

std::string_view OneString(const Tensor& tensor, const char* name);
void OutputTexts(const Context& context, int index, const Dims& shape, const Texts& texts);
// The start of a text, quoted and printable, for a message.
std::string Quoted(std::string_view text);

inline bool IsSpace(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
inline bool StartsCharacter(char c) { return (c & 0xc0) != 0x80; }
std::string_view Stripped(std::string_view text);

// Calls `visit(text, result)` for each string of the first input and its element of the output.
template <typename Out, typename Visit>
void MapStrings(const Context& context, const Visit& visit, Index work = kWorkOfAString) {
  const Tensor input = context.Input(0);
  const Strings strings(input);
  Out* out = context.Output(input.shape()).data<Out>();
  ParallelRanges(input.size(), work, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) visit(strings[i], out[i]);
  });
}

// Collects the pieces of many strings, so that their size is known before any is made.
class Joiner {
 public:
  explicit Joiner(std::string_view separator) : separator_(separator) {}

  // Call this before adding more pieces than the inputs have strings.
  void Expect(double pieces) const { RequireRoom((pieces_.size() + pieces) * sizeof(pieces_[0])); }
  void Add(std::string_view piece) {
    pieces_.push_back(piece);
    bytes_ += piece.size() + separator_.size();
  }
  // Ends a string.
  void End() { splits_.push_back(pieces_.size()); }
  Index size() const { return RowCount(splits_); }
  void Output(const Context& context, int index, const Dims& shape) const;

 private:
  std::string_view separator_;
  Texts pieces_;
  Splits splits_{0};
  double bytes_ = 0;
};

void RegisterCrosses();
void RegisterExamples();
void RegisterHashing();
void RegisterJoins();
void RegisterNumbers();
void RegisterRegex();
void RegisterStrings();

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_TEXT_TEXT_H_
