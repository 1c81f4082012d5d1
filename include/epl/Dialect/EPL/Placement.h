// How a value lies along one axis of the mesh.

#ifndef EPL_DIALECT_EPL_PLACEMENT_H
#define EPL_DIALECT_EPL_PLACEMENT_H

#include "llvm/ADT/Hashing.h"

#include "mlir/IR/BuiltinAttributes.h"

#include "epl/Dialect/EPL/Enums.h.inc"

namespace epl {

struct Placement {
  enum class Kind : uint8_t { Replicated, Split, Partial };

  static Placement split(int64_t dim, int64_t groups = 1) {
    return {Kind::Split, Combiner::Sum, dim, groups};
  }
  static Placement partial(Combiner combiner) {
    return {Kind::Partial, combiner};
  }

  bool isReplicated() const { return kind == Kind::Replicated; }
  bool isSplit() const { return kind == Kind::Split; }
  bool isPartial() const { return kind == Kind::Partial; }
  bool operator==(const Placement &) const = default;

  Kind kind = Kind::Replicated;
  Combiner combiner = Combiner::Sum;
  int64_t dim = 0;
  /// The dimension is this many equal groups, and each of them is divided.
  int64_t groups = 1;
};

// NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
inline llvm::hash_code hash_value(const Placement &placement) {
  return llvm::hash_combine(placement.kind, placement.combiner, placement.dim,
                            placement.groups);
}

} // namespace epl

#endif // EPL_DIALECT_EPL_PLACEMENT_H
