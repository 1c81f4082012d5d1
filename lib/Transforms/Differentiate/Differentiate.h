// The two halves of the differentiation pass.

#ifndef EPL_LIB_TRANSFORMS_DIFFERENTIATE_DIFFERENTIATE_H
#define EPL_LIB_TRANSFORMS_DIFFERENTIATE_DIFFERENTIATE_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

struct WeightGradient {
  ReadOp weight;
  mlir::Value gradient;
};

/// Appends the backward pass of `seed` times the loss. Returns the gradients of
/// those `weights` that the loss depends on, in the order they are complete.
mlir::FailureOr<llvm::SmallVector<WeightGradient>>
appendBackward(FunctionOp function, llvm::function_ref<bool(ReadOp)> trains,
               double seed);

/// Appends one step of `optimizer`, the model's `group`-th, for one weight.
void appendUpdate(FunctionOp function, mlir::SymbolTable &symbols,
                  OptimizerOp optimizer, int64_t group, WeightGradient target);

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_DIFFERENTIATE_DIFFERENTIATE_H
