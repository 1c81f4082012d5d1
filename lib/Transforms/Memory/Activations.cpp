#include "Activations.h"

#include <cmath>
#include <deque>

using namespace mlir;

namespace epl {

static int64_t resultBytes(Operation *op) {
  int64_t bytes = 0;
  for (Value result : op->getResults())
    bytes += nn::bytesOf(result);
  return bytes;
}

static bool communicates(Operation *op) {
  return isa<AllReduceOp, AllGatherOp, ReduceScatterOp, AllToAllOp,
             ExchangeRowsOp>(op);
}

Activations::Activations(FunctionOp train)
    : train(train),
      activations(downstreamOf(train, llvm::IsaPred<InputOp, nn::KeyOp>)) {
  // The forward pass ends with the last result that waits for no gradient.
  SmallVector<Operation *> ops = opsOf(train);
  ops.erase(llvm::find_if(ops, llvm::IsaPred<GradientOp>), ops.end());
  while (!ops.empty() && !isa<OutputOp, WriteOp>(ops.back()))
    ops.pop_back();
  forward.insert_range(ops);

  bool hasMicroBatches = train.getParentOp().getAxisSize(microAxis) > 1;
  OpSet repeating = repeatingOps(train), statistics;
  for (Operation *op : ops) {
    if (!activations.contains(op) || op->getNumOperands() == 0 ||
        op->getNumResults() == 0)
      continue;
    // Means, norms and what follows from them cost little to keep.
    constexpr int64_t shrinkage = 16;
    int64_t largest = 0;
    bool followsStatistics = true;
    for (Value operand : op->getOperands()) {
      if (!isActivation(operand))
        continue;
      largest = std::max(largest, nn::countOf(operand));
      followsStatistics &= statistics.contains(operand.getDefiningOp());
    }
    int64_t count = nn::countOf(op->getResult(0));
    if (followsStatistics ? count <= largest
                          : !isView(op) && count * shrinkage <= largest)
      statistics.insert(op);
    bool isWork = isa<nn::MathOpInterface, ShardOp>(op) || communicates(op);
    if (isWork && (isView(op) || !statistics.contains(op)) &&
        (!hasMicroBatches || repeating.contains(op)))
      recomputable.insert(op);
  }
}

SmallVector<Operation *> Activations::candidatesOf(int64_t stage) const {
  SmallVector<Operation *> ops = opsOf(train);
  llvm::erase_if(ops, [&](Operation *op) {
    return !canRecompute(op) || isView(op) || stageOf(op) != stage;
  });
  return ops;
}

SmallVector<Operation *> Activations::readersOf(Operation *op) const {
  SmallVector<Operation *> readers, open{op};
  while (!open.empty())
    for (Operation *user : open.pop_back_val()->getUsers())
      (isView(user) && isForward(user) ? open : readers).push_back(user);
  return readers;
}

namespace {
/// For each operation: the bytes that the backward pass needs of those before
/// it, and those that a cut before it must keep. Both have one more at the end.
struct Profile {
  std::vector<double> savedBefore, crossing;
};

struct Segments {
  double kept = HUGE_VAL;
  SmallVector<size_t> starts;
};
} // namespace

/// The cuts that keep the fewest bytes, if no segment may save more than
/// `budget`. Of equal ones, those that leave the last segment longest.
static Segments cutWithin(const Profile &profile, double budget) {
  size_t end = profile.crossing.size() - 1;
  std::vector<double> kept(end + 1);
  std::vector<size_t> previous(end + 1);
  std::deque<size_t> cheapest{0};
  for (size_t cut = 1; cut <= end; ++cut) {
    while (!cheapest.empty() &&
           profile.savedBefore[cut] - profile.savedBefore[cheapest.front()] >
               budget)
      cheapest.pop_front();
    if (cheapest.empty())
      return {};
    previous[cut] = cheapest.front();
    kept[cut] = kept[previous[cut]] + profile.crossing[cut];
    while (!cheapest.empty() && kept[cheapest.back()] > kept[cut])
      cheapest.pop_back();
    cheapest.push_back(cut);
  }
  Segments segments{kept[end]};
  for (size_t cut = end; cut > 0; cut = previous[cut])
    segments.starts.push_back(previous[cut]);
  std::ranges::reverse(segments.starts);
  return segments;
}

/// Every micro-batch keeps the cuts, and one segment at a time is made again.
static SmallVector<size_t> chooseSegments(const Profile &profile,
                                          int64_t slots) {
  constexpr double narrowing = 0.85;
  SmallVector<size_t> best{0};
  double least = HUGE_VAL;
  for (double budget = profile.savedBefore.back(); budget >= 1;
       budget *= narrowing) {
    Segments segments = cutWithin(profile, budget);
    if (double peak = static_cast<double>(slots) * segments.kept + budget;
        peak < least)
      std::tie(least, best) = std::pair(peak, segments.starts);
  }
  return best;
}

/// Communication is given up last.
static double flopsPerByte(Operation *op) {
  auto math = dyn_cast<nn::MathOpInterface>(op);
  return math ? static_cast<double>(math.getFlops()) /
                    static_cast<double>(resultBytes(op))
              : HUGE_VAL;
}

static bool isCostly(Operation *op) {
  auto math = dyn_cast<nn::MathOpInterface>(op);
  return !math || math.getPrecision() == nn::Precision::Reduced;
}

std::vector<Sacrifice> Activations::listSacrifices(int64_t stage,
                                                   int64_t slots) const {
  SmallVector<Operation *> ops = candidatesOf(stage);
  DenseMap<Operation *, size_t> positions;
  for (auto [position, op] : llvm::enumerate(ops))
    positions[op] = position;
  Profile profile{{0}, std::vector<double>(ops.size() + 1)};
  std::vector<size_t> lastReads;
  for (auto [position, op] : llvm::enumerate(ops)) {
    size_t last = position;
    bool isSaved = false;
    for (Operation *reader : readersOf(op)) {
      last = std::max(last, positions.lookup(reader));
      isSaved |= !isForward(reader);
    }
    auto bytes = static_cast<double>(resultBytes(op));
    profile.savedBefore.push_back(profile.savedBefore.back() +
                                  (isSaved ? bytes : 0));
    profile.crossing[position + 1] += bytes;
    profile.crossing[last + 1] -= bytes;
    lastReads.push_back(last);
  }
  std::partial_sum(profile.crossing.begin(), profile.crossing.end(),
                   profile.crossing.begin());

  // With one micro-batch at a time, the last segment is needed again at once.
  SmallVector<size_t> cuts = chooseSegments(profile, slots);
  if (slots > 1)
    cuts.push_back(ops.size());
  std::vector<Sacrifice> sacrifices;
  SmallVector<Operation *> costly;
  for (auto [begin, end] : llvm::zip(cuts, llvm::drop_begin(cuts))) {
    Sacrifice cheap;
    for (size_t position = begin; position < end; ++position) {
      if (lastReads[position] >= end)
        continue;
      if (isCostly(ops[position]))
        costly.push_back(ops[position]);
      else
        cheap.push_back(ops[position]);
    }
    if (!cheap.empty())
      sacrifices.push_back(std::move(cheap));
  }
  llvm::stable_sort(costly, [](Operation *a, Operation *b) {
    return flopsPerByte(a) < flopsPerByte(b);
  });
  for (Operation *op : costly)
    sacrifices.push_back({op});
  return sacrifices;
}

Sacrifice Activations::betweenMarks(int64_t stage, int64_t slots,
                                    ArrayRef<Value> marked) const {
  OpSet kept;
  for (Value value : marked) {
    while (isView(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    kept.insert(value.getDefiningOp());
  }
  SmallVector<Operation *> ops = candidatesOf(stage);
  while (slots == 1 && !ops.empty() && !kept.contains(ops.back()))
    ops.pop_back();
  llvm::erase_if(ops, [&](Operation *op) { return kept.contains(op); });
  return Sacrifice(ArrayRef(ops));
}

} // namespace epl
