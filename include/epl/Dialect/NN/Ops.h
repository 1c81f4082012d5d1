// The nn dialect: tensor mathematics with static shapes.

#ifndef EPL_DIALECT_NN_OPS_H
#define EPL_DIALECT_NN_OPS_H

#include "epl/Dialect/NN/IndexFactors.h"
#include "epl/Dialect/NN/Traits.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace epl::nn {

class MathBuilder;

using Shape = llvm::SmallVector<int64_t>;

/// An operation's place in mixed precision.
enum class Precision : uint8_t {
  Reduced, // Gains from 16-bit operands.
  Full,    // Needs 32 bits.
  Any,     // Follows its operands.
};

/// The phase before which a composite is decomposed.
enum class KeptUntil : uint8_t { Differentiation, Layouts, Fusion, End };

/// The letters of a contraction's three tensors.
struct Equation {
  llvm::StringRef lhs, rhs, result;
};

/// One device's part of an operation that is divided along an index factor.
struct Part {
  /// The dimensions of the first operand and result that were divided, or -1.
  int64_t operandDim, resultDim;
  /// The dimension was this many groups, each of them divided.
  int64_t groups;
  int64_t devices;
  /// The size that the divided dimension had: the result's if it has one.
  int64_t wholeSize;
  /// Builds the device's number, a tensor<i64>.
  llvm::function_ref<mlir::Value()> rank;
};

/// A tag that every rewrite hands on from an operation to its replacements.
inline constexpr llvm::StringLiteral placeAttrName = "epl.place";

inline mlir::RankedTensorType typeOf(mlir::Value tensor) {
  return llvm::cast<mlir::RankedTensorType>(tensor.getType());
}
inline llvm::ArrayRef<int64_t> shapeOf(mlir::Value tensor) {
  return typeOf(tensor).getShape();
}
inline int64_t rankOf(mlir::Value tensor) { return typeOf(tensor).getRank(); }
inline int64_t countOf(mlir::Value tensor) {
  return typeOf(tensor).getNumElements();
}
inline mlir::Type elementTypeOf(mlir::Value tensor) {
  return typeOf(tensor).getElementType();
}
inline bool isFloat(mlir::Value tensor) {
  return llvm::isa<mlir::FloatType>(elementTypeOf(tensor));
}
/// Whether it holds f16 or bf16.
inline bool isLowPrecision(mlir::Value tensor) {
  return isFloat(tensor) && !elementTypeOf(tensor).isF32();
}
inline int64_t elementBytes(mlir::Type element) {
  return (element.getIntOrFloatBitWidth() + 7) / 8;
}
inline int64_t bytesOf(mlir::Value tensor) {
  return countOf(tensor) * elementBytes(elementTypeOf(tensor));
}
inline bool isOnly(llvm::ArrayRef<unsigned> operands, unsigned operand) {
  return operands.size() == 1 && operands[0] == operand;
}

/// No dimension is empty, and sums of byte counts cannot overflow.
bool hasWorkableShape(mlir::Type type);
mlir::Type maskTypeOf(mlir::Type type);
/// The value of a floating-point constant whose elements are all equal.
std::optional<double> splatValue(mlir::Value tensor);
Shape withoutAxes(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> axes);
int64_t contractionFlops(llvm::StringRef equation, mlir::Value lhs,
                         mlir::Value rhs);
/// The dimensions below `rank` that are not in `dims`.
Shape otherDims(int64_t rank, llvm::ArrayRef<int64_t> dims);

} // namespace epl::nn

#include "epl/Dialect/NN/Dialect.h.inc"
#include "epl/Dialect/NN/Enums.h.inc"
#include "epl/Dialect/NN/Interfaces.h.inc"

#define GET_OP_CLASSES
#include "epl/Dialect/NN/Ops.h.inc"

#endif // EPL_DIALECT_NN_OPS_H
