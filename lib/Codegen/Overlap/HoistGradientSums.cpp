// The replicas sum their gradients once in a step, after all micro-batches. But
// a gradient is complete as soon as the last micro-batch has added to it. So
// each sum moves up to there, and is marked to run in that micro-batch alone.

#include "Footprint.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_HOISTGRADIENTSUMS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

bool isSum(Operation *step) {
  auto reduce = dyn_cast<exec::AllReduceOp>(step);
  return reduce ? reduce.getCombiner() == Combiner::Sum
                : isa<exec::ReduceScatterOp>(step);
}

bool isGradientSum(Operation *step) {
  return isSum(step) && isReplicaAxis(axisOf(step)) &&
         lengthOf(step->getOperand(0)) > 1;
}

/// The update's sums, with what they need and the waits between them, in order.
SmallVector<Operation *> findMovable(ArrayRef<Operation *> update) {
  Footprint staying;
  llvm::SetVector<Operation *> movable;
  for (Operation *step : update) {
    bool isWait = isa<exec::WaitOp>(step);
    bool moves = isWait ? movable.contains(startOf(step))
                        : (isa<exec::FusionOp>(step) || isSum(step)) &&
                              !staying.conflictsWith(step);
    if (moves)
      movable.insert(step);
    // What reads a finished sum is the update itself.
    if (!moves || (isWait && isReplicaAxis(axisOf(step))))
      staying.add(step);
  }

  Footprint needed;
  SmallVector<Operation *> chosen;
  for (Operation *step : llvm::reverse(movable)) {
    // A wait frees the memory that an earlier sum was sent from.
    if (isGradientSum(step) || needed.conflictsWith(step) ||
        (!chosen.empty() && isGradientSum(startOf(step)))) {
      needed.add(step);
      chosen.push_back(step);
    }
  }
  std::ranges::reverse(chosen);
  return chosen;
}

/// Moves a step along with its views. Returns it.
Operation *moveAfter(Operation *step, Operation *anchor) {
  step->moveAfter(anchor);
  for (OpOperand &operand : step->getOpOperands()) {
    if (auto view = operand.get().getDefiningOp<exec::ViewOp>()) {
      operand.set(OpBuilder(step).clone(*view)->getResult(0));
      if (view->use_empty())
        view.erase();
    }
  }
  return step;
}

void hoistSums(exec::FunctionOp function) {
  SmallVector<Operation *> steps = stepsOf(function);
  SmallVector<size_t> sections;
  for (auto [position, step] : llvm::enumerate(steps))
    if (isa<exec::SectionOp>(step))
      sections.push_back(position);
  if (sections.size() < 3)
    return;

  // The sections' last runs are in the order of the sections themselves.
  DenseMap<Value, size_t> lastUse, lastWrite;
  for (size_t position = 0; position < sections.back(); ++position) {
    for (auto [buffer, writes] : usesOf(steps[position])) {
      lastUse[containerOf(buffer)] = position;
      if (writes)
        lastWrite[containerOf(buffer)] = position;
    }
  }

  size_t ready = sections[1], placed = 0;
  Operation *anchor = nullptr;
  SmallVector<Operation *> group;
  for (Operation *step :
       findMovable(ArrayRef(steps).drop_front(sections.back() + 1))) {
    for (auto [buffer, writes] : usesOf(step))
      ready = std::max(
          ready, (writes ? lastUse : lastWrite).lookup(containerOf(buffer)));
    group.push_back(step);
    if (!isGradientSum(step))
      continue;
    // Nothing would be left to hide it.
    if (llvm::all_of(
            ArrayRef(steps).take_front(sections.back()).drop_front(ready + 1),
            llvm::IsaPred<exec::SectionOp>))
      return;
    if (std::exchange(placed, ready) != ready)
      anchor = steps[ready];
    for (Operation *member : std::exchange(group, {})) {
      member->setDiscardableAttr(lastOnlyAttrName,
                                 UnitAttr::get(function.getContext()));
      anchor = moveAfter(member, anchor);
    }
  }
}

struct HoistGradientSums : impl::HoistGradientSumsBase<HoistGradientSums> {
  void runOnOperation() override {
    // With unequal shares, the replicas would launch in different orders.
    for (exec::FunctionOp function : functionsOf(getOperation()))
      if (!function.getParentOp()->hasAttr(sharesAttrName))
        hoistSums(function);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
