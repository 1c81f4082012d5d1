// The flat buffers that nests address, and which operations touch them.

#ifndef EPL_LIB_CODEGEN_KERNEL_BUFFERS_H
#define EPL_LIB_CODEGEN_KERNEL_BUFFERS_H

#include "epl/Dialect/Exec/Ops.h"

namespace epl::codegen {

/// The type in memory: a byte for a boolean.
mlir::Type storageType(mlir::Type element);

inline mlir::MemRefType memoryTypeOf(mlir::Value memory) {
  return llvm::cast<mlir::MemRefType>(memory.getType());
}
inline int64_t lengthOf(mlir::Value buffer) {
  return memoryTypeOf(buffer).getNumElements();
}

/// Whether one kernel alone uses it, which keeps each task's part to itself.
bool isPrivate(mlir::Value buffer);
/// The bucket that it lies in, or the buffer that it overwrites; else null.
mlir::Value parentOf(mlir::Value buffer);
/// Buffers that overwrite each other are one argument, so that no two overlap.
mlir::Value argumentOf(mlir::Value buffer);

/// Whether an operation only names memory.
inline bool isDeclaration(mlir::Operation *op) {
  return llvm::isa<exec::BufferOp, exec::GlobalOp, exec::ViewOp>(op);
}

/// Buffers, and whether each is written.
using Uses = llvm::SmallMapVector<mlir::Value, bool, 8>;
/// What a step of a function touches. A wait touches what its transfer does.
Uses usesOf(mlir::Operation *step);

/// The functions of the module's programs.
llvm::SmallVector<exec::FunctionOp> functionsOf(mlir::ModuleOp module);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_KERNEL_BUFFERS_H
