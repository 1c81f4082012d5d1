// Floats of 16 and 32 bits in memory.

#ifndef EPL_TEST_EMULATOR_FLOATS_H
#define EPL_TEST_EMULATOR_FLOATS_H

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace emulator {

enum class Format : uint8_t { F32, F16, BF16 };

inline size_t widthOf(Format format) { return format == Format::F32 ? 4 : 2; }

inline float decode(Format format, uint32_t bits) {
  if (format == Format::F16)
    return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  return std::bit_cast<float>(format == Format::BF16 ? bits << 16 : bits);
}

/// To the nearest, with ties to even.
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
    else
      std::memcpy(&bits, data + 2 * index, 2);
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
