// The elementwise operations on scalars, in the arith and math dialects.

#ifndef EPL_LIB_CODEGEN_KERNEL_ARITHMETIC_H
#define EPL_LIB_CODEGEN_KERNEL_ARITHMETIC_H

#include "epl/Dialect/NN/Ops.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace epl::codegen {

/// One element of `op`. It allows no fusing or reordering of floating-point
/// steps: a value that is recomputed must come out the same, bit for bit, for
/// comparisons with it to hold.
mlir::Value emitElement(mlir::ImplicitLocOpBuilder &b, mlir::Operation *op,
                        mlir::ValueRange operands);

/// One step of a reduction, which may be reordered to fill vector lanes.
mlir::Value emitCombine(mlir::ImplicitLocOpBuilder &b, nn::Reduction kind,
                        mlir::Value total, mlir::Value term);
mlir::Value emitIdentity(mlir::ImplicitLocOpBuilder &b, nn::Reduction kind,
                         mlir::Type type);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_KERNEL_ARITHMETIC_H
