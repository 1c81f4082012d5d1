// The kinds of tensor operations. Passes ask for these, and so need no list of
// operations.

#ifndef EPL_DIALECT_NN_TRAITS_H
#define EPL_DIALECT_NN_TRAITS_H

#include "mlir/IR/OpDefinition.h"

namespace epl::nn {

/// Computes each element from the same element of its operands.
template <typename ConcreteOp>
class PerElement : public mlir::OpTrait::TraitBase<ConcreteOp, PerElement> {};

/// Takes a polynomial for each element, so fusion is slow to compute it twice.
template <typename ConcreteOp>
class Transcendental
    : public mlir::OpTrait::TraitBase<ConcreteOp, Transcendental> {};

/// Only changes where its operand's elements are found, and needs no copy.
template <typename ConcreteOp>
class View : public mlir::OpTrait::TraitBase<ConcreteOp, View> {};

/// Each element of its result is an element of an operand, or zero.
template <typename ConcreteOp>
class Movement : public mlir::OpTrait::TraitBase<ConcreteOp, Movement> {};

mlir::LogicalResult verifyOnePrecision(mlir::Operation *op);

/// Computes in f32 on operands of any one float type.
template <typename ConcreteOp>
class OnePrecision : public mlir::OpTrait::TraitBase<ConcreteOp, OnePrecision> {
public:
  // After the operation's own verifier, which the accessors rely on.
  static mlir::LogicalResult verifyRegionTrait(mlir::Operation *op) {
    return verifyOnePrecision(op);
  }
};

} // namespace epl::nn

#endif // EPL_DIALECT_NN_TRAITS_H
