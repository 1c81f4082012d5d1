// Registration of the nn dialect, and helpers that all its operations share.

#include "epl/Dialect/NN/Ops.h"

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <numbers>

using namespace mlir;

#include "epl/Dialect/NN/Dialect.cpp.inc"
#include "epl/Dialect/NN/Enums.cpp.inc"
#include "epl/Dialect/NN/Interfaces.cpp.inc"

#define GET_OP_CLASSES
#include "epl/Dialect/NN/Ops.cpp.inc"

namespace epl::nn {

void NNDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "epl/Dialect/NN/Ops.cpp.inc"
      >();
}

Operation *NNDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                          Type type, Location loc) {
  return builder.create<ConstantOp>(loc, type, cast<ElementsAttr>(value));
}

bool hasWorkableShape(Type type) {
  constexpr int64_t maxElements = int64_t{1} << 48;
  int64_t count = 1;
  for (int64_t size : cast<RankedTensorType>(type).getShape()) {
    if (size < 1 || size > maxElements / count)
      return false;
    count *= size;
  }
  return !cast<RankedTensorType>(type).getEncoding();
}

LogicalResult verifyOnePrecision(Operation *op) {
  Type element = elementTypeOf(op->getOperand(0));
  auto agrees = [&](Value tensor) {
    return !isFloat(tensor) || elementTypeOf(tensor) == element ||
           cast<MathOpInterface>(op).staysF32(tensor);
  };
  if (llvm::all_of(op->getOperands(), agrees) &&
      llvm::all_of(op->getResults(), [&](Value result) {
        return agrees(result) || !isLowPrecision(result);
      }))
    return success();
  return op->emitOpError("needs operands of one element type, and results of "
                         "that type or f32");
}

Type maskTypeOf(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(IntegerType::get(type.getContext(), 1)) : type;
}

std::optional<double> splatValue(Value tensor) {
  APFloat value(0.0);
  if (!matchPattern(tensor, m_ConstantFloat(&value)))
    return std::nullopt;
  return value.convertToDouble();
}

Shape withoutAxes(ArrayRef<int64_t> shape, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(
      otherDims(static_cast<int64_t>(shape.size()), axes),
      [&](int64_t dim) { return shape[dim]; });
}

Shape otherDims(int64_t rank, ArrayRef<int64_t> dims) {
  Shape others;
  for (int64_t dim = 0; dim < rank; ++dim)
    if (!llvm::is_contained(dims, dim))
      others.push_back(dim);
  return others;
}

LogicalResult checkShape(Operation *op, StringRef what, Value tensor,
                         ArrayRef<int64_t> expected) {
  if (shapeOf(tensor) == expected)
    return success();
  return op->emitOpError() << what << " must have shape [" << expected
                           << "], but has [" << shapeOf(tensor) << "]";
}

LogicalResult checkAxes(Operation *op, StringRef what, ArrayRef<int64_t> axes,
                        int64_t rank) {
  int64_t previous = -1;
  for (int64_t axis : axes) {
    if (axis < 0 || axis >= rank)
      return op->emitOpError()
             << what << " " << axis << " is outside a tensor of rank " << rank;
    if (axis <= previous)
      return op->emitOpError()
             << "needs each " << what << " once and in order, but has " << axes;
    previous = axis;
  }
  return success();
}

LogicalResult checkList(Operation *op, StringRef what, ArrayRef<int64_t> values,
                        int64_t count, int64_t least) {
  constexpr int64_t most = int64_t{1} << 48;
  if (static_cast<int64_t>(values.size()) != count)
    return op->emitOpError() << "needs " << count << " entries in '" << what
                             << "', but has " << values.size();
  for (int64_t value : values)
    if (value < least || value > most)
      return op->emitOpError() << "needs entries from " << least
                               << " to 2^48 in '" << what << "', not " << value;
  return success();
}

LogicalResult checkRate(Operation *op, const APFloat &rate) {
  double value = rate.convertToDouble();
  if (value >= 0 && value <= 1)
    return success();
  return op->emitOpError() << "needs a dropout rate from 0 to 1, not " << value;
}

} // namespace epl::nn
