#include "LossScale.h"

#include "epl/Transforms/Dataflow.h"

#include <cmath>

using namespace mlir;

namespace epl {

constexpr double firstScale = 32768, minScale = 1, maxScale = 0x1p126;
constexpr double stepsBeforeGrowth = 2000;

/// bf16 has the range of f32, so it gets a scale only when asked.
static bool scalesLoss(const Config &config) {
  return !config.get("amp.level").empty() &&
         (config.get("amp.dtype") == "f16" ||
          config.given().contains("amp.loss_scale"));
}

bool LossScale::isNeeded(ModelOp model, const Config &config) {
  return scalesLoss(config) || (config.getFlag("communication.fp16") &&
                                model.getAxisSize(dataAxis) > 1);
}

LossScale::LossScale(FunctionOp train, SymbolTable &symbols,
                     const Config &config)
    : train(train), symbols(symbols), b(findLoss(train).getDefiningOp()) {
  b.setInsertionPointToStart(train.getBody());
  skipped = declare("skipped_steps", b.getI64Type(), 0);
  if (!scalesLoss(config))
    return;
  current = config.get("amp.loss_scale") == "dynamic"
                ? declare("loss_scale", b.getF32Type(), firstScale)
                : b.constant(RankedTensorType::get({}, b.getF32Type()),
                             config.getNumber("amp.loss_scale"));
}

ReadOp LossScale::declare(StringRef name, Type element, double start) {
  return declareState(b, symbols, lossScalePrefix + name,
                      RankedTensorType::get({}, element), start,
                      stageOf(findLoss(train).getDefiningOp()));
}

// Right where each is made, so that what travels is the true gradient.
void LossScale::unscale(MutableArrayRef<WeightGradient> gradients) {
  if (!current)
    return;
  b.setInsertionPointAfterValue(current);
  Value inverse = b.div(1.0, current);
  for (auto &[weight, gradient] : gradients) {
    nn::BuilderAfter there(gradient);
    gradient = there.mul(gradient, inverse);
  }
}

static void write(nn::MathBuilder &b, Value state, Value value) {
  b.create<WriteOp>(state.getDefiningOp<ReadOp>().getParameterAttr(), value);
}

void LossScale::adapt(Value isFinite) {
  Value streak = declare("finite_steps", b.getI64Type(), 0);
  Value longer = b.add(streak, 1.0);
  Value grows = b.compare(nn::Predicate::GE, longer, stepsBeforeGrowth);
  Value higher = b.binary<nn::MinOp>(b.mul(current, 2.0), maxScale);
  Value lower = b.binary<nn::MaxOp>(b.mul(current, 0.5), minScale);
  write(b, current,
        b.select(isFinite, b.select(grows, higher, current), lower));
  write(b, streak, b.select(isFinite, b.select(grows, 0.0, longer), 0.0));
}

void LossScale::guard(Value squaredNorm) {
  nn::BuilderAfter there(squaredNorm);
  Value isFinite = there.compare(nn::Predicate::LT, squaredNorm, HUGE_VAL);

  // Buffers too: an overflow of the forward pass would stay in them for good.
  for (WriteOp each : llvm::to_vector(train.getOps<WriteOp>())) {
    if (each->isBeforeInBlock(isFinite.getDefiningOp()))
      each->moveBefore(train.getBody(), train.getBody()->end());
    nn::MathBuilder before(each);
    Value old = before.create<ReadOp>(each.getValue().getType(),
                                      each.getParameterAttr());
    each.getValueMutable().assign(
        before.select(isFinite, each.getValue(), old));
  }

  b.setInsertionPointToEnd(train.getBody());
  Value skips = b.unary<nn::NotOp>(isFinite);
  b.create<OutputOp>("skipped", skips);
  write(b, skipped, b.add(skipped, b.cast(skips, b.getI64Type())));
  if (!current)
    return;
  b.create<OutputOp>("loss_scale", current);
  if (current.getDefiningOp<ReadOp>())
    adapt(isFinite);
}

} // namespace epl
