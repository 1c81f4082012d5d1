// Settles over which rows each batch norm of the training step measures.

#include "epl/Dialect/EPL/Context.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_DIVIDEBATCHNORM
#include "epl/Transforms/Passes.h.inc"

/// Statistics of the data alone can be taken before the first micro-batch.
static LogicalResult checkWholeBatch(FunctionOp train, int64_t microBatches) {
  DenseSet<Value> weighted;
  for (Operation &op : train.getOps()) {
    if (auto norm = dyn_cast<nn::BatchNormOp>(op);
        norm && microBatches > 1 && weighted.contains(norm.getInput())) {
      InFlightDiagnostic error = emitError(op.getLoc());
      error << "batch norm needs the whole batch, but pipeline.num_micro_batch="
            << microBatches << " divides it";
      error.attachNote(op.getLoc())
          << "set batch_norm.statistics=local to normalise each micro-batch "
             "alone";
      return error;
    }
    if (isa<ReadOp>(op) || llvm::any_of(op.getOperands(), [&](Value operand) {
          return weighted.contains(operand);
        }))
      weighted.insert_range(op.getResults());
  }
  return success();
}

static LogicalResult divideBatchNorm(ModelOp model) {
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  FunctionOp train = model.getFunction(Purpose::Train);
  StringRef key = config.given().contains("batch_norm.statistics")
                      ? "batch_norm.statistics"
                      : "batch_statistics";
  if (config.get(key) != "local")
    return checkWholeBatch(train, model.getAxisSize(microAxis));
  bool colocated = config.getFlag("cluster.colocate_split_and_replicate");
  int64_t runs = countBatchShards(model) * countRunsOfRows(model, colocated) *
                 model.getAxisSize(microAxis);
  for (nn::BatchNormOp norm : train.getOps<nn::BatchNormOp>()) {
    ArrayRef<int64_t> shape = nn::shapeOf(norm.getInput());
    if (shape[0] % runs != 0 ||
        nn::countOf(norm.getInput()) / runs / shape[1] < 2)
      return emitError(norm.getLoc())
             << key << "=local needs " << runs
             << " equal runs of this batch norm's " << shape[0]
             << " rows, each with two values for a channel; use a larger "
                "batch, or fewer devices or micro-batches";
    norm.setRuns(runs);
  }
  return success();
}

namespace {
struct DivideBatchNorm : impl::DivideBatchNormBase<DivideBatchNorm> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), "--epl-divide-batch-norm",
                              Form::Source, divideBatchNorm)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
