#include "epl/Dialect/NN/MathBuilder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/APSInt.h"

#include <cmath>

using namespace mlir;

namespace epl::nn {

MathBuilder::MathBuilder(Operation *op, const OpBuilder *rewriter)
    : ImplicitLocOpBuilder(op->getLoc(), op) {
  tagger.next = rewriter ? rewriter->getListener() : nullptr;
  setListener(&tagger);
  follow(op);
}

void MathBuilder::follow(Operation *op) {
  setLoc(op->getLoc());
  setPlace(op->getDiscardableAttr(placeAttrName));
}

void MathBuilder::Tagger::notifyOperationInserted(Operation *op,
                                                  InsertPoint previous) {
  if (place)
    op->setDiscardableAttr(placeAttrName, place);
  if (next)
    next->notifyOperationInserted(op, previous);
}

TypedAttr scalarAttr(Type element, double number) {
  if (isa<FloatType>(element))
    return FloatAttr::get(element, number);
  if (element.isInteger(1))
    return BoolAttr::get(element.getContext(), number > 0);
  llvm::APSInt whole(element.getIntOrFloatBitWidth(), /*isUnsigned=*/false);
  bool isExact = false;
  APFloat(number).convertToInteger(whole, APFloat::rmTowardZero, &isExact);
  return IntegerAttr::get(element, whole);
}

Value MathBuilder::constant(Type type, double number) {
  auto tensor = llvm::cast<RankedTensorType>(type);
  return create<ConstantOp>(
      tensor, DenseElementsAttr::get(
                  tensor, scalarAttr(tensor.getElementType(), number)));
}

TypedAttr identityOf(Reduction kind, Type element) {
  if (kind == Reduction::Max)
    return scalarAttr(element, -HUGE_VAL);
  return scalarAttr(element, kind == Reduction::Min ? HUGE_VAL : 0);
}

Value MathBuilder::identity(Value tensor, Reduction kind) {
  Attribute element = identityOf(kind, elementTypeOf(tensor));
  return create<ConstantOp>(typeOf(tensor),
                            DenseElementsAttr::get(typeOf(tensor), element));
}

Value MathBuilder::indexAlong(Dims shape, int64_t dim) {
  Shape steps(shape.size(), 0);
  steps[dim] = 1;
  return create<IotaOp>(RankedTensorType::get(shape, getI64Type()), steps);
}

Value MathBuilder::positions(Dims shape) {
  return create<IotaOp>(RankedTensorType::get(shape, getI64Type()),
                        computeSuffixProduct(shape));
}

std::pair<Value, Value> MathBuilder::agree(Term lhs, Term rhs) {
  Value left = lhs.tensor ? lhs.tensor : like(rhs.tensor, lhs.number);
  Value right = rhs.tensor ? rhs.tensor : like(lhs.tensor, rhs.number);
  if (rankOf(left) == 0)
    left = broadcast(left, shapeOf(right), {});
  else if (rankOf(right) == 0)
    right = broadcast(right, shapeOf(left), {});
  return {left, right};
}

Value MathBuilder::compare(Predicate predicate, Term lhs, Term rhs) {
  auto [left, right] = agree(lhs, rhs);
  return create<CompareOp>(maskTypeOf(left.getType()), predicate, left, right);
}

Value MathBuilder::select(Value mask, Term onTrue, Term onFalse) {
  auto [left, right] = agree(onTrue, onFalse);
  if (rankOf(mask) == 0)
    mask = broadcast(mask, shapeOf(left), {});
  return create<SelectOp>(left.getType(), mask, left, right);
}

Value MathBuilder::cast(Value input, Type element) {
  return createOrFold<CastOp>(typeOf(input).clone(element), input);
}

Value MathBuilder::broadcast(Value input, Dims shape, Dims dims) {
  return createOrFold<BroadcastOp>(typeOf(input).clone(shape), input, dims);
}

Value MathBuilder::broadcastAlong(Value reduced, Value full, Dims axes) {
  return broadcast(reduced, shapeOf(full), otherDims(rankOf(full), axes));
}

Value MathBuilder::reshape(Value input, Dims shape) {
  return createOrFold<ReshapeOp>(typeOf(input).clone(shape), input);
}

Value MathBuilder::transpose(Value input, Dims permutation) {
  Shape shape = applyPermutation(shapeOf(input), permutation);
  return createOrFold<TransposeOp>(typeOf(input).clone(shape), input,
                                   permutation);
}

Value MathBuilder::reduce(Reduction kind, Value input, Dims axes) {
  return createOrFold<ReduceOp>(
      typeOf(input).clone(withoutAxes(shapeOf(input), axes)), kind, input,
      axes);
}

Value MathBuilder::contract(Equation letters, Value lhs, Value rhs) {
  Shape shape;
  for (char letter : letters.result)
    shape.push_back(letters.lhs.contains(letter)
                        ? shapeOf(lhs)[letters.lhs.find(letter)]
                        : shapeOf(rhs)[letters.rhs.find(letter)]);
  return create<ContractOp>(
      typeOf(lhs).clone(shape),
      (letters.lhs + "," + letters.rhs + "->" + letters.result).str(), lhs,
      rhs);
}

Value MathBuilder::dropout(Value input, double rate, Value key,
                           Value positions) {
  Value drawn =
      create<RandomOp>(input.getType(), Distribution::Uniform, key, positions);
  Value kept = compare(Predicate::GE, drawn, rate);
  return select(kept, mul(input, rate < 1 ? 1 / (1 - rate) : 0), 0.0);
}

} // namespace epl::nn
