// Stores frozen weights in the 16-bit type that they came in.

#ifndef EPL_LIB_TRANSFORMS_PRECISION_NARROWFROZEN_H
#define EPL_LIB_TRANSFORMS_PRECISION_NARROWFROZEN_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// On an f32 weight: "f16" or "bf16", a type that holds its values exactly.
inline constexpr llvm::StringLiteral storageAttrName = "nn.storage";

/// Gives each marked weight that no function writes its storage type. It then
/// moves in 16 bits, and is widened only where arithmetic needs f32.
mlir::LogicalResult narrowFrozenWeights(ModelOp model);

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_PRECISION_NARROWFROZEN_H
