// The arithmetic of collectives.

#include "Collectives/Reducers.h"

#include "epl/Runtime/BrainFloat.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace epl::runtime {
namespace {

template <typename T, Reduction Kind>
T reducePair(T a, T b) {
  if constexpr (Kind == Reduction::Sum && std::is_integral_v<T>)
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  else if constexpr (Kind == Reduction::Sum)
    return a + b;
  else // A NaN wins.
    return (Kind == Reduction::Max ? b > a : b < a) || std::isnan(b) ? b : a;
}

template <typename T, Reduction Kind>
void reduceParts(std::span<const std::byte *const> parts, int64_t bytes,
                 std::byte *result) {
  auto *total = reinterpret_cast<T *>(result);
  const auto *soFar = reinterpret_cast<const T *>(parts.front());
  size_t count = bytes / sizeof(T);
  for (const std::byte *part : parts.subspan(1)) {
    const auto *next = reinterpret_cast<const T *>(part);
#pragma omp simd
    for (size_t i = 0; i < count; ++i)
      total[i] = reducePair<T, Kind>(soFar[i], next[i]);
    soFar = total;
  }
}

template <typename T, Reduction Kind>
[[gnu::always_inline]] inline void
reduceAsFloats(std::span<const std::byte *const> parts, int64_t bytes,
               std::byte *result) {
  constexpr size_t block = 1024;
  std::array<float, block> total;
  size_t count = bytes / sizeof(T);
  for (size_t first = 0; first < count; first += block) {
    size_t length = std::min(block, count - first);
    const T *start = reinterpret_cast<const T *>(parts.front()) + first;
    for (size_t i = 0; i < length; ++i)
      total[i] = start[i];
    for (const std::byte *part : parts.subspan(1)) {
      const T *next = reinterpret_cast<const T *>(part) + first;
      for (size_t i = 0; i < length; ++i)
        total[i] = reducePair<float, Kind>(total[i], next[i]);
    }
    T *rounded = reinterpret_cast<T *>(result) + first;
    for (size_t i = 0; i < length; ++i)
      rounded[i] = static_cast<T>(total[i]);
  }
}

#ifdef __x86_64__
/// Without these instructions, each conversion is a library call.
template <Reduction Kind>
[[gnu::target("avx,f16c")]] void
reduceWithF16c(std::span<const std::byte *const> parts, int64_t bytes,
               std::byte *result) {
  reduceAsFloats<_Float16, Kind>(parts, bytes, result);
}
#endif

template <Reduction Kind>
Reducer reducerFor(ElementType type) {
  switch (type) {
  case ElementType::F16:
#ifdef __x86_64__
    if (__builtin_cpu_supports("f16c"))
      return reduceWithF16c<Kind>;
#endif
    return reduceAsFloats<_Float16, Kind>;
  case ElementType::BF16:
    return reduceAsFloats<BrainFloat, Kind>;
  case ElementType::F32:
    return reduceParts<float, Kind>;
  case ElementType::I64:
    return reduceParts<int64_t, Kind>;
  case ElementType::I32:
    return reduceParts<int32_t, Kind>;
  default: // The sum of bools is their "or".
    return reduceParts < uint8_t,
           Kind == Reduction::Min ? Kind : Reduction::Max > ;
  }
}

} // namespace

Reducer reducerFor(ElementType type, Reduction reduction) {
  if (reduction == Reduction::Sum)
    return reducerFor<Reduction::Sum>(type);
  return reduction == Reduction::Max ? reducerFor<Reduction::Max>(type)
                                     : reducerFor<Reduction::Min>(type);
}

} // namespace epl::runtime
