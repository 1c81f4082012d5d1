#include "AxisPlan.h"
#include "epl/Dialect/EPL/Context.h"

using namespace mlir;

namespace epl {

using nn::FactorKind;
using nn::IndexFactors;

/// Where a sharding splits a tensor; nowhere if it lacks the factor.
static Placement splitOf(const IndexFactors &rule,
                         const IndexFactors::Tensor &tensor,
                         Sharding sharding) {
  for (auto [dim, factors] : llvm::enumerate(tensor)) {
    int64_t groups = sharding.groups;
    for (unsigned factor : factors) {
      if (factor == sharding.factor)
        return Placement::split(dim, groups);
      groups *= rule.factors[factor].size;
    }
  }
  return {};
}

static Placement resultOf(const IndexFactors &rule, unsigned result,
                          Sharding sharding) {
  switch (sharding.kind) {
  case FactorKind::Parallel:
    return splitOf(rule, rule.results[result], sharding);
  case FactorKind::Max:
    return Placement::partial(Combiner::Max);
  case FactorKind::Min:
    return Placement::partial(Combiner::Min);
  default:
    return Placement::partial(Combiner::Sum);
  }
}

AxisPlan::AxisPlan(FunctionOp function, StringRef axis,
                   std::optional<int64_t> devices)
    : function(function), axis(axis), devices(devices) {}

int64_t AxisPlan::devicesAt(Operation *op) const {
  if (devices)
    return *devices;
  int64_t own = axisSizeAt(op, axis);
  // Between stages of different widths, a value stays whole until
  // epl-shard-transfers.
  if (isa<TransferOp>(op) &&
      own != axisSizeAt(op->getOperand(0).getDefiningOp(), axis))
    return 1;
  return own;
}

const IndexFactors &AxisPlan::ruleOf(Operation *op) const {
  auto known = rules.find(op);
  return (known != rules.end() ? known : rules.emplace(op, factorsOf(op)).first)
      ->second;
}

std::optional<Sharding> AxisPlan::shardingOf(Operation *op) const {
  auto found = shardings.find(op);
  return found == shardings.end() ? std::nullopt : std::optional(found->second);
}

Placement AxisPlan::neededBy(OpOperand &operand, Sharding sharding) const {
  const IndexFactors &rule = ruleOf(operand.getOwner());
  return splitOf(rule, rule.operands[operand.getOperandNumber()], sharding);
}

/// Uneven parts are padded at their end, so the factor must be a dimension by
/// itself. Padding must not be taken for an index, either.
static bool canPad(Operation *op, const IndexFactors &rule, unsigned factor) {
  for (const auto &tensor :
       llvm::concat<const IndexFactors::Tensor>(rule.operands, rule.results))
    for (const auto &dim : tensor)
      if (dim.size() > 1 && llvm::is_contained(dim, factor))
        return false;
  if (!isa<nn::GatherOp, nn::ScatterAddOp, nn::InRangeOp>(op) && !isGrouped(op))
    return true;
  return splitOf(rule, rule.operands.back(), {factor, 1}).isReplicated();
}

bool AxisPlan::canShard(Operation *op, Sharding sharding) const {
  int64_t parts = devicesAt(op);
  auto [size, kind] = ruleOf(op).factors[sharding.factor];
  if (parts == 1 || kind == FactorKind::Whole || excluded.contains(op) ||
      (kind == FactorKind::Mean && !dividesMeans))
    return false;
  // Rows, which the other axes and a fixed count divide, are never padded.
  return size % (sharding.groups * parts) == 0 ||
         (axis == splitAxis && !devices && sharding.groups == 1 &&
          size > parts && canPad(op, ruleOf(op), sharding.factor));
}

std::optional<Sharding>
AxisPlan::shardingFor(Operation *op, const IndexFactors::Tensor &tensor,
                      Placement split) const {
  if (!split.isSplit())
    return std::nullopt;
  int64_t groups = split.groups;
  for (unsigned factor : tensor[split.dim]) {
    auto [size, kind] = ruleOf(op).factors[factor];
    if (groups % size == 0) {
      groups /= size;
      continue;
    }
    Sharding sharding{factor, groups, kind};
    return canShard(op, sharding) ? std::optional(sharding) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<Sharding> AxisPlan::shardingFor(OpOperand &operand,
                                              Placement split) const {
  Operation *op = operand.getOwner();
  return shardingFor(op, ruleOf(op).operands[operand.getOperandNumber()],
                     split);
}

std::optional<Sharding> AxisPlan::shardingFor(OpResult result,
                                              Placement split) const {
  Operation *op = result.getOwner();
  return shardingFor(op, ruleOf(op).results[result.getResultNumber()], split);
}

void AxisPlan::setSharding(Operation *op, std::optional<Sharding> sharding) {
  const IndexFactors &rule = ruleOf(op);
  if (sharding)
    shardings[op] = *sharding;
  else
    shardings.erase(op);
  for (auto [operand, tensor] : llvm::zip(op->getOpOperands(), rule.operands))
    needs[&operand] = sharding ? splitOf(rule, tensor, *sharding) : Placement();
  for (OpResult result : op->getResults())
    placements[result] =
        sharding ? resultOf(rule, result.getResultNumber(), *sharding)
                 : Placement();
}

void AxisPlan::setPlacement(Operation *op, Placement placement) {
  setSharding(op, op->getNumResults()
                      ? shardingFor(op->getOpResult(0), placement)
                      : shardingFor(op->getOpOperand(0), placement));
}

int64_t AxisPlan::bytesMoved(Operation *op, Sharding sharding) const {
  const IndexFactors &rule = ruleOf(op);
  int64_t bytes = 0;
  for (auto [operand, tensor] : llvm::zip(op->getOperands(), rule.operands)) {
    Placement has = placementOf(operand);
    if (has.isSplit() && has != splitOf(rule, tensor, sharding))
      bytes += nn::bytesOf(operand);
  }
  if (sharding.kind != FactorKind::Parallel)
    bytes += 2 * nn::bytesOf(op->getResult(0));
  return bytes;
}

/// Whether what lies outside the function fixes the operation's layout.
static bool isPort(Operation *op) {
  return isa<InputOp, OutputOp, ReadOp, WriteOp, GradientOp>(op);
}

void AxisPlan::propagate(int64_t dim, function_ref<bool(InputOp)> takes,
                         int64_t groups) {
  for (Operation &op : function.getOps()) {
    auto input = dyn_cast<InputOp>(op);
    if (input && (!takes || takes(input)))
      setPlacement(input, Placement::split(dim, groups));
    else if (isa<OutputOp>(op) && isBatchAxis(axis) &&
             nn::rankOf(op.getOperand(0)) > 0)
      setPlacement(&op, Placement::split(0));
    else if (!isPort(&op))
      followOperands(&op);
  }
}

void AxisPlan::settle() {
  for (Operation &op : function.getOps()) {
    if (isa<TransferOp>(op) && !shardings.contains(&op))
      followOperands(&op);
    if (!shardings.contains(&op))
      passPartialSums(&op);
  }
  for (Operation &op : llvm::reverse(*function.getBody()))
    if (!isPort(&op) && !shardings.contains(&op))
      followUsers(&op);
}

void AxisPlan::followOperands(Operation *op) {
  std::optional<Sharding> best;
  for (OpOperand &operand : op->getOpOperands()) {
    std::optional<Sharding> own =
        shardingFor(operand, placementOf(operand.get()));
    if (own && (!best || bytesMoved(op, *own) < bytesMoved(op, *best)))
      best = own;
  }
  if (best)
    setSharding(op, best);
}

// Only where that makes the all-reduce no larger and does not repeat it.
/// The fewest bytes that are left to sum if a partial value passes through up
/// to `depth` linear operations first. A token's rows from its experts shrink
/// in both of their uses: as they are combined, and in the router's gradient.
static int64_t bytesToSum(const AxisPlan &plan, Value partial, int depth) {
  int64_t own = nn::bytesOf(partial), later = 0;
  for (OpOperand &use : partial.getUses()) {
    auto math = dyn_cast<nn::MathOpInterface>(use.getOwner());
    if (depth == 0 || !math || plan.shardingOf(math) ||
        !math.isLinearIn(use.getOperandNumber()) ||
        nn::bytesOf(math->getResult(0)) > own)
      return own;
    later += bytesToSum(plan, math->getResult(0), depth - 1);
  }
  return std::min(own, later);
}

void AxisPlan::passPartialSums(Operation *op) {
  Placement partial = Placement::partial(Combiner::Sum);
  SmallVector<unsigned> operands;
  int64_t bytes = 0;
  for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
    if (placementOf(operand) != partial)
      continue;
    bool paysLater = operand.hasOneUse() ||
                     (axis == splitAxis &&
                      bytesToSum(*this, operand, 2) < nn::bytesOf(operand));
    if (!paysLater || excluded.contains(op))
      return;
    // The expert axis will change this sum, and so needs it to itself.
    if (isBatchAxis(axis) && operand.getDefiningOp<nn::GroupedOuterOp>() &&
        axisSizeAt(op, expertAxis) > 1)
      return;
    operands.push_back(index);
    bytes += nn::bytesOf(operand);
  }
  // Replicas send to their own next stage, so they may sum after it. A sum over
  // micro-batches is better sent once.
  auto math = dyn_cast<nn::MathOpInterface>(op);
  bool linear = math ? math.isLinearIn(operands)
                     : isa<TransferOp>(op) && isBatchAxis(axis);
  if (!linear || bytes < nn::bytesOf(op->getResult(0)))
    return;
  for (unsigned index : operands)
    needs[&op->getOpOperand(index)] = partial;
  placements[op->getResult(0)] = partial;
}

// Work on replicated values, such as a broadcast of the loss's gradient,
// shrinks to the part that its users take. That never adds communication.
void AxisPlan::followUsers(Operation *op) {
  if (op->getNumResults() != 1 || op->use_empty())
    return;
  OpResult result = op->getOpResult(0);
  Placement wanted = neededBy(*result.use_begin());
  if (!wanted.isSplit() || !placementOf(result).isReplicated() ||
      llvm::any_of(result.getUses(),
                   [&](OpOperand &use) { return neededBy(use) != wanted; }))
    return;
  if (std::optional<Sharding> sharding = shardingFor(result, wanted))
    setSharding(op, sharding);
}

} // namespace epl
