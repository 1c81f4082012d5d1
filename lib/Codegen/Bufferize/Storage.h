// Which elementwise values are stored, and which are computed where they are
// used.

#ifndef EPL_LIB_CODEGEN_BUFFERIZE_STORAGE_H
#define EPL_LIB_CODEGEN_BUFFERIZE_STORAGE_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl::codegen {

/// Whether any element of the result can be computed by itself.
bool isInlinable(mlir::Operation *op);

/// The results of inlinable operations that are better stored.
llvm::DenseSet<mlir::Value> chooseStored(FunctionOp function);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_BUFFERIZE_STORAGE_H
