// bf16: the upper half of an f32, rounded to nearest even.

#ifndef EPL_RUNTIME_BRAINFLOAT_H
#define EPL_RUNTIME_BRAINFLOAT_H

#include <bit>
#include <cmath>
#include <cstdint>

namespace epl::runtime {

struct BrainFloat {
  explicit BrainFloat(float value) {
    auto wide = std::bit_cast<uint32_t>(value);
    bits =
        std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_BRAINFLOAT_H
