// The exec dialect: the program of one rank.

#ifndef EPL_DIALECT_EXEC_OPS_H
#define EPL_DIALECT_EXEC_OPS_H

#include "epl/Dialect/EPL/Ops.h"

#include "epl/Dialect/Exec/Dialect.h.inc"
#include "epl/Dialect/Exec/Enums.h.inc"
#include "epl/Dialect/Exec/Interfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "epl/Dialect/Exec/Types.h.inc"

#define GET_OP_CLASSES
#include "epl/Dialect/Exec/Ops.h.inc"

namespace epl::exec {

/// The bytes of a dense memref or of a tensor.
inline int64_t bytesOf(mlir::Type type) {
  auto shaped = llvm::cast<mlir::ShapedType>(type);
  return shaped.getNumElements() * nn::elementBytes(shaped.getElementType());
}

inline constexpr llvm::StringLiteral hostSpace = "host";

/// Whether a memref lies in host memory.
inline bool isOnHost(mlir::Type type) {
  return llvm::cast<mlir::MemRefType>(type).getMemorySpace() != nullptr;
}

/// The ranks along a mesh axis, in the stage of an operation.
int64_t ranksAlong(mlir::Operation *op, llvm::StringRef axis);

/// The buffer or global that some memory is a part of.
mlir::Value rootOf(mlir::Value memory);

/// The attributes that say what a call computes.
mlir::DictionaryAttr optionsOf(LibraryCall call);

/// How an index is stored; see Kernels.td.
inline constexpr int64_t termSize = 4, firstBoundVariable = 2;
void printIndex(mlir::OpAsmPrinter &printer, mlir::Operation *,
                mlir::DenseI64ArrayAttr index, mlir::OperandRange variables);
mlir::ParseResult parseIndex(
    mlir::OpAsmParser &parser, mlir::DenseI64ArrayAttr &index,
    llvm::SmallVectorImpl<mlir::OpAsmParser::UnresolvedOperand> &variables);

} // namespace epl::exec

#endif // EPL_DIALECT_EXEC_OPS_H
