// Registration and verifiers of the fused dialect.

#include "epl/Dialect/Fused/Ops.h"

using namespace mlir;

#include "epl/Dialect/Fused/Dialect.cpp.inc"
#include "epl/Dialect/Fused/Enums.cpp.inc"

#define GET_OP_CLASSES
#include "epl/Dialect/Fused/Ops.cpp.inc"

namespace epl::fused {

void FusedDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "epl/Dialect/Fused/Ops.cpp.inc"
      >();
}

LogicalResult MatmulOp::verify() {
  RankedTensorType type = getResult().getType();
  if (type.getRank() == 0 ||
      (getBias() && getBias().getType() != type.clone(type.getShape().back())))
    return emitOpError("needs a bias like the result's last dimension");
  if ((getEpilogue() == Epilogue::GeluGrad) !=
          static_cast<bool>(getPreactivation()) ||
      (getPreactivation() && getPreactivation().getType() != type))
    return emitOpError(
        "needs a preactivation like the result for gelu_grad, and only then");
  if (getSaved() &&
      (getEpilogue() != Epilogue::Gelu || getSaved().getType() != type))
    return emitOpError("has a second result, like the first, only for gelu");
  return success();
}

LogicalResult Fp8MatmulOp::verify() {
  if (!getLhs().getDefiningOp<EncodeOp>() ||
      !getRhs().getDefiningOp<EncodeOp>())
    return emitOpError("needs two results of fused.encode");
  return success();
}

LogicalResult ColumnSumsOp::verify() {
  if (std::ssize(getOrder()) != nn::rankOf(getInput()) ||
      !isPermutationVector(getOrder()))
    return emitOpError("needs an order of the input's dimensions");
  ArrayRef<int64_t> sums = getType().getShape();
  int64_t count = nn::countOf(getInput());
  if (sums.size() != 2 || count % sums[1] != 0 ||
      sums[0] !=
          llvm::divideCeilSigned(count / sums[1], getChunkAttr().getInt()))
    return emitOpError("needs a result with a row for each chunk");
  return success();
}

LogicalResult ScatterRowsOp::verify() {
  for (auto [rows, indices] : llvm::zip(getRows(), getIndices()))
    if (nn::rankOf(rows) != 3 || getType().getRank() == 0 ||
        nn::shapeOf(rows).drop_back() != nn::shapeOf(indices) ||
        nn::shapeOf(rows).back() * getType().getDimSize(0) !=
            getType().getNumElements())
      return emitOpError("needs rows like the table's, each with an index");
  return success();
}

} // namespace epl::fused
