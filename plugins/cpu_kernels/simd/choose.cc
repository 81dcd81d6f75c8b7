#include <cstdlib>
#include <string_view>

#include "compute/failure.h"
#include "simd/routines.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace cpu {

extern const Routines kBaseline[2], kAvx2[2], kAvx512[2];

#ifdef __x86_64__
// Older compilers have no name for it. A virtual machine is slow to answer, so ask once.
static bool HasAvxVnni() {
  static const bool has = [] {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1 << 4);
  }();
  return has;
}
#endif

const Routines& ChooseRoutines() {
  const char* setting = std::getenv("TFHOST_CPU_ISA");
  const std::string_view cap = setting && *setting ? setting : "avx512";
  Require(cap == "avx512" || cap == "avx2" || cap == "baseline",
          "TFHOST_CPU_ISA must be avx512, avx2 or baseline, not ", cap);
#ifdef __x86_64__
  if (cap == "avx512" && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    return kAvx512[__builtin_cpu_supports("avx512vnni") != 0];
  }
  if (cap != "baseline" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return kAvx2[HasAvxVnni()];
  }
#endif
  return kBaseline[0];
}

}  // namespace cpu
