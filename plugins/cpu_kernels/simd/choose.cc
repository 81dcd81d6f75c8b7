#include <cstdlib>
#include <string_view>

#include "compute/failure.h"
#include "simd/routines.h"

namespace cpu {

extern const Routines kBaseline, kAvx2, kAvx512;

const Routines& ChooseRoutines() {
  const char* setting = std::getenv("TFHOST_CPU_ISA");
  const std::string_view cap = setting && *setting ? setting : "avx512";
  Require(cap == "avx512" || cap == "avx2" || cap == "baseline",
          "TFHOST_CPU_ISA must be avx512, avx2 or baseline, not ", cap);
#ifdef __x86_64__
  if (cap == "avx512" && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return kAvx512;
  }
  if (cap != "baseline" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return kAvx2;
  }
#endif
  return kBaseline;
}

}  // namespace cpu
