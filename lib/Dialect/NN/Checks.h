// Checks that several verifiers share. Each reports on `op` when it fails.

#ifndef EPL_LIB_DIALECT_NN_CHECKS_H
#define EPL_LIB_DIALECT_NN_CHECKS_H

#include "epl/Dialect/NN/Ops.h"

namespace epl::nn {

mlir::LogicalResult checkShape(mlir::Operation *op, llvm::StringRef what,
                               mlir::Value tensor,
                               llvm::ArrayRef<int64_t> expected);
/// The axes ascend, and lie below `rank`.
mlir::LogicalResult checkAxes(mlir::Operation *op, llvm::StringRef what,
                              llvm::ArrayRef<int64_t> axes, int64_t rank);
/// There are `count` values, none below `least`.
mlir::LogicalResult checkList(mlir::Operation *op, llvm::StringRef what,
                              llvm::ArrayRef<int64_t> values, int64_t count,
                              int64_t least);
mlir::LogicalResult checkRate(mlir::Operation *op, const llvm::APFloat &rate);

} // namespace epl::nn

#endif // EPL_LIB_DIALECT_NN_CHECKS_H
