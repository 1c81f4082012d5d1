// Marks each value that crosses from one stage to another.

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_INSERTTRANSFERS
#include "epl/Transforms/Passes.h.inc"

/// Whether any stage can make the value for itself.
static bool isFree(Operation *op) {
  return op->getNumOperands() == 0 && !isa<ReadOp>(op);
}

/// The layers share one mask, which attention takes broadcast over heads and
/// queries. Each stage repeats it for itself, so that only its source travels.
static void broadcastMasksLocally(FunctionOp function) {
  DenseMap<std::pair<Value, int64_t>, Value> repeated;
  for (Operation &user : function.getOps()) {
    if (!isa<nn::AttentionOp, nn::AttentionGradOp>(user))
      continue;
    for (OpOperand &operand : user.getOpOperands()) {
      auto broadcast = operand.get().getDefiningOp<nn::BroadcastOp>();
      if (!broadcast || stageOf(broadcast) == stageOf(&user))
        continue;
      Value &own = repeated[{broadcast, stageOf(&user)}];
      if (!own)
        own = nn::MathBuilder(&user).broadcast(
            broadcast.getInput(), nn::shapeOf(broadcast), broadcast.getDims());
      operand.set(own);
      if (broadcast->use_empty())
        broadcast->erase();
    }
  }
}

static void insertTransfers(FunctionOp function) {
  broadcastMasksLocally(function);
  DenseMap<std::pair<Value, int64_t>, Value> arrived;
  DenseMap<std::pair<Value, Attribute>, Value> remade;
  auto ops = llvm::to_vector(llvm::make_pointer_range(function.getOps()));
  for (Operation *user : ops) {
    if (isa<OutputOp>(user))
      setPlace(user, 0, /*backward=*/false, /*split=*/false);
    PlaceAttr place = placeOf(user);
    int64_t stage = stageOf(user);
    for (OpOperand &operand : user->getOpOperands()) {
      Operation *source = operand.get().getDefiningOp();
      if (!isFree(source) && stageOf(source) == stage)
        continue;
      // Positions may differ by micro-batch, so each place makes its own.
      Value &own = isFree(source) && !isa<InputOp>(source)
                       ? remade[{operand.get(), place}]
                       : arrived[{operand.get(), stage}];
      if (!own) {
        nn::MathBuilder b(user);
        Operation *made =
            isFree(source)
                ? b.clone(*source)
                : b.create<TransferOp>(operand.get().getType(), operand.get());
        // What the forward pass makes arrives in the forward pass, unless it
        // comes from a later chunk: a gradient can fold to a forward value.
        PlaceAttr from = placeOf(source);
        bool returns =
            place.getBackward() && from.getChunk() > place.getChunk();
        bool backward = isFree(source)
                            ? !isa<InputOp>(source) && place.getBackward()
                            : from.getBackward() || returns;
        setPlace(made, place.getChunk(), backward, place.getSplit());
        own = made->getResult(0);
      }
      operand.set(own);
    }
  }
  for (Operation *op : ops)
    if (isFree(op))
      op->erase();
}

namespace {
struct InsertTransfers : impl::InsertTransfersBase<InsertTransfers> {
  void runOnOperation() override {
    if (failed(transformModel(
            getOperation(), getArgument(), Form::Global, [](ModelOp model) {
              if (model.getTensorParallelSizes())
                llvm::for_each(model.getOps<FunctionOp>(), insertTransfers);
              return success();
            })))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
