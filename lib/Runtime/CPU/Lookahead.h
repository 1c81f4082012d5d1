// Fetches what a matmul needs next, a cache line at a time, while it computes.
// The hardware does not foresee short rows that lie far apart, and a burst of
// fetches would stall.

#ifndef EPL_LIB_RUNTIME_CPU_LOOKAHEAD_H
#define EPL_LIB_RUNTIME_CPU_LOOKAHEAD_H

#include "Simd.h"

#include <utility>

namespace epl::runtime::cpu {

/// Equal runs of floats, `stride` apart.
struct Runs {
  const float *data = nullptr;
  int64_t stride = 0, count = 0, length = 0;
};

class Lookahead {
public:
  Lookahead(Runs first, Runs second) : now(first), later(second) {}

  EPL_INLINE void fetchLine() {
    if (now.count == 0) {
      now = std::exchange(later, {});
      if (now.count == 0)
        return;
    }
    constexpr int intoSecondCache = 2, lineFloats = 16;
    __builtin_prefetch(now.data + done, 0, intoSecondCache);
    done += lineFloats;
    if (done < now.length)
      return;
    done = 0;
    now.data += now.stride;
    --now.count;
  }

private:
  Runs now, later;
  int64_t done = 0;
};

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_LOOKAHEAD_H
