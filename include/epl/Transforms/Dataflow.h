// Questions about a function's values that several passes ask, and the moves
// that they make.

#ifndef EPL_TRANSFORMS_DATAFLOW_H
#define EPL_TRANSFORMS_DATAFLOW_H

#include "epl/Dialect/EPL/Time.h"

namespace epl {

/// Begins a name, in a matmul's location, that gives a layout and after ": "
/// its reason.
inline constexpr llvm::StringLiteral layoutNotePrefix = "layout ";

/// Begins the names of the loss scale's state.
inline constexpr llvm::StringLiteral lossScalePrefix = "amp.";

using OpSet = llvm::DenseSet<mlir::Operation *>;
using ValueSet = llvm::DenseSet<mlir::Value>;

/// A list that stays as it is while the function is rewritten.
inline llvm::SmallVector<mlir::Operation *> opsOf(FunctionOp function) {
  return llvm::to_vector(llvm::make_pointer_range(function.getOps()));
}

inline bool isView(mlir::Operation *op) { return op->hasTrait<nn::View>(); }
inline bool isMovement(mlir::Operation *op) {
  return op->hasTrait<nn::Movement>();
}

/// Whether it computes on host memory, if that is where its operands lie.
bool runsOnHost(mlir::Operation *op);
/// Whether it can lie between a stored weight and its use: a view, a cast, a
/// gather from the replicas, an all-to-all of a fused weight's part, or a copy
/// from the host.
bool isFetchStep(mlir::Operation *op);

/// The operations that `starts` picks, and those that depend on them through
/// operations that `passes`.
OpSet downstreamOf(
    FunctionOp function, llvm::function_ref<bool(mlir::Operation *)> starts,
    llvm::function_ref<bool(mlir::Operation *)> passes = nullptr);

/// The operations that run for each micro-batch.
OpSet repeatingOps(FunctionOp function);

/// The weights' gradients, from where a matmul or a sum makes them up to their
/// `epl.gradient` marks.
ValueSet gradientValues(FunctionOp function);

/// The operations that follow the `epl.gradient` marks, and those that serve
/// only them, such as a norm of a weight that an optimizer takes.
OpSet updateOps(FunctionOp function);

/// The weights, trained or frozen, and what the optimizers hold for them.
/// Leaves out the buffers that the model writes, and the state of the loss
/// scale.
llvm::SmallVector<ParameterOp, 4> bulkState(ModelOp model);

/// Moves whatever depends on `op`, and stands before `anchor`, to just after
/// it.
void sinkUsers(mlir::Operation *op, mlir::Operation *anchor);

/// Merges all-reduces where the last of them stands.
void mergeAllReduces(llvm::ArrayRef<AllReduceOp> bucket);

/// Unlike a cleanup, this keeps the order and the places of what is left.
void eraseUnused(FunctionOp function);

} // namespace epl

#endif // EPL_TRANSFORMS_DATAFLOW_H
