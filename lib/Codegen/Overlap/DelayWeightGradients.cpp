// The backward pass needs a split's collectives at once, but no weight's
// gradient. So where nothing would run beside such a collective, the product of
// a recent weight gradient is put off until it has started.

#include "Footprint.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_DELAYWEIGHTGRADIENTS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

bool isOfWeights(Value memory) {
  return exec::rootOf(memory).getDefiningOp()->hasAttr(ofWeightsAttrName);
}

/// It sums over activations, which an optimizer's products do not.
bool givesWeightGradient(exec::LibraryCall call) {
  return call.getFlops() > 0 && isOfWeights(call.getOutputs()[0]) &&
         !isOfWeights(call.getInputs()[0]);
}

bool isExposed(Operation *collective) {
  Operation *next = collective->getNextNode();
  while (next && !isa<exec::LibraryCall>(next) && startOf(next) != collective)
    next = next->getNextNode();
  return next && isa<exec::WaitOp>(next);
}

/// A few numbers for each row are not worth keeping whole operands alive.
bool isWorthHiding(Operation *collective, exec::LibraryCall product) {
  constexpr int64_t maxRatio = 64;
  return llvm::any_of(collective->getOperandTypes(), [&](Type memory) {
    return maxRatio * exec::bytesOf(memory) >=
           exec::bytesOf(product.getInputs()[0].getType());
  });
}

/// Moves the product, and the steps that hand its result to the other replicas.
/// False if anything else depends on it.
bool tryToDelay(Operation *product, Operation *collective) {
  SmallVector<Operation *> moved{product};
  Footprint footprint;
  footprint.add(product);
  for (Operation *step = product; step != collective;) {
    step = step->getNextNode();
    if (isDeclaration(step) || !footprint.conflictsWith(step))
      continue;
    if (!isa<exec::FusionOp, exec::CopyOp>(startOf(step)) &&
        !isReplicaAxis(axisOf(step)))
      return false;
    footprint.add(step);
    moved.push_back(step);
  }
  for (Operation *step : llvm::reverse(moved))
    step->moveAfter(collective);
  return true;
}

void delayProducts(exec::FunctionOp function) {
  // Those that hide nothing where they stand.
  SmallVector<exec::LibraryCall> spare;
  llvm::SetVector<Operation *> running;
  for (Operation *step : stepsOf(function)) {
    if (isa<exec::SectionOp>(step))
      spare.clear();
    if (auto call = dyn_cast<exec::LibraryCall>(step);
        call && givesWeightGradient(call) &&
        llvm::none_of(running, [&](Operation *collective) {
          return isWorthHiding(collective, call);
        }))
      spare.push_back(call);
    // The sums of the weights' own gradients run beside whole layers.
    if (axisOf(step) != splitAxis ||
        llvm::any_of(llvm::make_first_range(usesOf(step)), isOfWeights))
      continue;
    if (isa<exec::WaitOp>(step)) {
      running.remove(startOf(step));
      continue;
    }
    running.insert(step);
    if (!isExposed(step))
      continue;
    // The others stay, so that no operand lives on for more than a layer.
    llvm::stable_sort(spare, [](exec::LibraryCall a, exec::LibraryCall b) {
      return a.getFlops() > b.getFlops();
    });
    for (exec::LibraryCall product : std::exchange(spare, {}))
      if (isWorthHiding(step, product) && tryToDelay(product, step))
        break;
  }
}

struct DelayWeightGradients
    : impl::DelayWeightGradientsBase<DelayWeightGradients> {
  void runOnOperation() override {
    llvm::for_each(functionsOf(getOperation()), delayProducts);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
