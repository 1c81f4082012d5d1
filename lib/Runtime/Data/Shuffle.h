// The order of examples in an epoch, computed one position at a time.

#ifndef EPL_RUNTIME_DATA_SHUFFLE_H
#define EPL_RUNTIME_DATA_SHUFFLE_H

#include "epl/Support/Random.h"

#include <algorithm>
#include <bit>

namespace epl::runtime {

/// A permutation of [0, size) that depends only on the seed and the epoch, and
/// needs no table: a Feistel network over the next power of four.
class Shuffle {
public:
  Shuffle(int64_t size, uint64_t seed, int64_t epoch)
      : size(size), key(random::streamKey(seed, epoch, stream)),
        halfBits(std::max(minHalfBits, (std::bit_width(this->size) + 1) / 2)) {}

  int64_t operator[](int64_t position) const {
    // Following the cycle back into range keeps it one-to-one.
    uint64_t value = position;
    do
      value = scramble(value);
    while (value >= size);
    return static_cast<int64_t>(value);
  }

private:
  /// Programs number their own streams from 0.
  static constexpr uint64_t stream = UINT64_MAX;
  /// Narrower networks mix poorly.
  static constexpr int minHalfBits = 4;
  static constexpr uint64_t rounds = 8;

  uint64_t scramble(uint64_t value) const {
    uint64_t mask = (uint64_t{1} << halfBits) - 1;
    uint64_t left = value >> halfBits;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < rounds; ++round) {
      uint64_t mixed =
          left ^ (random::mix64(key + right * rounds + round) & mask);
      left = right;
      right = mixed;
    }
    return left << halfBits | right;
  }

  uint64_t size;
  uint64_t key;
  int halfBits;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_SHUFFLE_H
