// Index arithmetic that sees through reshapes, transposes, slices and
// broadcasts, so that none of them costs a copy or a division.

#ifndef EPL_LIB_CODEGEN_KERNEL_INDEX_H
#define EPL_LIB_CODEGEN_KERNEL_INDEX_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>
#include <vector>

namespace epl::codegen {

/// An integer in [0, range): a loop counter, or a value known only at run time.
struct Variable {
  unsigned id;
  int64_t range;

  auto operator<=>(const Variable &) const = default;
};

/// factor * ((variable / divisor) % extent)
struct Digit {
  Variable variable;
  int64_t divisor, extent, factor;

  auto operator<=>(const Digit &) const = default;
};

class Index;
using Coordinates = llvm::SmallVector<Index, 4>;

/// A constant plus digits. Digits that continue each other are merged, so equal
/// indices compare equal however they were reached.
class Index {
public:
  Index(int64_t offset = 0) : constant(offset) {}
  Index(Variable variable);
  Index(int64_t offset, std::vector<Digit> digits);

  Index operator+(const Index &other) const;
  Index operator*(int64_t factor) const;
  auto operator<=>(const Index &) const = default;

  int64_t offset() const { return constant; }
  llvm::ArrayRef<Digit> digits() const { return terms; }
  int64_t lowest() const;
  int64_t highest() const;

  /// The coordinates of this row-major position in `shape`, unless that takes a
  /// real division.
  std::optional<Coordinates>
  tryCoordinates(llvm::ArrayRef<int64_t> shape) const;

  /// How far the index moves when `variable` grows by `unit`, short of a carry.
  int64_t strideAt(Variable variable, int64_t unit) const;

  /// The most equal runs into which `variable` and a buffer of `size` elements
  /// can both be cut, so that each run of one addresses the same run of the
  /// other. Any divisor of it does as well.
  int64_t matchingRuns(Variable variable, int64_t size) const;

private:
  void normalize();

  std::vector<Digit> terms;
  int64_t constant = 0;
};

Index dot(llvm::ArrayRef<Index> coordinates, llvm::ArrayRef<int64_t> strides);
/// The row-major position of these coordinates.
Index flatten(llvm::ArrayRef<Index> coordinates, llvm::ArrayRef<int64_t> shape);
/// A variable's coordinates in a shape of as many elements as it has values.
Coordinates unflatten(Variable variable, llvm::ArrayRef<int64_t> shape);

/// The same, where the variable walks the dimensions in `order`, major first.
Coordinates coordinatesIn(Variable variable, llvm::ArrayRef<int64_t> shape,
                          llvm::ArrayRef<int64_t> order);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_KERNEL_INDEX_H
