// Counter-based randomness: a value depends only on a key and a position, so
// it is the same under every layout and can be recomputed instead of stored.
// The runtime, the interpreter and generated kernels all follow this file.

#ifndef EPL_SUPPORT_RANDOM_H
#define EPL_SUPPORT_RANDOM_H

#include <cstdint>

namespace epl::random {

/// The finaliser of SplitMix64.
constexpr uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

/// The key of one random operation in one step of one run.
constexpr uint64_t streamKey(uint64_t seed, uint64_t step, uint64_t stream) {
  constexpr uint64_t golden = 0x9e3779b97f4a7c15ULL;
  return mix64(mix64(mix64(seed + golden) + step + golden) + stream + golden);
}

inline constexpr uint32_t mixFactor1 = 0x85ebca6bU;
inline constexpr uint32_t mixFactor2 = 0xc2b2ae35U;

/// The finaliser of MurmurHash3. Lanes of 32 bits vectorise on every CPU.
constexpr uint32_t mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * mixFactor1;
  x = (x ^ (x >> 13)) * mixFactor2;
  return x ^ (x >> 16);
}

constexpr uint32_t bitsAt(uint64_t key, uint64_t position) {
  uint32_t low = mix32(static_cast<uint32_t>(position ^ key));
  return mix32(low + static_cast<uint32_t>((position ^ key) >> 32));
}

/// A multiple of 2^-24 in [0, 1), exact in float.
constexpr float uniformAt(uint64_t key, uint64_t position) {
  return static_cast<float>(static_cast<int32_t>(bitsAt(key, position) >> 8)) *
         0x1p-24F;
}

} // namespace epl::random

#endif // EPL_SUPPORT_RANDOM_H
