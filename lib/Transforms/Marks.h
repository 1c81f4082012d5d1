// The discardable attributes by which a frontend says more than the operations
// do. docs/pytorch.md describes what each comes from.

#ifndef EPL_LIB_TRANSFORMS_MARKS_H
#define EPL_LIB_TRANSFORMS_MARKS_H

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Dialect/NN/Ops.h"

namespace epl {

/// On a matmul, convolution or attention: "f32", "f16" or "bf16", the type of
/// its operands whatever `amp.level` says.
inline constexpr llvm::StringLiteral precisionAttrName = "nn.precision";

/// On a product or quotient: its literal does not grow with the batch.
inline constexpr llvm::StringLiteral fixedLiteralAttrName = "nn.fixed_literal";

/// On an optimizer: its `momentum` or `beta1` in each step, from the first.
inline constexpr llvm::StringLiteral momentumAttrName = "nn.momentum";

/// The two ends of a hook; see Differentiate/Hooks.h.
inline constexpr llvm::StringLiteral hookAttrName = "nn.hook";
inline constexpr llvm::StringLiteral hookTargetAttrName = "nn.hook_target";

/// On a slice of a weight: the dimension whose unequal parts epl-unfuse-matmuls
/// has taken apart.
inline constexpr llvm::StringLiteral fusedDimAttrName = "nn.fused_dim";

/// Gives the precision of `source` to the products among `made`.
void inheritPrecision(mlir::Operation *source,
                      llvm::iterator_range<mlir::Block::iterator> made);

/// Marks as f32 the products that depend on no parameter, and outer products.
/// Rotary angles are one or the other, and 16 bits cannot hold a position.
void markExactProducts(ModelOp model);

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_MARKS_H
