// Finds the wanted features in serialized Example and SequenceExample records. It needs no host,
// so that tests/cpu_kernels/fuzz_examples.cc can be built with it alone.
#ifndef CPU_KERNELS_OPS_TEXT_EXAMPLE_READER_H_
#define CPU_KERNELS_OPS_TEXT_EXAMPLE_READER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compute/numbering.h"

namespace cpu {

// One Feature message, checked and counted. It points into its record.
class Feature {
 public:
  // The numbers of the message's fields.
  enum Kind { kAbsent = 0, kBytes = 1, kFloats = 2, kInts = 3 };

  // As protobuf merges messages: a list of the same kind is appended, and another kind replaces it.
  void Merge(std::string_view message);

  Kind kind() const { return kind_; }
  int64_t size() const { return size_; }
  // Each writes size() values, and is only for a feature of its kind.
  void CopyTo(std::string_view* out) const;
  void CopyTo(float* out) const;
  void CopyTo(int64_t* out) const;

 private:
  Kind kind_ = kAbsent;
  uint32_t size_ = 0;
  std::string_view list_;
  // Holds `list_` if it came in several parts.
  std::unique_ptr<std::string> merged_;
};

// The steps of a feature list, if the record has it.
using FeatureList = std::optional<std::vector<Feature>>;
using FeatureKeys = Numbering<std::string_view>;

// Sets `features[n]` to the feature, or context feature, whose key has the number n. With
// `list_keys` the record is a SequenceExample, and `lists` is set likewise. It checks the unwanted
// features too, and throws wire::Malformed.
void ReadRecord(std::string_view record, const FeatureKeys& keys, Feature* features,
                const FeatureKeys* list_keys, FeatureList* lists);

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_TEXT_EXAMPLE_READER_H_
