// Arithmetic that a model wants done on gradients, and around the update.
//
// A hook is written in the training function, on stand-ins for values that do
// not exist yet. A stand-in is an `nn.detach` with the attributes `nn.hook`, a
// phase, and `nn.hook_target`. A result is an `epl.output` with the same two.
//
//   phase        target     the value
//   "site"       a number   no stand-in, but the tensor that "backward" means
//   "backward"   a number   the gradient of that site
//   "gradient"   a weight   its complete gradient, or zeros if it has none
//   "clipped"    a weight   the same after clipping
//   "before"     a weight   what its update starts from; only a result
//   "after"      any state  what the update left; the result is an `epl.write`

#ifndef EPL_LIB_TRANSFORMS_DIFFERENTIATE_HOOKS_H
#define EPL_LIB_TRANSFORMS_DIFFERENTIATE_HOOKS_H

#include "Differentiate.h"
#include "epl/Transforms/Dataflow.h"

namespace epl {

class Hooks {
public:
  explicit Hooks(FunctionOp train) : train(train) {}

  /// Empty for an operation that is no end of a hook.
  static llvm::StringRef phaseOf(mlir::Operation *op);

  /// Finds the hooks. The forward pass must not change afterwards.
  mlir::LogicalResult collect();

  /// The gradient that a site passes on. Both are `scale` times the true one,
  /// unless that is null.
  mlir::Value passThrough(nn::MathBuilder &b, mlir::Operation *site,
                          mlir::Value gradient, mlir::Value scale);

  /// Replaces gradients, and adds those of weights that only a hook gives one.
  void transformGradients(llvm::StringRef phase,
                          llvm::SmallVector<WeightGradient> &gradients);

  /// The value from which the update of a weight starts.
  mlir::Value startOf(ReadOp weight);

  /// Runs the hooks that follow the update, and removes all stand-ins.
  mlir::LogicalResult finish();

private:
  using End = std::pair<llvm::StringRef, mlir::Attribute>;

  /// `value` with the stand-ins replaced. What mixes those of several stages
  /// is computed in `place`.
  mlir::Value instantiate(nn::MathBuilder &b, mlir::Value value,
                          mlir::Attribute place);
  mlir::Value instantiateAtEnd(mlir::Value value, mlir::Operation *user);
  ReadOp readOf(mlir::Attribute weight) const { return reads.lookup(weight); }

  FunctionOp train;
  llvm::MapVector<End, mlir::Operation *> standIns, results;
  llvm::DenseMap<mlir::Attribute, ReadOp> reads;
  /// The operations that depend on a stand-in, and those of them that depend on
  /// the weights of one place only.
  OpSet pending;
  llvm::DenseMap<mlir::Operation *, mlir::Attribute> homes;
  llvm::DenseMap<mlir::Value, mlir::Value> bound;
  llvm::DenseMap<std::pair<mlir::Operation *, mlir::Attribute>,
                 mlir::Operation *>
      clones;
  mlir::Operation *tooEarly = nullptr;
};

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_DIFFERENTIATE_HOOKS_H
