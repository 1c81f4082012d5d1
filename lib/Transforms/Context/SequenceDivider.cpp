// Chooses how each operation is divided, and provides its operands.

#include "SequenceDivider.h"

#include "epl/Transforms/GroupedKeys.h"

using namespace mlir;

namespace epl::context {

constexpr int64_t queryDim = 2;

static OpSet upstreamOfLoss(FunctionOp function) {
  OpSet reached;
  for (Operation &op : llvm::reverse(*function.getBody())) {
    auto output = dyn_cast<OutputOp>(op);
    if ((output && (output.getName() == "loss" || !function.isStep())) ||
        llvm::any_of(op.getUsers(),
                     [&](Operation *user) { return reached.contains(user); }))
      reached.insert(&op);
  }
  return reached;
}

SequenceDivider::SequenceDivider(FunctionOp function, bool followsSplit)
    : function(function),
      devices(function.getParentOp().getAxisSize(contextAxis)),
      followsSplit(followsSplit) {
  // Keys then travel once, not once for each head of the query.
  groupKeys(function);
  weighted = downstreamOf(function, [](Operation *op) {
    return isa<ReadOp>(op) && nn::rankOf(op->getResult(0)) > 1;
  });
  forward = upstreamOfLoss(function);
  for (auto attention : function.getOps<nn::AttentionOp>()) {
    ArrayRef<int64_t> shape = nn::shapeOf(attention.getQuery());
    attendedLengths.insert(shape[queryDim]);
    tokens = std::max(tokens, shape[0] * shape[queryDim]);
  }
  int64_t microBatches = function.getParentOp().getAxisSize(microAxis);
  for (InputOp input : function.getOps<InputOp>())
    if (ArrayRef<int64_t> shape = nn::shapeOf(input); hasSequence(input))
      tokens = std::max(tokens, shape[0] / microBatches * shape[1]);
}

LogicalResult SequenceDivider::rewrite() {
  for (Operation *op : opsOf(function))
    if (failed(visit(op)))
      return failure();
  eraseUnused(function);
  return success();
}

/// Token ids and masks, or a vector for each token. Dimension 1 of floats may
/// be channels instead, which attention's lengths reveal.
bool SequenceDivider::hasSequence(InputOp input) const {
  ArrayRef<int64_t> shape = nn::shapeOf(input);
  if (shape.size() != (nn::isFloat(input) ? 3U : 2U) || shape[1] == 1)
    return false;
  return !nn::isFloat(input) || attendedLengths.empty() ||
         attendedLengths.contains(shape[1]);
}

Split SequenceDivider::sequenceAt(Operation *op, int64_t dim,
                                  int64_t size) const {
  int64_t groups = followsSplit ? axisSizeAt(op, splitAxis) : 1;
  return Split::of(dim, size, devices, size % groups == 0 ? groups : 1);
}

std::optional<Split> SequenceDivider::splitOf(Value value) const {
  auto found = splits.find(value);
  return found == splits.end() ? std::nullopt : std::optional(found->second);
}

/// Whether it is an activation that no device should hold whole, unlike each
/// token's loss or its two scores as an answer's ends.
bool SequenceDivider::isLarge(Value value) const {
  constexpr int64_t maxPerToken = 8;
  return weighted.contains(value.getDefiningOp()) &&
         nn::countOf(value) > maxPerToken * tokens;
}

LogicalResult SequenceDivider::visit(Operation *op) {
  if (passTerms(op))
    return success();
  for (OpOperand &operand : op->getOpOperands())
    if (terms.contains(operand.get()))
      operand.set(wholeOf(operand.get()));
  if (auto attention = dyn_cast<nn::AttentionOp>(op))
    return divideAttention(attention), success();
  if (auto attention = dyn_cast<nn::AttentionGradOp>(op))
    return divideAttention(attention), success();
  if (auto input = dyn_cast<InputOp>(op); input && hasSequence(input))
    splits[input] = sequenceAt(op, 1, nn::shapeOf(input)[1]);

  if (llvm::none_of(op->getOperands(),
                    [&](Value operand) { return splits.contains(operand); })) {
    repeatable.insert(op);
    if (auto sum = dyn_cast<AllReduceOp>(op))
      widenSum(sum);
    return success();
  }
  if (std::optional<Division> division = choose(op)) {
    apply(op, *division);
    return success();
  }
  return divideOtherwise(op) ? success() : keepWhole(op);
}

/// The division that follows an operand's split and moves the fewest bytes. Of
/// queries and keys it takes the queries, which come first.
std::optional<Division> SequenceDivider::choose(Operation *op) const {
  std::optional<Division> best;
  std::pair<int64_t, int64_t> least;
  for (OpOperand &leader : op->getOpOperands()) {
    std::optional<Split> split = splitOf(leader.get());
    std::optional<Division> division =
        split ? Division::taking(leader, *split) : std::nullopt;
    if (!division)
      continue;
    OpResult result = op->getOpResult(0);
    std::optional<Split> to = division->splitOf(result);
    bool pairsPositions = to && isa<nn::ContractOp>(op);
    // A sum that is no smaller than its terms has only moved the positions.
    bool mixes = !to && isLarge(result) &&
                 nn::countOf(result) >= nn::countOf(leader.get());
    int64_t bytes = to ? 0 : 2 * nn::bytesOf(result);
    for (OpOperand &operand : op->getOpOperands()) {
      std::optional<Split> has = splitOf(operand.get()),
                           needs = division->splitOf(operand);
      if (pairsPositions || !has || has == needs ||
          !weighted.contains(operand.get().getDefiningOp()))
        continue;
      bytes += nn::bytesOf(operand.get());
      mixes |= !needs && isLarge(operand.get());
    }
    // A count of the real tokens, and the like, needs no other device.
    if ((mixes && forward.contains(op)) || (!to && !weighted.contains(op)))
      continue;
    if (std::pair cost(bytes, to ? to->dim : 0); !best || cost < least)
      std::tie(best, least) = std::pair(division, cost);
  }
  return best;
}

SmallVector<Value> SequenceDivider::build(Operation *op,
                                          const Division &division) {
  SmallVector<Value> operands;
  for (OpOperand &operand : op->getOpOperands()) {
    std::optional<Split> split = division.splitOf(operand);
    operands.push_back(split ? partOf(operand.get(), *split)
                             : wholeOf(operand.get()));
  }
  SmallVector<Value> results = division.build(operands);
  for (auto [whole, own] : llvm::zip(op->getResults(), results))
    if (std::optional<Split> split = division.splitOf(whole))
      parts[{whole.getAsOpaquePointer(), *split}] = own;
  return results;
}

void SequenceDivider::apply(Operation *op, const Division &division) {
  std::optional<Combiner> combiner = division.combiner();
  if (!combiner && llvm::all_of(op->getOperands(), [&](Value operand) {
        return !splits.contains(operand) ||
               repeatable.contains(operand.getDefiningOp());
      }))
    repeatable.insert(op);
  for (auto [whole, own] : llvm::zip(op->getResults(), build(op, division))) {
    if (combiner)
      terms[whole] = {own, *combiner};
    else
      splits[whole] = *division.splitOf(whole);
  }
}

void SequenceDivider::bind(Value value, Split split, Value part) {
  splits[value] = split;
  parts[{value.getAsOpaquePointer(), split}] = part;
}

/// Work along the sequence, such as a shift or a running sum, gets whole
/// sequences of a few channels. Its results return to the sequence's split.
bool SequenceDivider::divideOtherwise(Operation *op) {
  SmallVector<OpOperand *> large;
  for (OpOperand &operand : op->getOpOperands())
    if (splits.contains(operand.get()) && isLarge(operand.get()))
      large.push_back(&operand);
  if (large.empty())
    return false;
  Value leader = large.front()->get();
  Split from = splits.at(leader);
  for (const Division &division : Division::allParallel(op)) {
    auto isDivided = [&](OpOperand *operand) {
      std::optional<Split> split = division.splitOf(*operand);
      return split && split->dim != splits.at(operand->get()).dim;
    };
    auto hasPositions = [&](OpResult result) {
      return nn::rankOf(result) == nn::rankOf(leader) &&
             nn::shapeOf(result)[from.dim] > 1 &&
             division.splitOf(result)->dim != from.dim;
    };
    if (!llvm::all_of(large, isDivided) ||
        llvm::any_of(op->getResults(), [&](OpResult result) {
          return !hasPositions(result) && isLarge(result) &&
                 nn::countOf(result) >= nn::countOf(leader);
        }))
      continue;
    for (auto [whole, own] : llvm::zip(op->getResults(), build(op, division))) {
      Split split = *division.splitOf(whole);
      bind(whole, split, own);
      if (!hasPositions(whole)) {
        whole.replaceAllUsesWith(wholeOf(whole));
        continue;
      }
      int64_t size = nn::shapeOf(whole)[from.dim];
      Split to = size == nn::shapeOf(leader)[from.dim]
                     ? from
                     : Split::of(from.dim, size, devices);
      bind(whole, to, partOf(whole, to));
    }
    return true;
  }
  return false;
}

LogicalResult SequenceDivider::keepWhole(Operation *op) {
  auto large = llvm::find_if(op->getOperands(), [&](Value operand) {
    return splits.contains(operand) && isLarge(operand);
  });
  if (large != op->operand_end() && forward.contains(op) &&
      function.getPurpose() == Purpose::Train) {
    InFlightDiagnostic error = emitError(op->getLoc());
    error << op->getName() << " mixes the positions of a sequence, which "
          << "context.device_count=" << devices
          << " divides, and has no other dimension to divide instead";
    error.attachNote(op->getLoc())
        << "mix positions by attention, by a sum or a mean, or by work that "
           "treats each of at least "
        << devices << " channels or rows alone; or use split.device_count or "
        << "gradient_checkpoint.type instead of context.device_count";
    return error;
  }
  for (OpOperand &operand : op->getOpOperands())
    operand.set(wholeOf(operand.get()));
  repeatable.insert(op);
  return success();
}

Value SequenceDivider::partOf(Value value, Split split) {
  std::pair key(value.getAsOpaquePointer(), split);
  if (auto known = parts.find(key); known != parts.end())
    return known->second;
  Value part = makePart(value, split);
  return parts[key] = part;
}

Value SequenceDivider::makePart(Value value, Split split) {
  auto result = cast<OpResult>(value);
  Operation *op = result.getOwner();
  auto exchange = [&](Value part, Split from) {
    return PartBuilder(part).exchange(
        {part, from, nn::shapeOf(value)[from.dim]}, split);
  };
  if (repeatable.contains(op)) {
    if (std::optional<Division> division = Division::giving(result, split))
      return build(op, *division)[result.getResultNumber()];
    // Such as the gradient of a sequence of which the model takes one position.
    if (isLarge(value) && isa<nn::PadOp, nn::ConcatOp>(op))
      for (const Division &division : Division::allParallel(op))
        if (Split other = *division.splitOf(result); other.dim != split.dim)
          return exchange(build(op, division).front(), other);
  } else if (std::optional<Split> own = splitOf(value);
             own && own->dim != split.dim) {
    return exchange(partOf(value, *own), *own);
  }
  Value whole = wholeOf(value);
  return PartBuilder(whole).shard(whole, split);
}

Value SequenceDivider::wholeOf(Value value) {
  if (Value known = wholes.lookup(value))
    return known;
  Value whole;
  if (auto term = terms.find(value); term != terms.end()) {
    whole = resolve(term->second);
  } else if (std::optional<Split> split = splitOf(value);
             split && !repeatable.contains(value.getDefiningOp())) {
    Value part = partOf(value, *split);
    whole = PartBuilder(part).gather(
        {part, *split, nn::shapeOf(value)[split->dim]});
  } else {
    return value;
  }
  if (weighted.contains(value.getDefiningOp()))
    weighted.insert(whole.getDefiningOp());
  return wholes[value] = whole;
}

} // namespace epl::context
