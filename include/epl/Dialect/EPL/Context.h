// The mesh axes of context parallelism.

#ifndef EPL_DIALECT_EPL_CONTEXT_H
#define EPL_DIALECT_EPL_CONTEXT_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// With `context.device_count`, two more axes number the replicas: `context`
/// within a group that divides each sequence, and `context_data` from group to
/// group. All are replicas of the weights, so gradients and ZeRO keep to
/// `data`.
inline constexpr llvm::StringLiteral contextAxis = "context",
                                     contextDataAxis = "context_data";

/// The axis that divides the rows of the batch.
inline llvm::StringRef batchAxisOf(ModelOp model) {
  return model.getAxisSize(contextAxis) > 1 ? contextDataAxis : dataAxis;
}
inline bool isBatchAxis(llvm::StringRef axis) {
  return axis == dataAxis || axis == contextDataAxis;
}
/// Into how many runs of rows the replicas divide the batch.
inline int64_t countBatchShards(ModelOp model) {
  return model.getAxisSize(batchAxisOf(model));
}

} // namespace epl

#endif // EPL_DIALECT_EPL_CONTEXT_H
