// Floats of 8, 16 and 32 bits in memory.

#ifndef EPL_TEST_EMULATOR_FLOATS_H
#define EPL_TEST_EMULATOR_FLOATS_H

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace emulator {

enum class Format : uint8_t { F32, F16, BF16, E4M3, E5M2 };

inline size_t widthOf(Format format) {
  if (format == Format::E4M3 || format == Format::E5M2)
    return 1;
  return format == Format::F32 ? 4 : 2;
}

inline float decode(Format format, uint32_t bits) {
  // Both are parts of an f16. e4m3 has another bias, and no infinity.
  if (format == Format::E5M2)
    return decode(Format::F16, bits << 8);
  if (format == Format::E4M3)
    return (bits & 0x7f) == 0x7f
               ? NAN
               : 256 * decode(Format::F16, (bits & 0x80) << 8 | (bits & 0x7f)
                                                                    << 7);
  if (format == Format::F16)
    return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  return std::bit_cast<float>(format == Format::BF16 ? bits << 16 : bits);
}

/// To the nearest, with ties to even. Nothing is stored in 8 bits.
inline uint32_t encode(Format format, float value) {
  if (format == Format::F16)
    return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  auto bits = std::bit_cast<uint32_t>(value);
  if (format == Format::F32)
    return bits;
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// What a tensor core keeps of an f32: ten bits of its fraction.
inline float toTf32(float value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0x1fffU);
}

struct FloatArray {
  float get(int64_t index) const {
    uint32_t bits = 0;
    if (format == Format::F32)
      std::memcpy(&bits, data + 4 * index, 4);
    else if (widthOf(format) == 2)
      std::memcpy(&bits, data + 2 * index, 2);
    else
      std::memcpy(&bits, data + index, 1);
    return decode(format, bits);
  }
  void set(int64_t index, float value) const {
    uint32_t bits = encode(format, value);
    std::memcpy(data + widthOf(format) * index, &bits, widthOf(format));
  }

  std::byte *data;
  Format format;
};

} // namespace emulator

#endif // EPL_TEST_EMULATOR_FLOATS_H
