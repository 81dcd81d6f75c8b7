// From an element type or size that is known at run time to code that is compiled for it.
#ifndef CPU_KERNELS_COMPUTE_ELEMENTS_H_
#define CPU_KERNELS_COMPUTE_ELEMENTS_H_

#include <algorithm>
#include <type_traits>

#include "compute/failure.h"
#include "compute/half.h"
#include "compute/strings.h"
#include "tfhost/tensor.h"

namespace cpu {

// Not C++'s bool, since a bitcast can leave any byte in a tensor of them.
class Boolean {
 public:
  Boolean() = default;
  explicit Boolean(bool value) : byte_(value) {}
  // 0 or 1. Loops that convert a bool do not vectorize.
  uint8_t value() const { return std::min<uint8_t>(byte_, 1); }

 private:
  uint8_t byte_;
};

// An element as a type that C++ can compute with.
template <typename T>
T ValueOf(T element) {
  return element;
}
inline std::string_view ValueOf(const TF_TString& element) { return TextOf(element); }
inline uint8_t ValueOf(Boolean element) { return element.value(); }
inline float ValueOf(Float16 element) { return static_cast<float>(element); }
inline float ValueOf(BFloat16 element) { return static_cast<float>(element); }

// Each of these calls `visit` with a zero of the chosen type, and returns its result.

template <typename Visit>
auto WithIntegerType(TF_DataType dtype, const Visit& visit) {
  // clang-format off
  switch (dtype) {
    case TF_INT8: return visit(int8_t{});
    case TF_INT16: return visit(int16_t{});
    case TF_INT32: return visit(int32_t{});
    case TF_INT64: return visit(int64_t{});
    case TF_UINT8: return visit(uint8_t{});
    case TF_UINT16: return visit(uint16_t{});
    case TF_UINT32: return visit(uint32_t{});
    case TF_UINT64: return visit(uint64_t{});
    default: Fail(TF_INVALID_ARGUMENT, "expected a tensor of integers");
  }
  // clang-format on
}

template <typename Visit>
auto WithRealType(TF_DataType dtype, const Visit& visit) {
  // clang-format off
  switch (dtype) {
    case TF_BOOL: return visit(Boolean{});
    case TF_HALF: return visit(Float16{});
    case TF_BFLOAT16: return visit(BFloat16{});
    case TF_FLOAT: return visit(float{});
    case TF_DOUBLE: return visit(double{});
    default: return WithIntegerType(dtype, visit);
  }
  // clang-format on
}

// For code that only moves elements: the unsigned integer of that many bytes. Read and write it
// with memcpy, since a complex number is aligned only for its parts.
template <typename Visit>
void WithWord(int64_t element_size, const Visit& visit) {
  // clang-format off
  switch (element_size) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    case 8: return visit(uint64_t{});
    case 16: return visit(__uint128_t{});
    default: Fail(TF_INTERNAL, "elements of ", element_size, " bytes cannot be copied");
  }
  // clang-format on
}

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_ELEMENTS_H_
