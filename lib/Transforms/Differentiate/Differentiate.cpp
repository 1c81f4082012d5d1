// Extends the training function from its loss to the whole step.

#include "Differentiate.h"

#include "../Marks.h"
#include "Fp8Scaling.h"
#include "Hooks.h"
#include "LossScale.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "epl/Transforms/Passes.h.inc"

/// The number of each trained weight's optimizer, by the weight's name.
using Groups = DenseMap<StringRef, int64_t>;

static FailureOr<Groups> assignGroups(ArrayRef<OptimizerOp> optimizers,
                                      FunctionOp train) {
  Groups groups;
  for (auto [index, each] : llvm::enumerate(optimizers)) {
    OptimizerOp optimizer = each;
    if (Attribute schedule = optimizer->getDiscardableAttr(momentumAttrName)) {
      auto table = dyn_cast<DenseFPElementsAttr>(schedule);
      if (!table || table.getType().getRank() != 1 || table.empty() ||
          !table.getElementType().isF32())
        return emitError(optimizer.getLoc())
               << momentumAttrName << " must be a vector of f32";
    }
    for (ParameterOp weight : optimizer.getGroup())
      if (!groups.try_emplace(weight.getSymName(), index).second)
        return emitError(optimizer.getLoc())
               << "the weight '" << weight.getSymName()
               << "' is in more than one parameter group";
  }
  for (WriteOp write : train.getOps<WriteOp>())
    if (groups.contains(write.getParameter()) && Hooks::phaseOf(write).empty())
      return emitError(write.getLoc())
             << "the model writes '" << write.getParameter()
             << "', which an optimizer also trains";
  return groups;
}

/// What is built next runs where the weight lies.
static void goTo(nn::MathBuilder &b, ReadOp weight) {
  b.setPlace(weight->getDiscardableAttr(nn::placeAttrName));
}

static Value sumAll(nn::MathBuilder &b, Value tensor) {
  return b.sum(tensor, nn::otherDims(nn::rankOf(tensor), {}));
}

static Value squaredNormOf(nn::MathBuilder &b,
                           ArrayRef<WeightGradient> gradients) {
  Value total;
  for (auto [weight, gradient] : gradients) {
    goTo(b, weight);
    Value own = sumAll(b, b.square(gradient));
    total = total ? b.add(total, own) : own;
  }
  return total;
}

/// Two numbers by which the runtime can compare each gradient with another
/// run's: its squared norm, and its matmul with a random vector.
static void outputDigests(nn::MathBuilder &b,
                          ArrayRef<WeightGradient> gradients) {
  // Shared random numbers would tie the weights' layouts together.
  int64_t stream = 0;
  for (auto [weight, gradient] : gradients) {
    goTo(b, weight);
    Value key = b.create<nn::KeyOp>(RankedTensorType::get({}, b.getI64Type()),
                                    stream++);
    Value probe =
        b.create<nn::RandomOp>(gradient.getType(), nn::Distribution::Uniform,
                               key, b.positions(nn::shapeOf(gradient)));
    b.create<OutputOp>(("epl.square/" + weight.getParameter()).str(),
                       sumAll(b, b.square(gradient)));
    b.create<OutputOp>(("epl.probe/" + weight.getParameter()).str(),
                       sumAll(b, b.mul(gradient, b.sub(probe, 0.5))));
  }
}

/// As torch.nn.utils.clip_grad_norm_ does.
static void clipByGlobalNorm(nn::MathBuilder &b, double limit,
                             Value squaredNorm,
                             MutableArrayRef<WeightGradient> gradients) {
  Value norm = b.sqrt(squaredNorm);
  b.create<OutputOp>("grad_norm", norm);
  Value scale = b.binary<nn::MinOp>(b.div(limit, b.add(norm, 1e-6)), 1.0);
  for (auto &[weight, gradient] : gradients) {
    goTo(b, weight);
    gradient = b.mul(gradient, scale);
  }
}

static LogicalResult differentiate(ModelOp model) {
  FunctionOp train = model.getFunction(Purpose::Train);
  for (Operation &op : train.getOps())
    if (op.getNumRegions() > 0)
      return emitError(op.getLoc(), "run --epl-configure on scopes first");
  auto optimizers = llvm::to_vector(model.getOps<OptimizerOp>());
  if (optimizers.empty())
    return emitError(model.getLoc(), "the model has no epl.optimizer");
  Config config;
  FailureOr<Groups> groups = assignGroups(optimizers, train);
  if (failed(groups) || failed(readConfig(model, config)))
    return failure();

  SymbolTable symbols(model);
  std::optional<LossScale> scaling;
  if (LossScale::isNeeded(model, config))
    scaling.emplace(train, symbols, config);
  bool sums = config.get("communication.gradients_reduce_method") == "sum";
  Fp8Scaling fp8(train, symbols);
  if (!config.get("amp.level").empty() && config.get("amp.dtype") == "fp8")
    fp8.quantizeForward();
  Hooks hooks(train);
  FailureOr<SmallVector<WeightGradient>> gradients = appendBackward(
      train, [&](ReadOp read) { return groups->contains(read.getParameter()); },
      sums ? static_cast<double>(countBatchShards(model) *
                                 model.getAxisSize(microAxis))
           : 1,
      scaling ? scaling->scale() : Value(), hooks, fp8);
  if (failed(gradients))
    return failure();
  if (scaling)
    scaling->unscale(*gradients);
  hooks.transformGradients("gradient", *gradients);
  if (gradients->empty())
    return emitError(train.getLoc(),
                     "the loss depends on no weight that an optimizer trains");

  nn::MathBuilder b(optimizers.front());
  b.setInsertionPointToEnd(train.getBody());
  for (auto &[weight, gradient] : *gradients) {
    goTo(b, weight);
    gradient = b.create<GradientOp>(weight.getType(), weight.getParameterAttr(),
                                    gradient);
  }
  if (checksGradients(config))
    outputDigests(b, *gradients);
  Value squaredNorm =
      scaling || model.getClipNorm() ? squaredNormOf(b, *gradients) : Value();
  if (std::optional<APFloat> limit = model.getClipNorm())
    clipByGlobalNorm(b, limit->convertToDouble(), squaredNorm, *gradients);
  hooks.transformGradients("clipped", *gradients);

  Value skippedSteps = scaling ? scaling->skippedSteps() : Value();
  auto isCustom = [&](StringRef weight) {
    auto group = groups->find(weight);
    return group != groups->end() &&
           optimizers[group->second].getAlgorithm() == Algorithm::Custom;
  };
  for (WeightGradient each : *gradients) {
    int64_t group = groups->lookup(each.weight.getParameter());
    if (!isCustom(each.weight.getParameter()))
      appendUpdate(train, symbols, optimizers[group], group, each,
                   hooks.startOf(each.weight), skippedSteps);
  }
  if (failed(appendCustomUpdate(train, symbols, isCustom, *gradients, hooks,
                                skippedSteps)) ||
      failed(hooks.finish()))
    return failure();
  if (scaling)
    scaling->guard(squaredNorm);
  fp8.finish();
  model.setForm(Form::Global);
  return success();
}

namespace {
struct Differentiate : impl::DifferentiateBase<Differentiate> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Source,
                              differentiate)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
