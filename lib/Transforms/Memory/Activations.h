// What the forward pass leaves for the backward pass, and the order in which to
// give it up.

#ifndef EPL_LIB_TRANSFORMS_MEMORY_ACTIVATIONS_H
#define EPL_LIB_TRANSFORMS_MEMORY_ACTIVATIONS_H

#include "epl/Transforms/Dataflow.h"

namespace epl {

/// Operations whose results are computed again instead of kept.
using Sacrifice = llvm::SmallVector<mlir::Operation *, 1>;

class Activations {
public:
  explicit Activations(FunctionOp train);

  bool isForward(mlir::Operation *op) const { return forward.contains(op); }
  /// Whether it depends on the examples or on chance.
  bool isActivation(mlir::Value value) const {
    return activations.contains(value.getDefiningOp());
  }
  bool canRecompute(mlir::Operation *op) const {
    return recomputable.contains(op);
  }

  /// A stage's choices, cheapest first. It holds `slots` micro-batches at once.
  std::vector<Sacrifice> listSacrifices(int64_t stage, int64_t slots) const;
  /// All that lies between the `marked` values.
  Sacrifice betweenMarks(int64_t stage, int64_t slots,
                         llvm::ArrayRef<mlir::Value> marked) const;

private:
  /// Leaves out views, which hold no memory and are always made again.
  llvm::SmallVector<mlir::Operation *> candidatesOf(int64_t stage) const;
  /// The operations that read a value's memory, through any views.
  llvm::SmallVector<mlir::Operation *> readersOf(mlir::Operation *op) const;

  FunctionOp train;
  OpSet forward, activations, recomputable;
};

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_MEMORY_ACTIVATIONS_H
