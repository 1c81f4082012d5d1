// Context parallelism: the devices of the context axis divide each sequence.

#include "SequenceDivider.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_DIVIDESEQUENCES
#include "epl/Transforms/Passes.h.inc"

static LogicalResult divideSequences(ModelOp model, const Config &config) {
  int64_t devices = model.getAxisSize(contextAxis);
  if (devices == 1)
    return success();
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    context::SequenceDivider divider(function,
                                     config.getFlag("split.sequence_parallel"));
    if (failed(divider.rewrite()))
      return failure();
    if (function.getPurpose() == Purpose::Train && !divider.hasDivided())
      return emitError(model.getLoc())
             << "context.device_count=" << devices
             << " finds no sequence to divide; the model needs attention, or "
                "an input of integers [batch, length] or of floats [batch, "
                "length, width]. Leave the key out to divide the batch instead";
  }
  return success();
}

namespace {
struct DivideSequences : impl::DivideSequencesBase<DivideSequences> {
  void runOnOperation() override {
    if (failed(transformLocalModel(getOperation(), getArgument(),
                                   divideSequences)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
