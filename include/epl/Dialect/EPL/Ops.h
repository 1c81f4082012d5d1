// The epl dialect: a model, its state, and how it lies on devices.

#ifndef EPL_DIALECT_EPL_OPS_H
#define EPL_DIALECT_EPL_OPS_H

#include "epl/Dialect/EPL/Placement.h"
#include "epl/Dialect/NN/Ops.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/RegionKindInterface.h"
#include "mlir/IR/SymbolTable.h"

#include "epl/Dialect/EPL/Dialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "epl/Dialect/EPL/Attributes.h.inc"

#define GET_OP_CLASSES
#include "epl/Dialect/EPL/Ops.h.inc"

namespace epl {

/// The mesh axis that divides the batch.
inline constexpr llvm::StringLiteral dataAxis = "data";
/// The mesh axis along the devices of one stage.
inline constexpr llvm::StringLiteral splitAxis = "split";
/// The mesh axis, in time, of the micro-batches.
inline constexpr llvm::StringLiteral microAxis = "micro";

/// With `expert.device_count`, two more axes number the replicas: `expert`
/// within a group that divides the experts, and `expert_data` from group to
/// group.
inline constexpr llvm::StringLiteral expertAxis = "expert",
                                     expertDataAxis = "expert_data";

/// On a parameter whose first dimension the `expert` axis divides, and on a
/// grouped matmul whose matrices it does.
inline constexpr llvm::StringLiteral byExpertAttrName = "epl.by_expert";
/// The axis along which devices hold the same values of a parameter.
inline llvm::StringRef replicaAxisOf(mlir::Operation *parameter) {
  return parameter->hasAttr(byExpertAttrName) ? expertDataAxis : dataAxis;
}
/// Whether weights are replicated, and their gradients summed, along it.
inline bool isReplicaAxis(llvm::StringRef axis) {
  return axis == dataAxis || axis == expertDataAxis;
}

/// An operation without a place is in the forward pass of chunk 0.
PlaceAttr placeOf(mlir::Operation *op);
void setPlace(mlir::Operation *op, unsigned chunk, bool backward, bool split);
/// The stage of an operation within a function.
int64_t stageOf(mlir::Operation *op);
/// The size of a mesh axis, in the stage of an operation.
int64_t axisSizeAt(mlir::Operation *op, llvm::StringRef axis);

/// Whether the two ends of a message agree about its type.
bool endsAgree(SendOp send, ReceiveOp receive);

/// The layouts of an operation's results, one each; without it they are
/// replicated.
inline constexpr llvm::StringLiteral layoutsAttrName = "epl.layouts";
/// The layouts that an operation needs of its operands, until collectives
/// provide them.
inline constexpr llvm::StringLiteral needsAttrName = "epl.needs";

inline nn::Reduction reductionOf(Combiner combiner) {
  if (combiner == Combiner::Sum)
    return nn::Reduction::Sum;
  return combiner == Combiner::Max ? nn::Reduction::Max : nn::Reduction::Min;
}

LayoutAttr layoutOf(mlir::Value value);
LayoutAttr neededLayout(mlir::OpOperand &operand);
/// Sets one of the two attributes above, or removes it if all are replicated.
void setLayouts(mlir::Operation *op, llvm::StringRef name,
                llvm::ArrayRef<LayoutAttr> layouts);

/// The module's one model; otherwise null, after an error.
ModelOp findModel(mlir::ModuleOp module);

} // namespace epl

#endif // EPL_DIALECT_EPL_OPS_H
