// Rounds the factors of large linear layers to 8 bits, with delayed scales.

#ifndef EPL_LIB_TRANSFORMS_DIFFERENTIATE_FP8SCALING_H
#define EPL_LIB_TRANSFORMS_DIFFERENTIATE_FP8SCALING_H

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Dialect/NN/MathBuilder.h"

namespace epl {

/// Works on the global step, so a tensor has one scale whatever the layout.
class Fp8Scaling {
public:
  Fp8Scaling(FunctionOp train, mlir::SymbolTable &symbols)
      : train(train), symbols(symbols) {}

  /// Quantizes the layers' inputs and weights. The gradients' matmuls then take
  /// the same rounded tensors.
  void quantizeForward();
  /// The gradient of an operation's result, quantized if it is such a layer.
  mlir::Value quantizeGradient(mlir::Operation *forward, mlir::Value gradient);
  /// Adds this step's maxima to the histories. It follows the update, since a
  /// weight is measured as it is left for the next step.
  void finish();

private:
  struct Measurement {
    ReadOp history;
    /// A weight's read, or the maximum of any other tensor.
    mlir::Value source;
  };

  mlir::Value quantize(nn::MathBuilder &b, mlir::Value tensor,
                       mlir::FloatType format, const llvm::Twine &name,
                       mlir::Operation *layer, ReadOp weight = {});

  FunctionOp train;
  mlir::SymbolTable &symbols;
  llvm::DenseMap<mlir::Operation *, std::string> layers;
  llvm::SmallVector<Measurement> measurements;
};

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_DIFFERENTIATE_FP8SCALING_H
