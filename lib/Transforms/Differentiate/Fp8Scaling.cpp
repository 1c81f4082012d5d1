#include "Fp8Scaling.h"

#include "../Marks.h"
#include "Differentiate.h"
#include "epl/Transforms/Dataflow.h"

#include <cmath>

using namespace mlir;

namespace epl {

/// Below this size, rounding the operands costs more than the matmul saves.
constexpr int64_t minWeightSize = 256;
constexpr int64_t historyLength = 16;
/// Scales lie between 2 to the minus this and 2 to this.
constexpr int maxScaleExponent = 100;

/// The read of the large matrix that this operand is, or null.
static ReadOp weightBehind(Value operand, SymbolTable &symbols) {
  if (nn::rankOf(operand) != 2 ||
      *llvm::min_element(nn::shapeOf(operand)) < minWeightSize)
    return {};
  Operation *op = operand.getDefiningOp();
  while (isa<nn::TransposeOp, nn::ReshapeOp, nn::SliceOp, nn::CastOp>(op))
    op = op->getOperand(0).getDefiningOp();
  auto read = dyn_cast<ReadOp>(op);
  return read && symbols.lookup<ParameterOp>(read.getParameter()).getRole() ==
                     Role::Weight
             ? read
             : ReadOp();
}

static Value maxMagnitude(nn::MathBuilder &b, Value tensor) {
  return b.reduce(nn::Reduction::Max,
                  b.unary<nn::AbsOp>(b.cast(tensor, b.getF32Type())),
                  nn::otherDims(nn::rankOf(tensor), {}));
}

/// The least power of two by which the format reaches the history's maximum. It
/// is 0 while nothing has been measured, and 1 if only zeros have.
static Value scaleOf(nn::MathBuilder &b, Value history, FloatType format) {
  SmallVector<float> powers;
  for (int exponent = -maxScaleExponent; exponent <= maxScaleExponent;
       ++exponent)
    powers.push_back(std::ldexp(1.0F, exponent));
  auto type = RankedTensorType::get({std::ssize(powers)}, b.getF32Type());
  Value candidates = b.create<nn::ConstantOp>(
      type, DenseElementsAttr::get(type, ArrayRef(powers)));
  double largest =
      APFloat::getLargest(format.getFloatSemantics()).convertToDouble();
  Value maximum = b.reduce(nn::Reduction::Max, history, 0);
  Value reaches =
      b.compare(nn::Predicate::GE, b.mul(candidates, largest), maximum);
  Value scale = b.reduce(nn::Reduction::Min,
                         b.select(reaches, candidates, powers.back()), 0);
  return b.select(
      b.compare(nn::Predicate::GT, maximum, 0.0), scale,
      b.cast(b.compare(nn::Predicate::EQ, maximum, 0.0), b.getF32Type()));
}

Value Fp8Scaling::quantize(nn::MathBuilder &b, Value tensor, FloatType format,
                           const Twine &name, Operation *layer, ReadOp weight) {
  // At the start, so that fetching a weight never waits for its scale.
  nn::MathBuilder early(layer);
  early.setInsertionPointToStart(train.getBody());
  ReadOp history =
      declareState(early, symbols, lossScalePrefix + Twine("fp8.") + name,
                   RankedTensorType::get({historyLength}, b.getF32Type()), -1,
                   stageOf(layer));
  Value scale = scaleOf(early, history, format);
  measurements.push_back(
      {history, weight ? Value(weight) : maxMagnitude(b, tensor)});
  return b.create<nn::QuantizeOp>(tensor.getType(), format, tensor,
                                  b.broadcast(scale, nn::shapeOf(tensor), {}));
}

void Fp8Scaling::quantizeForward() {
  auto e4m3 = Float8E4M3FNType::get(train.getContext());
  DenseMap<std::pair<Value, Attribute>, Value> inputs;
  llvm::StringMap<int64_t> uses;
  for (nn::ContractOp layer : llvm::to_vector(train.getOps<nn::ContractOp>())) {
    unsigned side = weightBehind(layer.getRhs(), symbols) ? 1 : 0;
    OpOperand &matrix = layer->getOpOperand(side);
    OpOperand &input = layer->getOpOperand(1 - side);
    ReadOp weight = weightBehind(matrix.get(), symbols);
    if (!weight || layer->hasAttr(precisionAttrName) ||
        !nn::elementTypeOf(matrix.get()).isF32())
      continue;
    std::string &name = layers[layer] = weight.getParameter().str();
    if (int64_t earlier = uses[name]++)
      name += "." + std::to_string(earlier);

    nn::MathBuilder b(layer);
    Value &rounded = inputs[{input.get(), placeOf(layer)}];
    if (!rounded)
      rounded = quantize(b, input.get(), e4m3, name + ".input", layer);
    input.set(rounded);
    matrix.set(
        quantize(b, matrix.get(), e4m3, name + ".weight", layer, weight));
  }
  if (layers.empty())
    emitRemark(train.getLoc())
        << "amp.dtype=fp8 runs this model in bf16, since no linear layer has a "
        << "weight with both sizes of " << minWeightSize << " or more";
}

Value Fp8Scaling::quantizeGradient(Operation *forward, Value gradient) {
  auto layer = layers.find(forward);
  if (layer == layers.end())
    return gradient;
  nn::MathBuilder b(forward);
  b.setInsertionPointToEnd(train.getBody());
  followBackward(b, forward);
  return quantize(b, gradient, Float8E5M2Type::get(train.getContext()),
                  layer->second + ".gradient", forward);
}

void Fp8Scaling::finish() {
  DenseMap<Attribute, Value> updated;
  for (WriteOp write : train.getOps<WriteOp>())
    updated[write.getParameterAttr()] = write.getValue();
  for (auto [history, maximum] : measurements) {
    if (auto weight = maximum.getDefiningOp<ReadOp>()) {
      Value next = updated.lookup(weight.getParameterAttr());
      nn::BuilderAfter there(next ? next : maximum);
      maximum = maxMagnitude(there, next ? next : maximum);
    }
    nn::MathBuilder b(history);
    b.setInsertionPointToEnd(train.getBody());
    // An overflow would leave no digits to any of the next steps.
    Value newest =
        b.select(b.compare(nn::Predicate::LT, maximum, HUGE_VAL), maximum, 0.0);
    Value older =
        b.create<nn::SliceOp>(history.getType().clone(historyLength - 1),
                              history, nn::Shape{0}, nn::Shape{1});
    b.create<WriteOp>(
        history.getParameterAttr(),
        b.create<nn::ConcatOp>(history.getType(),
                               ValueRange{b.reshape(newest, 1), older}, 0));
  }
}

} // namespace epl
