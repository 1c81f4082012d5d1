// One operation, divided along one of its index factors by the context axis.

#ifndef EPL_LIB_TRANSFORMS_CONTEXT_DIVISION_H
#define EPL_LIB_TRANSFORMS_CONTEXT_DIVISION_H

#include "SequenceSplit.h"

namespace epl::context {

class Division {
public:
  /// The one that takes or gives a tensor split in this way, if any does.
  static std::optional<Division> taking(mlir::OpOperand &operand, Split split);
  static std::optional<Division> giving(mlir::OpResult result, Split split);
  /// Those that need no sum, and leave each device some work. Even ones first.
  static llvm::SmallVector<Division, 0> allParallel(mlir::Operation *op);

  /// Nothing for a tensor that each device takes whole, or has a term of.
  std::optional<Split> splitOf(mlir::OpOperand &operand) const;
  std::optional<Split> splitOf(mlir::OpResult result) const;
  /// What makes the devices' results one, unless those are parts.
  std::optional<Combiner> combiner() const;

  /// Builds the device's share before the operation, from its operands as
  /// `splitOf` has them.
  llvm::SmallVector<mlir::Value> build(llvm::ArrayRef<mlir::Value> own) const;

private:
  Division(mlir::Operation *op, nn::IndexFactors rule, unsigned factor,
           Split split)
      : op(op), rule(std::move(rule)), factor(factor), split(split) {}

  static std::optional<Division> find(mlir::Operation *op, bool isResult,
                                      unsigned number, Split split);
  std::optional<Split> splitOf(const nn::IndexFactors::Tensor &tensor) const;
  bool isPossible() const;

  mlir::Operation *op;
  nn::IndexFactors rule;
  unsigned factor;
  /// Of the factor, as if it were a dimension.
  Split split;
};

} // namespace epl::context

#endif // EPL_LIB_TRANSFORMS_CONTEXT_DIVISION_H
