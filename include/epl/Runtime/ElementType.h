// The element types of programs and of files, and conversions between them.

#ifndef EPL_RUNTIME_ELEMENTTYPE_H
#define EPL_RUNTIME_ELEMENTTYPE_H

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace epl::runtime {

/// A batch holds Bool, I32, I64 or F32, and state may also be F16 or BF16. The
/// 8-bit floats are for a GPU's matmuls alone. Files may hold the other types.
enum class ElementType : uint8_t {
  Bool,
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  U64,
  I64,
  F16,
  BF16,
  F32,
  F64,
  E4M3,
  E5M2
};

using Shape = std::vector<int64_t>;

int64_t byteWidth(ElementType type);

/// "f32", "bool", ...
std::string_view nameOf(ElementType type);
std::optional<ElementType> parseElementType(std::string_view name);

int64_t elementCount(const Shape &shape);

/// "[2, 3]"
std::string toString(const Shape &shape);

/// The first value that a conversion would have changed.
struct LostValue {
  int64_t index;
  std::string text;
};

/// Converts `count` elements to a program's type or f64, or copies them if the
/// types are equal. Floats may be rounded to f32; any other change stops it.
std::optional<LostValue> convertElements(ElementType from,
                                         const std::byte *source,
                                         ElementType to, std::byte *target,
                                         int64_t count);

} // namespace epl::runtime

#endif // EPL_RUNTIME_ELEMENTTYPE_H
