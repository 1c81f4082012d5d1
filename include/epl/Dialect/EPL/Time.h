// What runs for each micro-batch, and what runs again.

#ifndef EPL_DIALECT_EPL_TIME_H
#define EPL_DIALECT_EPL_TIME_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// With unequal shares, the mesh axis in time that tells whose rows a
/// micro-batch has.
inline constexpr llvm::StringLiteral ownerAxis = "owner";
inline bool isInTime(llvm::StringRef axis) {
  return axis == microAxis || axis == ownerAxis;
}
inline bool isPerMicroBatch(Phase phase) {
  return phase != Phase::Prologue && phase != Phase::Update;
}

/// Whether it runs for each micro-batch, but has its result after the last.
inline bool isTotal(mlir::Operation *op) {
  auto gather = llvm::dyn_cast<AllGatherOp>(op);
  return llvm::isa<AccumulateOp>(op) ||
         (gather && gather.getAxis() == microAxis);
}

/// On a matmul that the backward pass does again.
inline constexpr llvm::StringLiteral recomputedAttrName = "epl.recomputed";

} // namespace epl

#endif // EPL_DIALECT_EPL_TIME_H
