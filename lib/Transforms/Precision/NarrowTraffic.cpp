// Lets gradients, activations and gathered weights travel as bf16. That type
// has the range of f32, so it needs no scale.

#include "../Marks.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_NARROWTRAFFIC
#include "epl/Transforms/Passes.h.inc"

/// A product that the model does not keep in f32, or a lookup of whole rows.
static bool startsActivations(Operation *op) {
  if (auto gather = dyn_cast<nn::GatherOp>(op))
    return nn::countOf(gather) > nn::countOf(gather.getIndices());
  auto precision = op->getAttrOfType<StringAttr>(precisionAttrName);
  return isHeavy(op) && !(precision && precision == "f32");
}

/// The results of products, and what follows from them. Sums along rows, such
/// as a softmax's or a norm's, are few and need their digits.
static ValueSet findActivations(FunctionOp function) {
  ValueSet activations;
  for (Operation &op : function.getOps()) {
    bool follows = !isa<nn::ReduceOp, nn::CrossEntropyOp, nn::GatherOp>(op) &&
                   llvm::any_of(op.getOperands(), [&](Value operand) {
                     return activations.contains(operand);
                   });
    if (op.getNumResults() > 0 && (follows || startsActivations(&op)) &&
        nn::isFloat(op.getResult(0)))
      activations.insert(op.getResult(0));
  }
  return activations;
}

static Value roundToBF16(Value value) {
  Type narrow = BFloat16Type::get(value.getContext());
  auto product = value.getDefiningOp<nn::ContractOp>();
  if (!product || !value.hasOneUse() ||
      nn::elementTypeOf(product.getLhs()) != narrow)
    return nn::BuilderAfter(value).cast(value, narrow);
  value.setType(nn::typeOf(value).clone(narrow));
  return value;
}

static void narrow(Operation *op) {
  for (OpOperand &operand : op->getOpOperands())
    operand.set(roundToBF16(operand.get()));
  for (Value result : op->getResults()) {
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    result.setType(
        nn::typeOf(result).clone(BFloat16Type::get(op->getContext())));
    if (uses.empty())
      continue;
    // As late as it can be, since the cast waits for the message.
    Operation *first = uses.front()->getOwner();
    for (OpOperand *use : uses)
      if (use->getOwner()->isBeforeInBlock(first))
        first = use->getOwner();
    nn::MathBuilder b(first);
    b.follow(op);
    Value widened = b.cast(result, b.getF32Type());
    for (OpOperand *use : uses)
      use->set(widened);
  }
}

static void narrowTrafficOf(FunctionOp function) {
  ValueSet gradients = gradientValues(function);
  ValueSet activations = findActivations(function);
  OpSet update = updateOps(function);
  OpSet fromData = downstreamOf(function, llvm::IsaPred<InputOp>);
  auto canRound = [&](Operation *op, Value sent, Value received) {
    auto gather = dyn_cast<AllGatherOp>(op);
    bool isWeight =
        gather && isReplicaAxis(gather.getAxis()) && !fromData.contains(op);
    return nn::elementTypeOf(sent).isF32() &&
           (gradients.contains(received) ||
            ((isWeight || activations.contains(sent)) && nn::rankOf(sent) > 0 &&
             llvm::none_of(received.getUsers(),
                           llvm::IsaPred<OutputOp, WriteOp>)));
  };
  SmallVector<Operation *> chosen;
  for (Operation &op : function.getOps())
    if (isa<AllReduceOp, ReduceScatterOp, AllGatherOp, AllToAllOp, TransferOp>(
            op) &&
        !update.contains(&op) &&
        llvm::all_of(
            llvm::zip(op.getOperands(), op.getResults()), [&](auto ends) {
              return canRound(&op, std::get<0>(ends), std::get<1>(ends));
            }))
      chosen.push_back(&op);
  llvm::for_each(chosen, narrow);
}

static LogicalResult narrowTraffic(ModelOp model, const Config &config) {
  if (config.get("communication.dtype") == "bf16")
    llvm::for_each(model.getOps<FunctionOp>(), narrowTrafficOf);
  return success();
}

namespace {
struct NarrowTraffic : impl::NarrowTrafficBase<NarrowTraffic> {
  void runOnOperation() override {
    if (failed(
            transformLocalModel(getOperation(), getArgument(), narrowTraffic)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
