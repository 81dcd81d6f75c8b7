// Kernels fail by throwing. The exception becomes a status before it reaches the host.
#ifndef CPU_KERNELS_COMPUTE_FAILURE_H_
#define CPU_KERNELS_COMPUTE_FAILURE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "tfhost/status.h"

namespace cpu {

struct Failure {
  TF_Code code;
  std::string message;
};

inline void Append(std::string& message, std::string_view text) { message += text; }
inline void Append(std::string& message, int64_t number) { message += std::to_string(number); }

template <typename... Parts>
[[noreturn]] __attribute__((cold, noinline)) void Fail(TF_Code code, const Parts&... parts) {
  Failure failure{code, {}};
  (Append(failure.message, parts), ...);
  throw failure;
}

template <typename... Parts>
void Require(bool valid, const Parts&... parts) {
  if (!valid) Fail(TF_INVALID_ARGUMENT, parts...);
}

// While a kernel is created, this leaves the node to another kernel.
inline void DeclineUnless(bool supported, const char* what) {
  if (!supported) Fail(TF_UNIMPLEMENTED, "cpu_kernels supports only ", what);
}

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_FAILURE_H_
