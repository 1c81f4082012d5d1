#include "Emitter.h"

#include "Arithmetic.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace epl::codegen {

Value ScalarEmitter::constant(int64_t value) {
  return b.create<arith::ConstantOp>(b.getIntegerAttr(indexType, value));
}

Value ScalarEmitter::addScaled(Value sum, Value term, int64_t factor) {
  return b.createOrFold<arith::AddIOp>(
      sum, b.createOrFold<arith::MulIOp>(term, constant(factor)));
}

Value ScalarEmitter::cut(Value whole, int64_t range, int64_t low,
                         int64_t high) {
  whole = b.createOrFold<arith::DivUIOp>(whole, constant(low));
  if (high >= range)
    return whole;
  return b.createOrFold<arith::RemUIOp>(whole, constant(high / low));
}

Value ScalarEmitter::toStorage(Value value, Value memory) {
  Type from = value.getType(), to = memoryTypeOf(memory).getElementType();
  if (from.isInteger(1))
    return b.create<arith::ExtUIOp>(to, value);
  if (isa<FloatType>(from) && from != to)
    return b.create<arith::TruncFOp>(to, value);
  return resize(value, to);
}

Value ScalarEmitter::fromStorage(Value value, Type element) {
  return value.getType() == element ? value
                                    : b.create<arith::TruncIOp>(element, value);
}

Value ScalarEmitter::resize(Value value, Type type) {
  Type from = value.getType();
  if (from == type)
    return value;
  if (from.isIndex() || type.isIndex())
    return b.create<arith::IndexCastOp>(type, value);
  if (from.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return b.create<arith::ExtSIOp>(type, value);
  return b.create<arith::TruncIOp>(type, value);
}

Value ScalarEmitter::indexOf(const Index &index) {
  Value sum = constant(index.offset());
  for (Digit digit : llvm::reverse(index.digits())) {
    exec::BoundOp bound = nest.definitionOf(digit.variable);
    sum = addScaled(sum,
                    bound ? cut(valueOf(bound), digit.variable.range,
                                digit.divisor, digit.divisor * digit.extent)
                          : counterDigit(digit),
                    digit.factor);
  }
  return sum;
}

Value ScalarEmitter::valueOf(Value scalar) {
  if (Value known = values.lookup(scalar))
    return known;
  Value value = compute(scalar.getDefiningOp());
  return values[scalar] = value;
}

Value ScalarEmitter::compute(Operation *op) {
  Type type = op->getResult(0).getType();
  if (isa<exec::PositionOp>(op))
    return resize(indexOf(nest.indexOf(op)), type.isIndex() ? indexType : type);
  if (auto element = dyn_cast<exec::LoadOp>(op))
    return fromStorage(load(element.getBuffer(), nest.indexOf(op)), type);
  if (auto bound = dyn_cast<exec::BoundOp>(op)) {
    Value value = resize(valueOf(bound.getInput()), indexType);
    // A position is in range already.
    if (bound.getInput().getType().isIndex())
      return value;
    return b.create<arith::MinUIOp>(value, constant(bound.getLimit() - 1));
  }
  SmallVector<Value, 3> operands;
  for (Value operand : op->getOperands())
    operands.push_back(valueOf(operand));
  Operation *copy = b.insert(op->cloneWithoutRegions());
  copy->setOperands(operands);
  return copy->getResult(0);
}

Value ScalarEmitter::loadTarget(exec::StoreOp store) {
  return fromStorage(load(store.getBuffer(), nest.indexOf(store)),
                     store.getValue().getType());
}

Value ScalarEmitter::combine(exec::StoreOp store, Value total, Value term) {
  return emitCombine(b, reductionOf(store.getCombiner()), total, term);
}

Value ScalarEmitter::identityOf(exec::StoreOp store) {
  return emitIdentity(b, reductionOf(store.getCombiner()),
                      store.getValue().getType());
}

} // namespace epl::codegen
