// What all library calls share: argument checks, scratch layout and threading.

#ifndef EPL_LIB_RUNTIME_CPU_SUPPORT_H
#define EPL_LIB_RUNTIME_CPU_SUPPORT_H

#include "epl/Runtime/LibraryCall.h"

#include <omp.h>

#include <algorithm>
#include <stdexcept>

namespace epl::runtime::cpu {

inline void require(bool condition, const char *rule) {
  if (!condition)
    throw std::runtime_error(rule);
}

constexpr int64_t divideUp(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t roundUp(int64_t value, int64_t multiple) {
  return divideUp(value, multiple) * multiple;
}

template <typename Element = float>
Element *at(std::byte *base, int64_t offset) {
  return reinterpret_cast<Element *>(base + offset);
}

/// Hands out byte offsets that each start a cache line.
class ScratchLayout {
public:
  int64_t addBytes(int64_t count) {
    int64_t offset = size;
    size += roundUp(count, 64);
    return offset;
  }

  template <typename Element = float>
  int64_t add(int64_t count) {
    return addBytes(count * static_cast<int64_t>(sizeof(Element)));
  }

  int64_t bytes() const { return size; }

private:
  int64_t size = 0;
};

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
};

/// One of `parts` nearly equal runs of [0, count).
constexpr Range share(int64_t count, int64_t part, int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

/// The same, with every run starting at a multiple of `unit`.
constexpr Range shareInUnits(int64_t count, int64_t part, int64_t parts,
                             int64_t unit) {
  Range units = share(divideUp(count, unit), part, parts);
  return {units.begin * unit, std::min(units.end * unit, count)};
}

/// Calls `body(task, thread)` for each task. Threads take tasks as they come
/// free, so a result must not depend on `thread`.
template <typename Body>
void parallelFor(int threads, int64_t tasks, Body body) {
#pragma omp parallel for num_threads(threads) schedule(dynamic) if (tasks > 1)
  for (int64_t task = 0; task < tasks; ++task)
    body(task, omp_get_thread_num());
}

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_SUPPORT_H
