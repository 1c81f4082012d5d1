// Gives the model its evaluate and predict functions.

#include "../Marks.h"
#include "epl/Dialect/EPL/Reporting.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_DERIVEEVALUATION
#include "epl/Transforms/Passes.h.inc"

static FunctionOp cloneAs(FunctionOp function, Purpose purpose) {
  auto builder = OpBuilder::atBlockEnd(function->getBlock());
  auto clone = cast<FunctionOp>(builder.clone(*function));
  clone.setPurpose(purpose);
  return clone;
}

/// Null if the training function has a mode that cannot be switched off here.
static FunctionOp deriveEvaluate(FunctionOp train) {
  WalkResult modal = train.walk([](Operation *op) {
    return isa<nn::KeyOp, WriteOp>(op) || op->hasAttr(hookAttrName)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (modal.wasInterrupted())
    return {};
  FunctionOp evaluate = cloneAs(train, Purpose::Evaluate);
  evaluate.walk([](nn::DropoutOp dropout) {
    dropout.replaceAllUsesWith(dropout.getInput());
    dropout.erase();
  });
  return evaluate;
}

/// Keeps the outputs that pass the test, and what they depend on.
static void keepOutputs(FunctionOp function,
                        function_ref<bool(OutputOp)> keeps) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(*function.getBody()))) {
    auto output = dyn_cast<OutputOp>(op);
    if (output ? !keeps(output) : isOpTriviallyDead(&op))
      op.erase();
  }
}

/// Micro-batches cannot gather rows from each other, but each can add its own
/// to a table.
static void collectRowsBySum(OutputOp output) {
  nn::MathBuilder b(output);
  Value rows = output.getValue();
  if (nn::elementTypeOf(rows).isInteger(1))
    rows = b.cast(rows, b.getI32Type());
  output.getValueMutable().set(b.create<nn::ScatterAddOp>(
      rows.getType(), rows, b.indexAlong(nn::shapeOf(rows)[0], 0), /*axis=*/0));
}

static LogicalResult deriveEvaluation(ModelOp model) {
  int64_t batch = model.getBatchSize();
  auto isScalar = [](Value value) { return nn::rankOf(value) == 0; };
  auto hasRows = [&](Value value) {
    return !isScalar(value) && nn::shapeOf(value)[0] == batch;
  };

  FunctionOp train = model.getFunction(Purpose::Train);
  FunctionOp evaluate = model.getFunction(Purpose::Evaluate);
  if (!evaluate)
    evaluate = deriveEvaluate(train);
  FunctionOp predict = model.getFunction(Purpose::Predict);
  if (evaluate && !predict)
    predict = cloneAs(evaluate, Purpose::Predict);

  if (predict) {
    for (OutputOp output : predict.getOps<OutputOp>())
      if (!isScalar(output.getValue()) && !hasRows(output.getValue()))
        emitWarning(output.getLoc())
            << "the output '" << output.getName() << "' is left out: it is no "
            << "scalar, and its first dimension is not the batch of " << batch;
    keepOutputs(predict, [&](OutputOp output) {
      return hasRows(output.getValue()) && collectionOf(output).empty();
    });
    if (predict.getOps<InputOp>().empty())
      predict.erase();
  }
  for (FunctionOp function : {train, evaluate}) {
    if (!function)
      continue;
    keepOutputs(function, [&](OutputOp output) {
      StringRef collection = collectionOf(output);
      return isScalar(output.getValue()) || output->hasAttr(hookAttrName) ||
             (hasRows(output.getValue()) && !collection.empty() &&
              !(function == train && servesMetric(collection)));
    });
    if (function.getOps<InputOp>().empty())
      return emitError(function.getLoc(), "the loss depends on no input");
  }
  if (model.getAxisSize(microAxis) > 1)
    for (OutputOp output : train.getOps<OutputOp>())
      if (hasRows(output.getValue()) && !output->hasAttr(hookAttrName))
        collectRowsBySum(output);
  return success();
}

namespace {
struct DeriveEvaluation : impl::DeriveEvaluationBase<DeriveEvaluation> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Source,
                              deriveEvaluation)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
