// The parts of the differentiation pass.

#ifndef EPL_LIB_TRANSFORMS_DIFFERENTIATE_DIFFERENTIATE_H
#define EPL_LIB_TRANSFORMS_DIFFERENTIATE_DIFFERENTIATE_H

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Dialect/NN/MathBuilder.h"

namespace epl {

class Fp8Scaling;
class Hooks;

struct WeightGradient {
  ReadOp weight;
  mlir::Value gradient;
};

mlir::Value findLoss(FunctionOp function);

/// Gives what is built next the place of the backward pass of `forward`.
void followBackward(nn::MathBuilder &b, mlir::Operation *forward);

/// Appends the backward pass of the loss times `seed`, and times `scale` unless
/// that is null. Returns the gradients of those `weights` that the loss depends
/// on, in the order they are complete.
mlir::FailureOr<llvm::SmallVector<WeightGradient>>
appendBackward(FunctionOp function, llvm::function_ref<bool(ReadOp)> trains,
               double seed, mlir::Value scale, Hooks &hooks, Fp8Scaling &fp8);

/// Appends one step of `optimizer`, the model's `group`-th, for one weight,
/// whose value is then `start`. It does not count `skippedSteps`, which may be
/// null.
void appendUpdate(FunctionOp function, mlir::SymbolTable &symbols,
                  OptimizerOp optimizer, int64_t group, WeightGradient target,
                  mlir::Value start, mlir::Value skippedSteps);

/// Moves the model's `epl.update`, if it has one, to the end of the function.
/// `isCustom` tells the names of the weights that it may write.
mlir::LogicalResult
appendCustomUpdate(FunctionOp function, mlir::SymbolTable &symbols,
                   llvm::function_ref<bool(llvm::StringRef)> isCustom,
                   llvm::ArrayRef<WeightGradient> gradients, Hooks &hooks,
                   mlir::Value skippedSteps);

/// Declares optimizer state whose elements all begin at `start`, and reads it.
ReadOp declareState(nn::MathBuilder &b, mlir::SymbolTable &symbols,
                    const llvm::Twine &name, mlir::RankedTensorType type,
                    double start, int64_t stage);

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_DIFFERENTIATE_DIFFERENTIATE_H
