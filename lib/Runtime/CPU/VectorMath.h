// The exponential and the random numbers of Random.h, a vector at a time.

#ifndef EPL_LIB_RUNTIME_CPU_VECTORMATH_H
#define EPL_LIB_RUNTIME_CPU_VECTORMATH_H

#include "Simd.h"
#include "epl/Support/Random.h"

namespace epl::runtime::cpu {

/// exp(x) for x up to 88, within a few units in the last place. Below exp(-60)
/// it gives 0, which keeps slow subnormal numbers out of later products.
template <int Lanes>
EPL_INLINE inline Floats<Lanes> exponential(Floats<Lanes> x) {
  // Adding 1.5 * 2^23 rounds to an integer n and leaves it in the low bits; the
  // extra 127 is the bias of an exponent.
  constexpr float rounder = 0x1.8p23F + 127;
  constexpr float log2OfE = 0x1.715476p0F;
  constexpr float ln2High = 0x1.62e4p-1F;
  constexpr float ln2Low = 0x1.7f7d1cp-20F;
  Floats<Lanes> shifted = x * log2OfE + rounder;
  Floats<Lanes> n = shifted - rounder;
  Floats<Lanes> rest = x - n * ln2High - n * ln2Low;

  // Taylor's series, for |rest| <= ln(2) / 2.
  Floats<Lanes> series = rest * (1.0F / 720) + 1.0F / 120;
  series = series * rest + 1.0F / 24;
  series = series * rest + 1.0F / 6;
  series = series * rest + 0.5F;
  series = series * rest + 1.0F;
  series = series * rest + 1.0F;
  auto power = __builtin_bit_cast(
      Floats<Lanes>, __builtin_bit_cast(Words<Lanes>, shifted) << 23);
  return x < -60.0F ? Floats<Lanes>{} : series * power;
}

template <int Lanes>
EPL_INLINE inline Words<Lanes> mixLanes(Words<Lanes> x) {
  x = (x ^ (x >> 16)) * random::mixFactor1;
  x = (x ^ (x >> 13)) * random::mixFactor2;
  return x ^ (x >> 16);
}

/// `random::uniformAt` of `first` and the positions after it.
template <int Lanes>
EPL_INLINE inline Floats<Lanes> uniformsFrom(uint64_t key, uint64_t first) {
  auto firstLow = static_cast<uint32_t>(first);
  Words<Lanes> low =
      __builtin_convertvector(laneIndices<Lanes>(), Words<Lanes>) + firstLow;
  // A true comparison is -1, so subtracting it carries.
  Words<Lanes> high = static_cast<uint32_t>(first >> 32) -
                      __builtin_convertvector(low < firstLow, Words<Lanes>);
  Words<Lanes> bits =
      mixLanes<Lanes>(mixLanes<Lanes>(low ^ static_cast<uint32_t>(key)) +
                      (high ^ static_cast<uint32_t>(key >> 32)));
  auto top = __builtin_convertvector(bits >> 8, Ints<Lanes>);
  return __builtin_convertvector(top, Floats<Lanes>) * 0x1p-24F;
}

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_VECTORMATH_H
