// Finds the vector width of this CPU.

#include "Simd.h"

namespace epl::runtime::cpu {

int hostLanes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return 16;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return 8;
#endif
  return 4;
}

int &activeLanes() {
  static int lanes = hostLanes();
  return lanes;
}

} // namespace epl::runtime::cpu
