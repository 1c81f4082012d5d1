// One cell of a file that stores its rows one after another.

#ifndef EPL_RUNTIME_DATA_ROWVALUES_H
#define EPL_RUNTIME_DATA_ROWVALUES_H

#include "epl/Runtime/ElementType.h"

namespace epl::runtime {

struct RowValues {
  /// Where `Some` are missing, NaNs stand in their places.
  enum class Missing : uint8_t { None, Some, All };

  ElementType type = ElementType::I64;
  const void *data = nullptr;
  /// The length of each level of lists. Empty for a single value.
  Shape shape;
  Missing missing = Missing::None;
  /// If not empty, why the cell cannot be read.
  std::string problem;
};

inline constexpr const char *unevenLists = "its inner lists differ in length";

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_ROWVALUES_H
