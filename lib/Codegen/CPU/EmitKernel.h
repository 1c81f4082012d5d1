// Writes a kernel as plain loops, for LLVM to vectorise.

#ifndef EPL_LIB_CODEGEN_CPU_EMITKERNEL_H
#define EPL_LIB_CODEGEN_CPU_EMITKERNEL_H

#include "../Fusion/Schedule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace epl::codegen {

struct EmittedKernel {
  /// Runs one task. It is not yet in any program.
  mlir::OwningOpRef<mlir::func::FuncOp> function;
  llvm::SmallVector<Buffer *> arguments;
};

EmittedKernel emitKernel(const Kernel &kernel, const Formulas &formulas);

/// The type in memory: a byte for a boolean.
mlir::Type storageType(mlir::Type element);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_CPU_EMITKERNEL_H
