// The elements of string tensors. A long string owns memory, so it cannot be copied as bytes.
#ifndef CPU_KERNELS_COMPUTE_STRINGS_H_
#define CPU_KERNELS_COMPUTE_STRINGS_H_

#include <string_view>

#include "compute/failure.h"
#include "tfhost/tensor.h"

namespace cpu {

// No other type has elements of this size, so code that only moves elements knows strings by it.
constexpr int64_t kStringSize = sizeof(TF_TString);

inline std::string_view TextOf(const TF_TString& string) {
  return {TF_StringGetDataPointer(&string), TF_StringGetSize(&string)};
}

inline void SetText(TF_TString& string, std::string_view text) {
  TF_StringCopy(&string, text.data(), text.size());
}

// The host limits the size of a tensor, but cannot see the memory that its strings own, nor a
// kernel's scratch memory. Call this before taking either, if it can far exceed the inputs.
inline void RequireRoom(double bytes) {
  if (bytes > 0x1p33) Fail(TF_RESOURCE_EXHAUSTED, "the result would pass the limit of 8 GiB");
}

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_STRINGS_H_
