// The element types of programs and of files, and conversions between them.

#include "epl/Runtime/ElementType.h"

#include "Support/Messages.h"
#include "epl/Runtime/BrainFloat.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace epl::runtime {
namespace {

static_assert(std::endian::native == std::endian::little,
              "safetensors files are little-endian");

struct TypeFacts {
  std::string_view name;
  int64_t width;
};

/// In the order of ElementType.
constexpr std::array<TypeFacts, 15> typeFacts{{{"bool", 1},
                                               {"u8", 1},
                                               {"i8", 1},
                                               {"u16", 2},
                                               {"i16", 2},
                                               {"u32", 4},
                                               {"i32", 4},
                                               {"u64", 8},
                                               {"i64", 8},
                                               {"f16", 2},
                                               {"bf16", 2},
                                               {"f32", 4},
                                               {"f64", 8},
                                               {"e4m3", 1},
                                               {"e5m2", 1}}};

struct Half {
  uint16_t bits;
};
struct BrainBits {
  uint16_t bits;
};

template <typename T>
T decode(T value) {
  return value;
}

float decode(BrainBits value) {
  return std::bit_cast<float>(uint32_t{value.bits} << 16);
}

float decode(Half value) {
  uint32_t exponent = (value.bits >> 10) & 0x1fU;
  uint32_t fraction = value.bits & 0x3ffU;
  uint32_t wideExponent = exponent == 0x1f ? 0xff : exponent + 112;
  float magnitude =
      exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                    : std::bit_cast<float>(wideExponent << 23 | fraction << 13);
  return (value.bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

template <typename To, typename From>
bool fits(From value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value == 0 || value == 1;
  } else if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    return std::in_range<To>(value);
  } else if constexpr (std::is_integral_v<To>) {
    constexpr auto lowest = static_cast<From>(std::numeric_limits<To>::min());
    return value >= lowest && value < -lowest && std::trunc(value) == value;
  } else if constexpr (std::is_floating_point_v<From>) {
    return std::isfinite(static_cast<To>(value)) || !std::isfinite(value);
  } else if constexpr (sizeof(From) < sizeof(To)) {
    return true;
  } else {
    return static_cast<long double>(static_cast<To>(value)) ==
           static_cast<long double>(value);
  }
}

template <typename From, typename To>
std::optional<LostValue> convertAll(const std::byte *source, std::byte *target,
                                    int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From stored;
    std::memcpy(&stored, source + i * sizeof(From), sizeof(From));
    auto value = decode(stored);
    if (!fits<To>(value)) {
      std::array<char, 32> text{};
      std::to_chars(text.begin(), text.end() - 1, value);
      return LostValue{i, text.data()};
    }
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): i8 is a number here.
    auto result = static_cast<To>(value);
    std::memcpy(target + i * sizeof(To), &result, sizeof(To));
  }
  return std::nullopt;
}

template <typename To>
auto converterFrom(ElementType from) {
  switch (from) {
  case ElementType::Bool:
  case ElementType::U8:
    return convertAll<uint8_t, To>;
  case ElementType::I8:
    return convertAll<int8_t, To>;
  case ElementType::U16:
    return convertAll<uint16_t, To>;
  case ElementType::I16:
    return convertAll<int16_t, To>;
  case ElementType::U32:
    return convertAll<uint32_t, To>;
  case ElementType::I32:
    return convertAll<int32_t, To>;
  case ElementType::U64:
    return convertAll<uint64_t, To>;
  case ElementType::I64:
    return convertAll<int64_t, To>;
  case ElementType::F16:
    return convertAll<Half, To>;
  case ElementType::BF16:
    return convertAll<BrainBits, To>;
  case ElementType::F32:
    return convertAll<float, To>;
  case ElementType::E4M3:
  case ElementType::E5M2:
    fail("cannot convert from ", nameOf(from));
  case ElementType::F64:
    break;
  }
  return convertAll<double, To>;
}

/// Rounds to nearest even, by way of f32. A finite value must stay finite.
std::optional<LostValue> narrowAll(ElementType from, const std::byte *source,
                                   ElementType to, std::byte *target,
                                   int64_t count) {
  std::vector<float> values(count);
  if (auto lost = converterFrom<float>(from)(
          source, reinterpret_cast<std::byte *>(values.data()), count))
    return lost;
  for (int64_t i = 0; i < count; ++i) {
    uint16_t bits =
        to == ElementType::F16
            ? std::bit_cast<uint16_t>(static_cast<_Float16>(values[i]))
            : BrainFloat(values[i]).bits;
    float kept =
        to == ElementType::F16 ? decode(Half{bits}) : decode(BrainBits{bits});
    if (std::isfinite(values[i]) && !std::isfinite(kept))
      return LostValue{i, concat(values[i])};
    std::memcpy(target + i * sizeof bits, &bits, sizeof bits);
  }
  return std::nullopt;
}

} // namespace

int64_t byteWidth(ElementType type) {
  return typeFacts[static_cast<size_t>(type)].width;
}

std::string_view nameOf(ElementType type) {
  return typeFacts[static_cast<size_t>(type)].name;
}

std::optional<ElementType> parseElementType(std::string_view name) {
  for (size_t i = 0; i < typeFacts.size(); ++i)
    if (typeFacts[i].name == name)
      return static_cast<ElementType>(i);
  return std::nullopt;
}

int64_t elementCount(const Shape &shape) {
  int64_t count = 1;
  for (int64_t size : shape)
    count *= size;
  return count;
}

std::string toString(const Shape &shape) {
  std::string text = "[";
  for (size_t i = 0; i < shape.size(); ++i)
    text += (i == 0 ? "" : ", ") + std::to_string(shape[i]);
  return text + "]";
}

std::optional<LostValue> convertElements(ElementType from,
                                         const std::byte *source,
                                         ElementType to, std::byte *target,
                                         int64_t count) {
  // Kernels rely on a bool being 0 or 1, so even those are looked at.
  if (to == ElementType::Bool)
    return converterFrom<bool>(from)(source, target, count);
  if (from == to) {
    std::memcpy(target, source, count * byteWidth(to));
    return std::nullopt;
  }
  if (to == ElementType::F32)
    return converterFrom<float>(from)(source, target, count);
  if (to == ElementType::F16 || to == ElementType::BF16)
    return narrowAll(from, source, to, target, count);
  if (to == ElementType::F64)
    return converterFrom<double>(from)(source, target, count);
  if (to == ElementType::I32)
    return converterFrom<int32_t>(from)(source, target, count);
  if (to == ElementType::I64)
    return converterFrom<int64_t>(from)(source, target, count);
  fail("cannot convert ", nameOf(from), " to ", nameOf(to));
}

} // namespace epl::runtime
