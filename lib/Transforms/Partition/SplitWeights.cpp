// Chooses which dimensions of the weights a stage's devices divide.
//
// Dividing one factor of one matmul implies a sharding of its neighbours, and
// of theirs: a layer's hidden units, its heads, the classes. Each such region
// of the whole step is found by flooding, and priced by the collectives on its
// rim. The regions that cover the most work for the fewest bytes are taken
// first.

#include "../Marks.h"
#include "../Pins.h"
#include "AxisPlan.h"

#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Utils.h"
#include "mlir/IR/Matchers.h"

#include <cmath>
#include <numeric>
#include <queue>

using namespace mlir;

namespace epl {
namespace {

// Prices in FLOPs. They are low for sending and high for holding, because a
// user who asks for a split wants one wherever it is not absurd.
constexpr double pricePerByteSent = 4, pricePerByteHeld = 64;
/// A gather moves half the bytes of an all-reduce, but leaves them whole.
constexpr double gatherFactor = 3, allReduceFactor = 2;
/// A region with more operations than a layer has is long. A new one may share
/// only a few with the long ones that were priced before it.
constexpr size_t longRegion = 512, maxRepeats = 48;

struct Seed {
  Operation *op;
  Sharding sharding;
  /// Leaves matmuls of two activations to the sharding of the batch. Between
  /// experts and their dispatch, that gives an all-to-all instead of a gather.
  bool sparesBatch = false;
  /// Goes no further than the first operations that also take activations.
  bool staysAtWeights = false;
  /// Takes only what stores and updates the weight, and none of its matmuls.
  bool dividesStorage = false;
};

struct Price {
  double ratio() const { return sent / saved; }
  bool pays() const { return saved > 0 && saved > sent; }

  double saved = 0, sent = 0;
};

/// Each operation of a region, with the sharding it had before.
using Region = llvm::MapVector<Operation *, std::optional<Sharding>>;

Attribute parameterOf(Operation *op) {
  return isa<ReadOp, WriteOp, GradientOp>(op) ? op->getAttr("parameter")
                                              : Attribute();
}

/// Whether an operation makes a dimension out of nothing.
bool repeatsAlong(Operation *op, int64_t dim) {
  if (auto broadcast = dyn_cast<nn::BroadcastOp>(op))
    return !llvm::is_contained(broadcast.getDims(), dim);
  return isa<nn::ConstantOp, nn::IotaOp>(op);
}

/// An outer product, as of Adafactor's two vectors, does not count.
bool multipliesMatrices(Operation *op) {
  auto product = dyn_cast<nn::ContractOp>(op);
  return product && product.getFlops() > 2 * nn::countOf(product);
}

Placement pinned(DenseI64ArrayAttr pin) {
  return pin.size() == 2 ? Placement::split(pin[0], pin[1]) : Placement();
}

class WeightSplitter {
public:
  explicit WeightSplitter(AxisPlan &plan)
      : plan(plan), update(updateOps(plan.function)),
        undivided(downstreamOf(plan.function, [&](Operation *op) {
          return update.contains(op) && multipliesMatrices(op);
        })) {
    for (Operation &op : plan.function.getOps()) {
      if (isa<WriteOp>(op))
        undivided.erase(&op);
      if (Attribute parameter = parameterOf(&op))
        accesses[parameter].push_back(&op);
      auto isWeight = [&](Value value) { return weights.contains(value); };
      auto isFixed = [&](Value value) {
        return isWeight(value) || matchPattern(value, m_Constant());
      };
      if (isa<ReadOp>(op) || (llvm::any_of(op.getOperands(), isWeight) &&
                              llvm::all_of(op.getOperands(), isFixed)))
        weights.insert_range(op.getResults());
    }
  }

  void choose() {
    std::vector<Seed> seeds = findSeeds();
    for (size_t before = SIZE_MAX; !seeds.empty() && before != taken.size();) {
      before = taken.size();
      seeds = takeBest(seeds);
    }
    for (Operation &op : plan.function.getOps())
      if (op.hasAttr(fusedDimAttrName))
        storeAcrossParts(&op);
  }

  /// Spreads from weights whose placement is given.
  void follow(const DenseMap<Attribute, Placement> &placements) {
    for (ReadOp read : plan.function.getOps<ReadOp>())
      taken.insert(read);
    // Each weight settles its own users before another's region can reach them.
    llvm::SetVector<Operation *> settled;
    for (ReadOp read : plan.function.getOps<ReadOp>()) {
      plan.setPlacement(read, placements.lookup(read.getParameterAttr()));
      if (std::optional<Sharding> sharding = plan.shardingOf(read)) {
        Region region =
            flood({read, *sharding, false, /*staysAtWeights=*/true});
        settled.insert_range(llvm::make_first_range(region));
        taken.insert_range(llvm::make_first_range(region));
      }
    }
    for (Operation *op : settled)
      if (std::optional<Sharding> sharding = plan.shardingOf(op))
        taken.insert_range(llvm::make_first_range(flood({op, *sharding})));
  }

  /// Regions that are taken in another order can miss a pin, which then
  /// overrules them.
  void enforcePins(DenseMap<Attribute, Placement> &placements) {
    bool isMissed = false;
    for (auto &[parameter, placement] : placements)
      if (DenseI64ArrayAttr pin = pins.lookup(parameter))
        isMissed |= std::exchange(placement, pinned(pin)) != pinned(pin);
    if (isMissed)
      follow(placements);
  }

  void remarkOnWholeWeights() const {
    DenseSet<Location> told;
    for (Operation &op : plan.function.getOps()) {
      if (!isModelWork(&op) || !placeOf(&op).getSplit() || taken.contains(&op))
        continue;
      for (Value operand : op.getOperands())
        if (weights.contains(operand) && told.insert(op.getLoc()).second)
          emitRemark(op.getLoc())
              << "this " << operand.getType() << " weight stays replicated: "
              << "no split among " << plan.devicesAt(&op)
              << " devices saves more than it sends";
    }
  }

private:
  /// Returns the seeds that it has put off. Along a residual stream, every
  /// layer's seeds flood the whole step, in much the same way. So that time
  /// stays linear, the first stands for the rest, which wait for what it
  /// leaves.
  std::vector<Seed> takeBest(ArrayRef<Seed> seeds) {
    std::vector<Seed> later;
    using Entry = std::pair<double, size_t>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
    for (size_t index = 0; index < seeds.size(); ++index)
      queue.emplace(-HUGE_VAL, index);
    DenseSet<std::tuple<Operation *, unsigned, int64_t, int>> covered, inLong;

    // A region shrinks as others are taken, so its price is checked again.
    while (!queue.empty()) {
      auto [expected, index] = queue.top();
      queue.pop();
      const Seed &seed = seeds[index];
      auto keyOf = [&](Operation *op, Sharding own) {
        return std::tuple(op, own.factor, own.groups, int{seed.sparesBatch});
      };
      bool isNew = std::isinf(expected);
      if (taken.contains(seed.op) ||
          (isNew && covered.contains(keyOf(seed.op, seed.sharding))))
        continue;
      size_t repeats = 0;
      Region region = flood(seed, [&](Operation *op) {
        std::optional<Sharding> own = plan.shardingOf(op);
        repeats += isNew && own && inLong.contains(keyOf(op, *own)) ? 1 : 0;
        return repeats > maxRepeats;
      });
      if (repeats > maxRepeats) {
        undo(region);
        later.push_back(seed);
        continue;
      }
      for (Operation *member : llvm::make_first_range(region)) {
        if (std::optional<Sharding> own = plan.shardingOf(member)) {
          covered.insert(keyOf(member, *own));
          if (region.size() > longRegion)
            inLong.insert(keyOf(member, *own));
        }
      }
      Price price = priceAndUndo(region);
      if (!price.pays())
        continue;
      if (price.ratio() > expected)
        queue.emplace(price.ratio(), index);
      else
        taken.insert_range(llvm::make_first_range(flood(seed)));
    }
    return later;
  }

  /// No split of a fused weight along its unequal parts suits them all. So it
  /// is stored split across them, and an all-to-all gives each part its own.
  void storeAcrossParts(Operation *part) {
    OpResult result = part->getOpResult(0);
    if (taken.contains(part) || llvm::none_of(result.getUses(), [&](auto &use) {
          return plan.neededBy(use).isSplit();
        }))
      return;
    for (int64_t dim = 0; dim < nn::rankOf(result); ++dim) {
      std::optional<Sharding> sharding =
          plan.shardingFor(result, Placement::split(dim));
      if (sharding && !followsParts(part, *sharding))
        return taken.insert_range(llvm::make_first_range(flood(
            {.op = part, .sharding = *sharding, .dividesStorage = true})));
    }
  }

  bool followsParts(Operation *op, Sharding sharding) const {
    auto fused = op->getAttrOfType<IntegerAttr>(fusedDimAttrName);
    return fused &&
           plan.neededBy(op->getOpOperand(0), sharding).dim == fused.getInt();
  }

  bool storesWeight(Operation *op) const {
    return parameterOf(op) || update.contains(op) ||
           weights.contains(op->getResult(0));
  }

  bool isModelWork(Operation *op) const {
    return isHeavy(op) && !update.contains(op);
  }

  bool usesWeight(Operation *op) const {
    return llvm::any_of(op->getOperands(),
                        [&](Value value) { return weights.contains(value); });
  }

  /// Dividing rows or tokens saves work too, but is not what was asked for.
  bool leavesWeightWhole(Operation *op, Sharding sharding) const {
    return isModelWork(op) && usesWeight(op) && !splitsWeight(op, sharding);
  }

  bool splitsWeight(Operation *op, Sharding sharding) const {
    return llvm::any_of(op->getOpOperands(), [&](OpOperand &use) {
      return weights.contains(use.get()) &&
             plan.neededBy(use, sharding).isSplit();
    });
  }

  std::vector<Seed> findSeeds() const {
    std::vector<Seed> seeds;
    for (Operation &op : plan.function.getOps()) {
      if (!isModelWork(&op) || !placeOf(&op).getSplit())
        continue;
      for (auto [index, factor] : llvm::enumerate(factorsOf(&op).factors)) {
        Sharding sharding{static_cast<unsigned>(index), 1, factor.kind};
        std::optional<Sharding> rows = plan.shardingOf(&op);
        if (!plan.canShard(&op, sharding) || (rows && rows->factor == index) ||
            leavesWeightWhole(&op, sharding))
          continue;
        seeds.push_back({&op, sharding});
        if (rows && usesWeight(&op))
          seeds.push_back({&op, sharding, /*sparesBatch=*/true});
      }
    }
    return seeds;
  }

  /// Divides the seed and all that follows from it, or until it `stopsAt` one.
  Region flood(Seed seed, function_ref<bool(Operation *)> stopsAt = nullptr) {
    Region region;
    auto enter = [&](Operation *op, std::optional<Sharding> sharding) {
      if (!sharding || taken.contains(op) || region.contains(op) ||
          !placeOf(op).getSplit() || isa<InputOp, OutputOp>(op) ||
          undivided.contains(op) || leavesWeightWhole(op, *sharding) ||
          followsParts(op, *sharding) ||
          (seed.dividesStorage && !storesWeight(op)))
        return;
      std::optional<Sharding> before = plan.shardingOf(op);
      if (seed.sparesBatch && isModelWork(op) && !usesWeight(op) && before &&
          !givesWeightGradient(op))
        return;
      region.insert({op, before});
      plan.setSharding(op, sharding);
    };
    auto reach = [&](Value value, Placement split) {
      if (!split.isSplit())
        return;
      auto result = cast<OpResult>(value);
      Operation *source = result.getOwner();
      if (repeatsAlong(source, split.dim)) {
        // Such a value ties its users to nothing, and costs nothing to divide,
        // unless the batch's sharding has got there first.
        if (plan.shardingOf(source))
          enter(source, plan.shardingFor(result, split));
        return;
      }
      enter(source, plan.shardingFor(result, split));
      if (plan.placementOf(value) == split)
        for (OpOperand &use : value.getUses())
          enter(use.getOwner(), plan.shardingFor(use, split));
    };

    region.insert({seed.op, plan.shardingOf(seed.op)});
    plan.setSharding(seed.op, seed.sharding);
    for (size_t next = 0; next < region.size(); ++next) {
      Operation *op = (region.begin() + next)->first;
      if (stopsAt && stopsAt(op))
        break;
      if (seed.staysAtWeights &&
          (op->getNumResults() == 0 || !weights.contains(op->getResult(0))))
        continue;
      for (OpOperand &operand : op->getOpOperands())
        reach(operand.get(), plan.neededBy(operand));
      for (Value result : op->getResults())
        reach(result, plan.placementOf(result));
      if (Attribute parameter = parameterOf(op))
        for (Operation *access : accesses.lookup(parameter))
          enter(access, plan.shardingOf(op));
    }
    return region;
  }

  /// Under a sharding of the batch, only such a matmul sums over it.
  bool givesWeightGradient(Operation *op) const {
    return plan.placementOf(op->getResult(0)).isPartial();
  }

  double bytesSent(Value value) const {
    Placement has = plan.placementOf(value);
    double most = 0;
    for (OpOperand &use : value.getUses()) {
      Placement needs = plan.neededBy(use);
      if (has.isReplicated() || has == needs ||
          undivided.contains(use.getOwner()))
        continue;
      double whole = has.isPartial() ? allReduceFactor : gatherFactor;
      most = std::max(most, needs.isSplit() ? 1 : whole);
    }
    return most * static_cast<double>(nn::bytesOf(value));
  }

  /// Terms that are only added up are sent once, as their sum.
  double bytesSent(ArrayRef<Value> values) const {
    llvm::MapVector<Value, double> bySum;
    for (Value value : values) {
      Value sum = value;
      while (plan.placementOf(value).isPartial() && sum.hasOneUse() &&
             isa<nn::AddOp>(*sum.user_begin()))
        sum = sum.user_begin()->getResult(0);
      bySum[sum] = std::max(bySum.lookup(sum), bytesSent(value));
    }
    auto each = llvm::make_second_range(bySum);
    return std::accumulate(each.begin(), each.end(), 0.0);
  }

  void undo(const Region &region) {
    for (const auto &[op, before] : region)
      plan.setSharding(op, before);
  }

  Price priceAndUndo(const Region &region) {
    llvm::SetVector<Value> values;
    Price price;
    bool hasWeight = false, isPinned = false, breaksPin = false;
    for (Operation *op : llvm::make_first_range(region)) {
      values.insert_range(op->getOperands());
      values.insert_range(op->getResults());
      if (isa<ReadOp>(op)) {
        hasWeight = true;
        if (DenseI64ArrayAttr pin = pins.lookup(parameterOf(op))) {
          isPinned = true;
          breaksPin |= plan.placementOf(op->getResult(0)) != pinned(pin);
        }
        price.saved += pricePerByteHeld *
                       static_cast<double>(nn::bytesOf(op->getResult(0)));
      }
      if (isModelWork(op) && usesWeight(op))
        price.saved +=
            static_cast<double>(cast<nn::MathOpInterface>(op).getFlops());
    }
    price.sent += pricePerByteSent * bytesSent(values.getArrayRef());
    undo(region);
    price.sent -= pricePerByteSent * bytesSent(values.getArrayRef());
    // A pin settles whether a region pays. Prices still give the order.
    if (isPinned)
      price.saved = std::max(price.saved, price.sent + 1);
    return hasWeight && !breaksPin ? price : Price();
  }

  AxisPlan &plan;
  OpSet update;
  /// An optimizer's matmuls, such as Muon's, and what follows from them. They
  /// take a whole matrix, gathered once, and have no say in the model's layout.
  OpSet undivided;
  DenseMap<Attribute, DenseI64ArrayAttr> pins =
      pinsOf<DenseI64ArrayAttr>(plan.function.getParentOp(), splitPinName);
  /// The values that depend on parameters alone.
  DenseSet<Value> weights;
  DenseMap<Attribute, SmallVector<Operation *, 3>> accesses;
  DenseSet<Operation *> taken;
};

} // namespace

/// Adopts, for the operations that `takes`, a spread of the inputs along `dim`.
static void adoptPropagation(AxisPlan &plan, int64_t dim,
                             function_ref<bool(InputOp)> splits,
                             function_ref<bool(Operation *)> takes) {
  std::map<int64_t, AxisPlan> byWidth;
  for (Operation &op : plan.function.getOps()) {
    // Every device of a replica gets all its rows, and takes its own from them.
    if (isa<InputOp, TransferOp>(op) || !takes(&op))
      continue;
    int64_t width = plan.devicesAt(&op);
    auto [spread, isNew] =
        byWidth.try_emplace(width, plan.function, plan.axis, width);
    if (isNew)
      spread->second.propagate(dim, splits);
    plan.setSharding(&op, spread->second.shardingOf(&op));
  }
}

/// Token ids and masks, or a vector for each token.
static bool hasSequence(InputOp input) {
  return nn::rankOf(input) == (nn::isFloat(input) ? 3 : 2);
}

void planStageAxis(AxisPlan &plan, bool colocated, bool dividesSequence,
                   DenseMap<Attribute, Placement> &weights) {
  adoptPropagation(plan, 0, nullptr, [&](Operation *op) {
    return colocated || !placeOf(op).getSplit();
  });
  if (dividesSequence)
    adoptPropagation(plan, 1, hasSequence,
                     [](Operation *op) { return placeOf(op).getSplit(); });

  WeightSplitter splitter(plan);
  if (plan.function.getPurpose() == Purpose::Train) {
    splitter.choose();
    splitter.remarkOnWholeWeights();
    for (ReadOp read : plan.function.getOps<ReadOp>())
      weights[read.getParameterAttr()] = plan.placementOf(read);
    splitter.enforcePins(weights);
  } else {
    splitter.follow(weights);
  }
  for (Operation &op : plan.function.getOps())
    if (Attribute parameter = parameterOf(&op))
      plan.setPlacement(&op, weights.lookup(parameter));
  plan.settle();
}

} // namespace epl
