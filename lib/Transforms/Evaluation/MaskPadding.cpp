// Makes evaluation exact on a batch whose last rows are padding.

#include "Totals.h"
#include "epl/Dialect/EPL/Reporting.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_MASKPADDING
#include "epl/Transforms/Passes.h.inc"

/// Whether rows meet in anything but a reduction.
static bool mixesRows(FunctionOp function, const AxisPlan &plan) {
  for (nn::GatherOp gather : function.getOps<nn::GatherOp>())
    if (plan.placementOf(gather).isPartial())
      return true;
  for (Operation &op : function.getOps())
    for (OpOperand &operand : op.getOpOperands())
      if (Placement rows = plan.placementOf(operand.get());
          rows.isSplit() && rows != plan.neededBy(operand))
        return true;
  return false;
}

static Value validRows(nn::MathBuilder &b) {
  return b.create<RunValueOp>(RankedTensorType::get({}, b.getI64Type()),
                              RunValue::ValidRows);
}

/// True at the elements of `tensor` that belong to real rows.
static Value realRows(nn::MathBuilder &b, Value tensor, Placement rows,
                      int64_t batch) {
  int64_t size = nn::shapeOf(tensor)[rows.dim];
  Value row = b.indexAlong(batch, 0);
  Value mask = b.compare(nn::Predicate::LT, row, validRows(b));
  if (size != batch)
    mask = b.reshape(
        b.broadcast(mask, {rows.groups, batch, size / rows.groups / batch}, 1),
        size);
  return b.broadcast(mask, nn::shapeOf(tensor), rows.dim);
}

static void maskReduction(Operation *op, nn::FactorKind kind,
                          const AxisPlan &plan, int64_t batch) {
  nn::Reduction reduction = kind == nn::FactorKind::Max   ? nn::Reduction::Max
                            : kind == nn::FactorKind::Min ? nn::Reduction::Min
                                                          : nn::Reduction::Sum;
  nn::MathBuilder b(op);
  for (OpOperand &operand : op->getOpOperands()) {
    Value tensor = operand.get();
    if (Placement rows = plan.neededBy(operand); rows.isSplit()) {
      Value mask = realRows(b, tensor, rows, batch);
      operand.set(b.select(mask, tensor, b.identity(tensor, reduction)));
    }
  }
  if (kind != nn::FactorKind::Mean)
    return;
  b.setInsertionPointAfter(op);
  Value mean = op->getResult(0);
  Value real = b.cast(validRows(b), nn::elementTypeOf(mean));
  Value corrected = b.mul(mean, b.div(static_cast<double>(batch), real));
  mean.replaceAllUsesExcept(corrected, corrected.getDefiningOp());
}

static LogicalResult maskPadding(ModelOp model) {
  int64_t batch = model.getBatchSize();
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    if (function.getPurpose() == Purpose::Train || function.getPadded() ||
        batch == 0)
      continue;
    AxisPlan plan(function, dataAxis, batch);
    plan.dividesMeans = true;
    plan.propagate(0);
    plan.settle();
    bool isMixed = mixesRows(function, plan);
    if (function.getPurpose() == Purpose::Evaluate &&
        !model->hasAttr(totalsAttrName))
      addTotals(plan, batch);
    if (isMixed)
      continue;
    for (Operation &op : llvm::make_early_inc_range(function.getOps()))
      if (auto sharding = plan.shardingOf(&op);
          sharding && sharding->kind != nn::FactorKind::Parallel)
        maskReduction(&op, sharding->kind, plan, batch);
    function.setPadded(true);
  }
  return success();
}

namespace {
struct MaskPadding : impl::MaskPaddingBase<MaskPadding> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(),
                              {Form::Source, Form::Global}, maskPadding)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
