// Where a state tensor's first values come from. See docs/program-format.md.

#ifndef EPL_RUNTIME_STARTINGVALUES_H
#define EPL_RUNTIME_STARTINGVALUES_H

#include "epl/Runtime/ElementType.h"

#include <cmath>

namespace epl::runtime {

struct Initializer {
  enum class Kind : uint8_t { Constant, Uniform, Normal };
  Kind kind = Kind::Constant;
  double a = 0;
  double b = 0;
  /// A normal value beyond these is drawn again.
  double lowest = -HUGE_VAL;
  double highest = HUGE_VAL;

  /// Elements with a value of their own, such as an embedding's padding row.
  struct Fill {
    int64_t first;
    int64_t count;
    double value;
  };
  std::vector<Fill> fills;
};

/// A block of a tensor, as a strided view of a tensor in a file.
struct StoredBlock {
  /// Of the tensor in the file.
  std::string name;
  Shape shape;
  /// Without `strides`, that tensor is the whole one, and the rest is unset.
  Shape strides;
  int64_t offset = 0;
  Shape start;
  Shape size;
};

/// Blocks that make up a tensor.
using StoredForm = std::vector<StoredBlock>;

/// How a pretrained checkpoint differs from the model in one tensor.
struct Pretrained {
  /// The first that the checkpoint has gives the tensor.
  std::vector<StoredForm> forms;
  /// The checkpoint's tensor of the same name is of no use as it is.
  bool isConverted = false;
  /// The checkpoint need not have it, as with a new head or an adapter.
  bool isNew = false;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_STARTINGVALUES_H
