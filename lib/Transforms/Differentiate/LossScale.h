// Keeps 16-bit gradients in range, and skips a step in which one is not.

#ifndef EPL_LIB_TRANSFORMS_DIFFERENTIATE_LOSSSCALE_H
#define EPL_LIB_TRANSFORMS_DIFFERENTIATE_LOSSSCALE_H

#include "Differentiate.h"
#include "epl/Support/Config.h"

namespace epl {

/// Works on the global step, so all ranks, stages and micro-batches see one
/// scale and one verdict.
class LossScale {
public:
  /// Whether the config lets a gradient overflow, or asks for a scale.
  static bool isNeeded(ModelOp model, const Config &config);

  LossScale(FunctionOp train, mlir::SymbolTable &symbols, const Config &config);

  /// Null if the loss is not scaled.
  mlir::Value scale() const { return current; }
  /// How many steps were skipped, which the optimizers do not count.
  mlir::Value skippedSteps() const { return skipped; }

  void unscale(llvm::MutableArrayRef<WeightGradient> gradients);
  /// Makes the step change nothing unless `squaredNorm` is finite.
  void guard(mlir::Value squaredNorm);

private:
  ReadOp declare(llvm::StringRef name, mlir::Type element, double start);
  void adapt(mlir::Value isFinite);

  FunctionOp train;
  mlir::SymbolTable &symbols;
  nn::MathBuilder b;
  mlir::Value current, skipped;
};

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_DIFFERENTIATE_LOSSSCALE_H
