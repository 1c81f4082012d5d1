// Reverse-mode differentiation of a function's loss.

#include "../Marks.h"
#include "Differentiate.h"
#include "Fp8Scaling.h"
#include "Hooks.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

/// The axis along which a pad sets its input among zeros, if there is just one.
static std::optional<int64_t> paddedAxis(nn::PadOp pad) {
  std::optional<int64_t> axis;
  for (auto [dim, size] : llvm::enumerate(nn::shapeOf(pad.getInput()))) {
    if (size == pad.getType().getDimSize(dim))
      continue;
    if (axis || pad.getSteps()[dim] != 1)
      return std::nullopt;
    axis = dim;
  }
  return axis;
}

/// The gradients of slices that tile a tensor, as those of a fused QKV matmul
/// do, sum to their concatenation. Null for any other terms.
static Value joinTiles(nn::MathBuilder &b, ArrayRef<Value> terms) {
  std::optional<int64_t> axis;
  std::map<int64_t, Value> tiles;
  for (Value term : terms) {
    auto pad = term.getDefiningOp<nn::PadOp>();
    std::optional<int64_t> own = pad ? paddedAxis(pad) : std::nullopt;
    if (!own || own != axis.value_or(*own) ||
        !tiles.emplace(pad.getStarts()[*own], pad.getInput()).second)
      return {};
    axis = own;
  }
  if (!axis)
    return {};
  int64_t end = 0;
  for (auto [start, tile] : tiles) {
    if (start != end)
      return {};
    end += nn::shapeOf(tile)[*axis];
  }
  if (end != nn::shapeOf(terms[0])[*axis])
    return {};
  return b.create<nn::ConcatOp>(terms[0].getType(),
                                llvm::to_vector(llvm::make_second_range(tiles)),
                                *axis);
}

// One stage runs both passes as one section, and so need not tell them apart.
void followBackward(nn::MathBuilder &b, Operation *forward) {
  b.follow(forward);
  PlaceAttr place = placeOf(forward);
  if (forward->getParentOfType<ModelOp>().getStageCount() > 1)
    b.setPlace(PlaceAttr::get(b.getContext(), place.getChunk(),
                              /*backward=*/true, place.getSplit()));
}

/// Each sum stands right after its terms, so that they need not live on.
static Value sumTerms(nn::MathBuilder &b, Operation *forward,
                      SmallVector<Value> terms) {
  followBackward(b, forward);
  OpBuilder::InsertionGuard guard(b);
  llvm::stable_sort(terms, [](Value a, Value b) {
    return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
  });
  b.setInsertionPointAfterValue(terms.back());
  auto isPad = [](Value term) { return isa<nn::PadOp>(term.getDefiningOp()); };
  if (Value joined = joinTiles(b, llvm::filter_to_vector(terms, isPad))) {
    llvm::erase_if(terms, isPad);
    terms.push_back(joined);
  }
  auto add = [&](Value total, Value term) {
    if (!total)
      return term;
    Operation *first = total.getDefiningOp(), *second = term.getDefiningOp();
    b.setInsertionPointAfter(first->isBeforeInBlock(second) ? second : first);
    return b.add(total, term);
  };
  // A chunk adds up its own terms, so that one value crosses to the next.
  llvm::MapVector<unsigned, Value> byChunk;
  for (Value term : terms) {
    b.setPlace(term.getDefiningOp()->getDiscardableAttr(nn::placeAttrName));
    Value &own = byChunk[placeOf(term.getDefiningOp()).getChunk()];
    own = add(own, term);
  }
  followBackward(b, forward);
  Value total;
  for (Value own : llvm::make_second_range(byChunk))
    total = add(total, own);
  return total;
}

/// A tied weight has one gradient, however often it is read.
static void mergeReads(FunctionOp function) {
  DenseMap<Attribute, ReadOp> firstReads;
  for (ReadOp read : llvm::make_early_inc_range(function.getOps<ReadOp>())) {
    auto [first, isNew] = firstReads.try_emplace(read.getParameterAttr(), read);
    if (isNew)
      continue;
    read.replaceAllUsesWith(first->second.getResult());
    read.erase();
  }
}

/// The values that depend on a trained weight. Composites that have no gradient
/// for such an operand are decomposed on the way.
static DenseSet<Value> findActive(FunctionOp function,
                                  function_ref<bool(ReadOp)> trains) {
  DenseSet<Value> active;
  for (Operation *op = &function.getBody()->front(); op;) {
    if (auto read = dyn_cast<ReadOp>(op); read && trains(read))
      active.insert(read);
    auto math = dyn_cast<nn::MathOpInterface>(op);
    bool depends = false, lacksGradient = false;
    for (OpOperand &operand : op->getOpOperands()) {
      if (!active.contains(operand.get()))
        continue;
      depends = true;
      lacksGradient |= math && !math.hasGradient(operand.getOperandNumber());
    }
    if (auto composite = dyn_cast<nn::CompositeOpInterface>(op);
        composite && lacksGradient) {
      op = decompose(composite);
      continue;
    }
    for (Value result : op->getResults())
      if (depends && nn::isFloat(result))
        active.insert(result);
    op = op->getNextNode();
  }
  return active;
}

Value findLoss(FunctionOp function) {
  for (OutputOp output : function.getOps<OutputOp>())
    if (output.getName() == "loss")
      return output.getValue();
  llvm_unreachable("the verifier demands a loss");
}

FailureOr<SmallVector<WeightGradient>>
appendBackward(FunctionOp function, function_ref<bool(ReadOp)> trains,
               double seed, Value scale, Hooks &hooks, Fp8Scaling &fp8) {
  mergeReads(function);
  DenseSet<Value> active = findActive(function, trains);
  if (failed(hooks.collect()))
    return failure();
  auto forward = llvm::to_vector(llvm::make_pointer_range(function.getOps()));

  Value loss = findLoss(function);
  nn::MathBuilder b(loss.getDefiningOp());
  b.setInsertionPointToEnd(function.getBody());
  followBackward(b, loss.getDefiningOp());
  DenseMap<Value, SmallVector<Value>> terms;
  if (active.contains(loss))
    terms[loss].push_back(scale ? b.mul(scale, seed) : b.like(loss, seed));

  SmallVector<WeightGradient> gradients;
  for (Operation *op : llvm::reverse(forward)) {
    auto hasTerms = [&](Value result) { return terms.contains(result); };
    if (llvm::none_of(op->getResults(), hasTerms))
      continue;
    if (llvm::any_of(llvm::drop_begin(op->getResults()), hasTerms))
      return emitError(op->getLoc())
             << "the loss depends on a further result of " << op->getName()
             << ", which has no gradient; pass it through nn.detach";
    Value grad = sumTerms(b, op, terms.lookup(op->getResult(0)));
    if (auto read = dyn_cast<ReadOp>(op)) {
      gradients.push_back({read, grad});
      continue;
    }
    if (Hooks::phaseOf(op) == "site") {
      terms[op->getOperand(0)].push_back(hooks.passThrough(b, op, grad, scale));
      continue;
    }
    grad = fp8.quantizeGradient(op, grad);
    auto math = dyn_cast<nn::MathOpInterface>(op);
    Block::iterator last = function.getBody()->back().getIterator();
    for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
      if (!active.contains(operand))
        continue;
      if (!math || !math.hasGradient(index))
        return emitError(op->getLoc())
               << "the loss depends on " << op->getName()
               << ", which cannot be differentiated";
      if (Value term = math.buildGradient(b, index, grad))
        terms[operand].push_back(term);
    }
    inheritPrecision(op, {std::next(last), function.getBody()->end()});
  }
  llvm::stable_sort(gradients, [](WeightGradient a, WeightGradient b) {
    return a.gradient.getDefiningOp()->isBeforeInBlock(
        b.gradient.getDefiningOp());
  });
  return gradients;
}

} // namespace epl
