// The optimizers' update rules, which follow PyTorch's.

#include "../Marks.h"
#include "Differentiate.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/OptimizerState.h"

#include <cmath>

using namespace mlir;

namespace epl {
namespace {

class Update {
public:
  Update(FunctionOp function, SymbolTable &symbols, OptimizerOp optimizer,
         int64_t group, ReadOp weight, Value skippedSteps)
      : b(weight), symbols(symbols), optimizer(optimizer), weight(weight),
        skippedSteps(skippedSteps), stateNames(stateNamesOf(optimizer)) {
    b.setLoc(optimizer.getLoc());
    b.setInsertionPointToEnd(function.getBody());
    rate = runValue(RunValue::LearningRate, b.getF32Type(), group);
  }

  void apply(Value value, Value gradient) {
    if (isSet("maximize"))
      gradient = b.neg(gradient);
    double decay = setting("weight_decay");
    Algorithm algorithm = optimizer.getAlgorithm();
    if (decay != 0 && algorithm == Algorithm::AdamW)
      value = b.mul(value, b.sub(1.0, b.mul(rate, decay)));
    else if (decay != 0)
      gradient = b.add(gradient, b.mul(value, decay));

    Value step = algorithm == Algorithm::SGD       ? sgdStep(gradient)
                 : algorithm == Algorithm::RMSprop ? rmspropStep(gradient)
                                                   : adamStep(gradient);
    b.create<WriteOp>(weight.getParameterAttr(), b.sub(value, step));
  }

private:
  double setting(StringRef name) { return optimizer.getSetting(name); }
  bool isSet(StringRef name) { return setting(name) != 0; }
  bool keeps(StringRef name) { return llvm::is_contained(stateNames, name); }

  Value runValue(RunValue kind, Type element, int64_t index = 0) {
    return b.create<RunValueOp>(RankedTensorType::get({}, element), kind,
                                index);
  }
  Value stepNumber() {
    Value step = runValue(RunValue::Step, b.getI64Type());
    return skippedSteps ? b.sub(step, skippedSteps) : step;
  }

  /// The setting of that name, or this step's entry of its schedule.
  nn::Term momentumOf(StringRef name) {
    auto table =
        optimizer->getAttrOfType<DenseFPElementsAttr>(momentumAttrName);
    if (!table)
      return setting(name);
    Value index = b.binary<nn::MinOp>(
        b.sub(runValue(RunValue::Step, b.getI64Type()), 1.0),
        static_cast<double>(table.size() - 1));
    Value entries = b.create<nn::ConstantOp>(table.getType(), table);
    return b.create<nn::GatherOp>(rate.getType(), entries, index, /*axis=*/0)
        .getResult();
  }
  static bool isZero(nn::Term term) { return !term.tensor && term.number == 0; }

  /// Declares state that starts at zero, and replaces it by `next` of it.
  Value advance(StringRef name, function_ref<Value(Value)> next) {
    ReadOp state = declareState(
        b, symbols, "optimizer." + weight.getParameter() + "." + name,
        weight.getType(), 0, stageOf(weight));
    Value value = next(state);
    b.create<WriteOp>(state.getParameterAttr(), value);
    return value;
  }

  Value movingAverage(StringRef name, Value sample, nn::Term decay) {
    nn::Term share =
        decay.tensor ? nn::Term(b.sub(1.0, decay)) : nn::Term(1 - decay.number);
    return advance(name, [&](Value old) {
      Value kept = b.mul(old, decay);
      return b.add(kept, b.mul(sample, share));
    });
  }

  /// 1 - decay^step. The plain formula would lose half of its digits in f32.
  Value biasCorrection(nn::Term decay) {
    if (isZero(decay))
      return b.like(rate, 1);
    Value step = b.cast(stepNumber(), b.getF32Type());
    nn::Term logarithm = decay.tensor ? nn::Term(b.log(decay.tensor))
                                      : nn::Term(std::log(decay.number));
    return b.neg(b.unary<nn::Expm1Op>(b.mul(step, logarithm)));
  }

  Value sgdStep(Value gradient) {
    if (!keeps("momentum_buffer"))
      return b.mul(gradient, rate);
    nn::Term momentum = momentumOf("momentum");
    Value fresh = gradient;
    if (isSet("dampening")) {
      Value isFirst = b.compare(nn::Predicate::EQ, stepNumber(), 1.0);
      Value share = b.like(rate, 1 - setting("dampening"));
      fresh = b.mul(gradient, b.select(isFirst, 1.0, share));
    }
    Value velocity = advance("momentum_buffer", [&](Value old) {
      return b.add(b.mul(old, momentum), fresh);
    });
    if (isSet("nesterov"))
      velocity = b.add(gradient, b.mul(velocity, momentum));
    return b.mul(velocity, rate);
  }

  Value adamStep(Value gradient) {
    nn::Term beta1 = momentumOf("beta1");
    double beta2 = setting("beta2");
    Value size = b.div(rate, biasCorrection(beta1));
    Value unbias = b.div(1.0, b.sqrt(biasCorrection(beta2)));
    Value mean = movingAverage("exp_avg", gradient, beta1);
    Value square = movingAverage("exp_avg_sq", b.square(gradient), beta2);
    if (keeps("max_exp_avg_sq"))
      square = advance("max_exp_avg_sq", [&](Value old) {
        return b.binary<nn::MaxOp>(old, square);
      });
    Value spread = b.add(b.mul(b.sqrt(square), unbias), setting("eps"));
    return b.mul(b.div(mean, spread), size);
  }

  Value rmspropStep(Value gradient) {
    double alpha = setting("alpha");
    Value variance = movingAverage("square_avg", b.square(gradient), alpha);
    if (keeps("grad_avg"))
      variance =
          b.sub(variance, b.square(movingAverage("grad_avg", gradient, alpha)));
    Value step = b.div(gradient, b.add(b.sqrt(variance), setting("eps")));
    if (keeps("momentum_buffer")) {
      nn::Term momentum = momentumOf("momentum");
      step = advance("momentum_buffer", [&](Value old) {
        return b.add(b.mul(old, momentum), step);
      });
    }
    return b.mul(step, rate);
  }

  nn::MathBuilder b;
  SymbolTable &symbols;
  OptimizerOp optimizer;
  ReadOp weight;
  Value skippedSteps, rate;
  SmallVector<StringRef> stateNames;
};

} // namespace

SmallVector<StringRef> stateNamesOf(OptimizerOp optimizer) {
  SmallVector<StringRef> names;
  switch (optimizer.getAlgorithm()) {
  case Algorithm::Adam:
  case Algorithm::AdamW:
    names = {"exp_avg", "exp_avg_sq"};
    if (optimizer.getSetting("amsgrad") != 0)
      names.push_back("max_exp_avg_sq");
    break;
  case Algorithm::RMSprop:
    names = {"square_avg"};
    if (optimizer.getSetting("centered") != 0)
      names.push_back("grad_avg");
    [[fallthrough]];
  case Algorithm::SGD:
    if (optimizer->hasAttr(momentumAttrName) ||
        optimizer.getSetting("momentum") != 0)
      names.push_back("momentum_buffer");
    break;
  case Algorithm::Custom:
    break;
  }
  return names;
}

int64_t optimizerStateBytes(ModelOp source) {
  auto bytesOf = [](ParameterOp parameter, int64_t width) {
    return parameter.getType().getNumElements() * width;
  };
  int64_t bytes = 0;
  for (ParameterOp state : source.getOps<ParameterOp>())
    if (state.getRole() == Role::Optimizer)
      bytes +=
          bytesOf(state, nn::elementBytes(state.getType().getElementType()));
  for (OptimizerOp optimizer : source.getOps<OptimizerOp>()) {
    int64_t count = std::ssize(stateNamesOf(optimizer));
    for (ParameterOp weight : optimizer.getGroup())
      bytes += count * bytesOf(weight, sizeof(float));
  }
  return bytes;
}

ReadOp declareState(nn::MathBuilder &b, SymbolTable &symbols, const Twine &name,
                    RankedTensorType type, double start, int64_t stage) {
  auto state =
      OpBuilder(b.getContext())
          .create<ParameterOp>(
              b.getLoc(), name.str(), type, Role::Optimizer,
              InitAttr::get(b.getContext(), InitKind::Constant,
                            b.getF64FloatAttr(start), b.getF64FloatAttr(0)),
              ArrayAttr(), stage, DenseI64ArrayAttr(), DenseI64ArrayAttr());
  OptimizerOp first =
      *cast<ModelOp>(symbols.getOp()).getOps<OptimizerOp>().begin();
  return b.create<ReadOp>(type, FlatSymbolRefAttr::get(symbols.insert(
                                    state, first->getIterator())));
}

void appendUpdate(FunctionOp function, SymbolTable &symbols,
                  OptimizerOp optimizer, int64_t group, WeightGradient target,
                  Value start, Value skippedSteps) {
  Update(function, symbols, optimizer, group, target.weight, skippedSteps)
      .apply(start, target.gradient);
}

} // namespace epl
