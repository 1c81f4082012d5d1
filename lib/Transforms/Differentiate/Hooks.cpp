#include "Hooks.h"

#include "../Marks.h"

using namespace mlir;

namespace epl {

static Attribute targetOf(Operation *op) {
  return op->getDiscardableAttr(hookTargetAttrName);
}

static Attribute placeAttrOf(Operation *op) {
  return op->getDiscardableAttr(nn::placeAttrName);
}

StringRef Hooks::phaseOf(Operation *op) {
  auto phase = op->getAttrOfType<StringAttr>(hookAttrName);
  return phase ? phase.getValue() : "";
}

static bool isStandIn(Operation *op) {
  StringRef phase = Hooks::phaseOf(op);
  return isa<nn::DetachOp>(op) && !phase.empty() && phase != "site";
}

static bool fitsItsPhase(Operation *op) {
  StringRef phase = Hooks::phaseOf(op);
  bool isOfGradient =
      llvm::is_contained({"backward", "gradient", "clipped"}, phase);
  if (isa<nn::DetachOp>(op))
    return isOfGradient || phase == "site" || phase == "after";
  if (auto write = dyn_cast<WriteOp>(op))
    return phase == "after" && targetOf(op) == write.getParameterAttr();
  return isa<OutputOp>(op) && (isOfGradient || phase == "before");
}

/// Linear work on a gradient may move ahead of its sum over micro-batches, and
/// so belongs to the backward pass.
static Attribute homeOf(ReadOp weight, StringRef phase) {
  if (phase != "gradient" ||
      weight->getParentOfType<ModelOp>().getStageCount() == 1)
    return placeAttrOf(weight);
  PlaceAttr place = placeOf(weight);
  return PlaceAttr::get(weight.getContext(), place.getChunk(),
                        /*backward=*/true, place.getSplit());
}

LogicalResult Hooks::collect() {
  DenseMap<Attribute, Type> types;
  for (Operation &op : train.getOps()) {
    if (auto read = dyn_cast<ReadOp>(op)) {
      reads[read.getParameterAttr()] = read;
      types[read.getParameterAttr()] = read.getType();
    }
    StringRef phase = phaseOf(&op);
    if (phase.empty())
      continue;
    // A site that no output needs has gone, and its hook never runs.
    if (!fitsItsPhase(&op) || !targetOf(&op) ||
        types.try_emplace(targetOf(&op), op.getOperand(0).getType())
                .first->second != op.getOperand(0).getType() ||
        (phase != "site" && phase != "backward" && !isa<WriteOp>(op) &&
         !readOf(targetOf(&op))) ||
        (phase != "site" && !(isStandIn(&op) ? standIns : results)
                                 .insert({{phase, targetOf(&op)}, &op})
                                 .second))
      return emitError(op.getLoc())
             << op.getName() << " cannot be an end of the hook \"" << phase
             << "\": it needs a target of its own type, once in each phase";
  }
  pending = downstreamOf(train, isStandIn);
  for (Operation &op : train.getOps()) {
    if (!pending.contains(&op))
      continue;
    if (op.getNumResults() == 0 && phaseOf(&op).empty())
      return emitError(op.getLoc())
             << "only a hook's result may depend on a hook's stand-in";
    SmallVector<Attribute> places;
    if (ReadOp weight = isStandIn(&op) ? readOf(targetOf(&op)) : ReadOp())
      places.push_back(homeOf(weight, phaseOf(&op)));
    for (Value operand : op.getOperands())
      if (pending.contains(operand.getDefiningOp()))
        places.push_back(homes.lookup(operand.getDefiningOp()));
    if (!places.empty() && llvm::all_equal(places))
      homes[&op] = places.front();
  }
  return success();
}

Value Hooks::instantiate(nn::MathBuilder &b, Value value, Attribute place) {
  Operation *op = value.getDefiningOp();
  if (!pending.contains(op))
    return value;
  if (isStandIn(op)) {
    if (Value known = bound.lookup(value))
      return known;
    tooEarly = op;
    return value;
  }
  if (Attribute home = homes.lookup(op))
    place = home;
  Operation *clone = clones.lookup({op, place});
  if (!clone) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return instantiate(b, operand, place);
    });
    b.setPlace(place);
    clone = clones[{op, place}] = b.clone(*op);
    clone->setOperands(operands);
  }
  return clone->getResult(cast<OpResult>(value).getResultNumber());
}

Value Hooks::instantiateAtEnd(Value value, Operation *user) {
  nn::MathBuilder b(user);
  b.setInsertionPointToEnd(train.getBody());
  return instantiate(b, value, placeAttrOf(user));
}

Value Hooks::passThrough(nn::MathBuilder &b, Operation *site, Value gradient,
                         Value scale) {
  End end{"backward", targetOf(site)};
  Attribute place = placeAttrOf(gradient.getDefiningOp());
  b.setPlace(place);
  if (Operation *standIn = standIns.lookup(end))
    bound[standIn->getResult(0)] = scale ? b.div(gradient, scale) : gradient;
  Operation *result = results.lookup(end);
  if (!result)
    return gradient;
  Value changed = instantiate(b, result->getOperand(0), place);
  b.setPlace(place);
  return scale ? b.mul(changed, scale) : changed;
}

void Hooks::transformGradients(StringRef phase,
                               SmallVector<WeightGradient> &gradients) {
  DenseMap<Attribute, size_t> positions;
  for (auto [position, each] : llvm::enumerate(gradients))
    positions[each.weight.getParameterAttr()] = position;
  for (auto [end, standIn] : standIns) {
    if (end.first != phase)
      continue;
    nn::MathBuilder b(readOf(end.second));
    b.setInsertionPointToEnd(train.getBody());
    auto position = positions.find(end.second);
    bound[standIn->getResult(0)] = position == positions.end()
                                       ? b.like(standIn->getResult(0), 0)
                                       : gradients[position->second].gradient;
  }
  for (auto [end, result] : results) {
    if (end.first != phase)
      continue;
    ReadOp weight = readOf(end.second);
    Value changed = instantiateAtEnd(result->getOperand(0), weight);
    if (auto position = positions.find(end.second); position != positions.end())
      gradients[position->second].gradient = changed;
    else if (phase == "gradient")
      gradients.push_back({weight, changed});
  }
}

Value Hooks::startOf(ReadOp weight) {
  Operation *result = results.lookup({"before", weight.getParameterAttr()});
  return result ? instantiateAtEnd(result->getOperand(0), weight) : weight;
}

LogicalResult Hooks::finish() {
  DenseMap<Attribute, WriteOp> writes;
  for (WriteOp write : train.getOps<WriteOp>())
    if (phaseOf(write).empty())
      writes[write.getParameterAttr()] = write;
  auto write = [&](Attribute target, Operation *home, Value value) {
    if (WriteOp earlier = writes.lookup(target))
      earlier.erase();
    nn::MathBuilder b(home);
    b.setInsertionPointToEnd(train.getBody());
    writes[target] = b.create<WriteOp>(cast<FlatSymbolRefAttr>(target), value);
  };
  // A weight without a gradient has had no update.
  for (End end : llvm::make_first_range(results))
    if (end.first == "before" && !writes.contains(end.second))
      write(end.second, readOf(end.second), startOf(readOf(end.second)));
  for (auto [end, standIn] : standIns)
    if (end.first == "after") {
      WriteOp update = writes.lookup(end.second);
      bound[standIn->getResult(0)] =
          update ? Value(update.getValue()) : Value(readOf(end.second));
    }
  for (auto [end, result] : results)
    if (end.first == "after")
      write(end.second, result,
            instantiateAtEnd(result->getOperand(0), result));
  if (tooEarly)
    return emitError(tooEarly->getLoc())
           << "a hook needs this value before the step has computed it";

  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(*train.getBody()))) {
    if (phaseOf(&op) == "site")
      op.replaceAllUsesWith(op.getOperands());
    if (pending.contains(&op) || !phaseOf(&op).empty())
      op.erase();
  }
  return success();
}

} // namespace epl
