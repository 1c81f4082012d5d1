// Records on each operation the layouts that it gives and needs.

#include "AxisPlan.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_PROPAGATELAYOUTS
#include "epl/Transforms/Passes.h.inc"

/// Leaves a note for the report, in the location, where no rewrite minds it.
static void explain(Operation *op, const AxisPlan &plan) {
  Placement placement = plan.placementOf(op->getResult(0));
  if (placement.isReplicated() || plan.axis == microAxis)
    return;
  bool followsBatch = isBatchAxis(plan.axis) ||
                      (plan.axis == splitAxis && !placeOf(op).getSplit());
  std::string note =
      placement.isSplit()
          ? ("dimension " + Twine(placement.dim) + " over " + plan.axis +
             ": it follows " +
             (followsBatch ? "the batch" : "a divided weight"))
                .str()
          : ("a term over " + plan.axis + ": it sums over " +
             (followsBatch ? "the batch" : "a divided dimension"))
                .str();
  op->setLoc(
      NameLoc::get(StringAttr::get(op->getContext(), layoutNotePrefix + note),
                   op->getLoc()));
}

static void record(FunctionOp function, StringAttr axis, const AxisPlan &plan) {
  for (Operation &op : function.getOps()) {
    SmallVector<LayoutAttr> gives, needs;
    for (Value result : op.getResults())
      gives.push_back(layoutOf(result).with(axis, plan.placementOf(result)));
    for (OpOperand &operand : op.getOpOperands())
      needs.push_back(neededLayout(operand).with(axis, plan.neededBy(operand)));
    if (isHeavy(&op) && function.isStep())
      explain(&op, plan);
    setLayouts(&op, layoutsAttrName, gives);
    setLayouts(&op, needsAttrName, needs);
  }
}

/// These keep an axis whole, so only their parts can work on a split one.
static void decomposeOverClasses(FunctionOp function) {
  for (Operation &op : llvm::make_early_inc_range(function.getOps()))
    if (isa<nn::CrossEntropyOp, nn::ArgMaxOp>(op) && placeOf(&op).getSplit())
      decompose(cast<nn::CompositeOpInterface>(op));
}

/// Whether a value goes nowhere but into a gradient, with no other term.
static bool isWholeGradient(Value value) {
  while (value.hasOneUse()) {
    OpOperand &use = *value.use_begin();
    auto math = dyn_cast<nn::MathOpInterface>(use.getOwner());
    if (!math || !math.isLinearIn(use.getOperandNumber()) ||
        !math->hasTrait<nn::PerElement>())
      return isa<GradientOp>(use.getOwner());
    value = math->getResult(0);
  }
  return false;
}

/// An embedding's gradient is left undivided where gathering its rows sends
/// less than summing the table. Every replica then adds up all rows.
static void sendRowsOfTables(AxisPlan &plan, const Config &config) {
  // An all-reduce sends the table twice, and ZeRO's reduce-scatter once.
  int64_t halves = config.get("zero.level").empty() ? 4 : 2;
  if (config.getFlag("communication.fp16") &&
      config.get("communication.dtype") == "f32")
    halves /= 2;
  for (auto scatter : plan.function.getOps<nn::ScatterAddOp>()) {
    int64_t rows =
        nn::bytesOf(scatter.getInput()) + nn::bytesOf(scatter.getIndices());
    if (plan.placementOf(scatter).isPartial() && isWholeGradient(scatter) &&
        2 * rows < halves * nn::bytesOf(scatter))
      plan.setSharding(scatter, std::nullopt);
  }
}

static LogicalResult propagateLayouts(ModelOp model, StringRef axis) {
  if (!model.getMesh())
    return emitError(model.getLoc(),
                     "the model has no mesh; run --epl-configure first");
  if (!llvm::is_contained({dataAxis, splitAxis, microAxis, expertAxis}, axis))
    return emitError(model.getLoc()) << "no mesh has an axis '" << axis
                                     << "'; use data, split, micro or expert";
  if (axis == dataAxis && model.getForm() == Form::Local)
    return emitError(model.getLoc(),
                     "the model is already local along the data axis");
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  if (axis == dataAxis)
    axis = batchAxisOf(model);
  if (model.getAxisSize(axis) == 1)
    return success();

  bool colocated = config.getFlag("cluster.colocate_split_and_replicate");
  DenseMap<Attribute, Placement> weights;
  for (Purpose purpose :
       {Purpose::Train, Purpose::Evaluate, Purpose::Predict}) {
    FunctionOp function = model.getFunction(purpose);
    if (!function)
      continue;
    AxisPlan plan(function, axis);
    if (isBatchAxis(axis)) {
      plan.propagate(0);
      // With unequal shares, the replicas cannot meet within a micro-batch.
      // Divided sequences would leave the table to be summed anyway.
      if (!config.getFlag("communication.sparse_as_dense") &&
          sharesOf(config).empty() && axis == dataAxis)
        sendRowsOfTables(plan, config);
      plan.settle();
    } else if (axis == splitAxis) {
      decomposeOverClasses(function);
      planStageAxis(plan, colocated, config.getFlag("split.sequence_parallel"),
                    weights);
    } else if (axis == expertAxis) {
      if (failed(planExpertAxis(plan, weights)))
        return failure();
    } else if (purpose != Purpose::Train) {
      // What cannot be divided runs on the whole batch, which costs only
      // memory.
      ScopedDiagnosticHandler quiet(model.getContext(), [](Diagnostic &) {});
      if (failed(planMicroBatches(plan, colocated)))
        continue;
    } else if (failed(planMicroBatches(plan, colocated))) {
      return failure();
    }
    record(function, StringAttr::get(model.getContext(), axis), plan);
  }
  return success();
}

namespace {
struct PropagateLayouts : impl::PropagateLayoutsBase<PropagateLayouts> {
  using PropagateLayoutsBase::PropagateLayoutsBase;

  void runOnOperation() override {
    if (failed(transformModel(
            getOperation(), getArgument(),
            {Form::Global, Form::Source, Form::Local},
            [&](ModelOp model) { return propagateLayouts(model, axis); })))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
