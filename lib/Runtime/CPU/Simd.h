// Portable vector code, compiled once per instruction set and chosen at run
// time.

#ifndef EPL_LIB_RUNTIME_CPU_SIMD_H
#define EPL_LIB_RUNTIME_CPU_SIMD_H

#include <cstdint>
#include <cstring>

/// Code takes on an instruction set by being inlined into `vectorise`, so every
/// function and lambda that touches a vector needs this attribute.
#define EPL_INLINE __attribute__((always_inline))

namespace epl::runtime::cpu {

/// Every vector width divides this.
inline constexpr int64_t maxLanes = 16;

/// The floats in the widest vector that this CPU has: 4, 8 or 16.
int hostLanes();

/// The width that `vectorise` uses. Tests lower it to reach the other variants.
int &activeLanes();

template <typename Element, int Lanes>
struct VectorOf {
  using Type [[gnu::vector_size(sizeof(Element) * Lanes)]] = Element;
};
template <int Lanes>
using Floats = typename VectorOf<float, Lanes>::Type;
template <int Lanes>
using Ints = typename VectorOf<int32_t, Lanes>::Type;
template <int Lanes>
using Words = typename VectorOf<uint32_t, Lanes>::Type;

template <int Lanes>
EPL_INLINE inline Floats<Lanes> load(const float *source) {
  Floats<Lanes> value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <typename Vector>
EPL_INLINE inline void store(float *target, Vector value) {
  std::memcpy(target, &value, sizeof value);
}

template <int Lanes>
EPL_INLINE inline Floats<Lanes> splat(float value) {
  return value - Floats<Lanes>{};
}

/// 0, 1, 2, ...
template <int Lanes>
EPL_INLINE inline Ints<Lanes> laneIndices() {
  Ints<Lanes> indices{};
  for (int lane = 0; lane < Lanes; ++lane)
    indices[lane] = lane;
  return indices;
}

/// Combines all lanes pairwise.
template <int Lanes, typename Combine>
EPL_INLINE inline float reduceLanes(Floats<Lanes> value, Combine combine) {
  if constexpr (Lanes == 1) {
    return value[0];
  } else {
    Floats<Lanes / 2> halves[2];
    std::memcpy(&halves, &value, sizeof value);
    return reduceLanes<Lanes / 2>(combine(halves[0], halves[1]), combine);
  }
}

template <int Lanes>
EPL_INLINE inline float sumLanes(Floats<Lanes> value) {
  return reduceLanes<Lanes>(value,
                            [](auto a, auto b) EPL_INLINE { return a + b; });
}

template <int Lanes>
EPL_INLINE inline float maxOfLanes(Floats<Lanes> value) {
  return reduceLanes<Lanes>(value, [](auto a, auto b)
                                       EPL_INLINE { return a > b ? a : b; });
}

#ifdef __x86_64__
template <typename Body>
[[gnu::target("avx512f,avx512dq,avx512vl,fma")]] auto runAvx512(Body &body) {
  return body.template operator()<16>();
}

template <typename Body>
[[gnu::target("avx2,fma,f16c")]] auto runAvx2(Body &body) {
  return body.template operator()<8>();
}
#endif

/// Calls `[]<int Lanes>() EPL_INLINE {...}` with the active vector width.
template <typename Body>
auto vectorise(Body body) {
#ifdef __x86_64__
  int lanes = activeLanes();
  if (lanes == 16)
    return runAvx512(body);
  if (lanes == 8)
    return runAvx2(body);
#endif
  return body.template operator()<4>();
}

/// Covers [begin, end) with calls of `body<Width>(index)`, widest first.
template <int Lanes, typename Body>
EPL_INLINE inline void forEachVector(int64_t begin, int64_t end, Body body) {
  for (; begin + Lanes <= end; begin += Lanes)
    body.template operator()<Lanes>(begin);
  if constexpr (Lanes > 1)
    forEachVector<(Lanes > 4 ? 4 : 1)>(begin, end, body);
}

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_SIMD_H
