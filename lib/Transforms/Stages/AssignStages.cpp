// Gives every operation and weight its chunk of the pipeline.

#include "../Pins.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

#include <cmath>
#include <numeric>

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_ASSIGNSTAGES
#include "epl/Transforms/Passes.h.inc"

namespace {
/// A place to cut: before the operation with this number.
struct Cut {
  size_t position;
  double workBefore, price;
};
} // namespace

/// In FLOPs, for a byte that crosses a cut and for one that an operation
/// writes.
constexpr double pricePerByteCrossing = 8, pricePerByteWritten = 2;

static void moveTo(Operation *op, unsigned chunk) {
  setPlace(op, chunk, /*backward=*/false, placeOf(op).getSplit());
}

/// The bytes that would cross a cut before each operation.
static std::vector<double> bytesAlive(ArrayRef<Operation *> ops) {
  DenseMap<Operation *, size_t> positions;
  for (auto [position, op] : llvm::enumerate(ops))
    positions[op] = position;
  // How the bytes alive change at each position.
  std::vector<double> changes(ops.size() + 1);
  for (auto [position, op] : llvm::enumerate(ops)) {
    for (Value result : op->getResults()) {
      size_t last = position;
      for (Operation *user : result.getUsers())
        last = std::max(last, positions.lookup(user));
      double bytes = op->getNumOperands() == 0 ? 0 : nn::bytesOf(result);
      changes[position + 1] += bytes;
      changes[last + 1] -= bytes;
    }
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

/// The cheapest cut between each layer and the next, and the two ends. A layer
/// is a matmul or a lookup that is the first to use some weight.
static SmallVector<Cut> findCuts(ArrayRef<Operation *> ops) {
  std::vector<double> alive = bytesAlive(ops);
  SmallVector<Cut> cuts{{0, 0, 0}};
  DenseSet<Value> unusedWeights;
  std::optional<Cut> cheapest;
  double work = 0;
  for (auto [position, op] : llvm::enumerate(ops)) {
    if (cheapest && alive[position] * pricePerByteCrossing < cheapest->price)
      cheapest = {position, work, alive[position] * pricePerByteCrossing};
    auto math = dyn_cast<nn::MathOpInterface>(op);
    bool takesWeight = isa<ReadOp>(op);
    for (Value operand : op->getOperands())
      takesWeight |= unusedWeights.erase(operand);
    if (takesWeight && op->getNumOperands() <= 1)
      unusedWeights.insert_range(op->getResults());
    if (math && math.getFlops() > 0)
      work += static_cast<double>(math.getFlops()) +
              pricePerByteWritten *
                  static_cast<double>(nn::bytesOf(op->getResult(0)));
    if (!isHeavy(op) || !takesWeight)
      continue;
    if (cheapest)
      cuts.push_back(*cheapest);
    cheapest = {0, 0, HUGE_VAL};
  }
  cuts.push_back({ops.size(), work, 0});
  return cuts;
}

/// The cuts that give the least sum of squared costs, which evens chunks out.
/// Each is divided by its stage's speed, if there are any, so work follows
/// speed.
static SmallVector<size_t> chooseCuts(ArrayRef<Cut> cuts, size_t chunks,
                                      ArrayRef<double> speeds) {
  struct Best {
    double cost = HUGE_VAL;
    size_t previous = 0;
  };
  std::vector<std::vector<Best>> best(chunks + 1,
                                      std::vector<Best>(cuts.size()));
  best[0][0].cost = 0;
  for (size_t chunk = 1; chunk <= chunks; ++chunk) {
    double speed = speeds.empty() ? 1 : speeds[(chunk - 1) % speeds.size()];
    for (size_t end = chunk; end < cuts.size(); ++end) {
      for (size_t begin = chunk - 1; begin < end; ++begin) {
        double own = cuts[end].workBefore - cuts[begin].workBefore +
                     cuts[begin].price + cuts[end].price;
        double cost = best[chunk - 1][begin].cost + own * own / speed;
        if (cost < best[chunk][end].cost)
          best[chunk][end] = {cost, begin};
      }
    }
  }
  SmallVector<size_t> starts(chunks);
  for (size_t chunk = chunks, cut = cuts.size() - 1; chunk > 0; --chunk) {
    cut = best[chunk][cut].previous;
    starts[chunk - 1] = cuts[cut].position;
  }
  return starts;
}

/// Where the chunks start if each weight is to be first used in its pinned
/// stage: at the cheapest place between two weights of different stages.
static SmallVector<size_t> pinnedStarts(ArrayRef<Operation *> ops,
                                        ModelOp model) {
  auto pins = pinsOf<IntegerAttr>(model, stagePinName);
  std::vector<double> alive = bytesAlive(ops);
  SmallVector<size_t> starts{0};
  int64_t stage = 0;
  size_t earliest = 0;
  for (auto [position, op] : llvm::enumerate(ops)) {
    for (Value operand : op->getOperands()) {
      auto read = operand.getDefiningOp<ReadOp>();
      IntegerAttr pin = read ? pins.lookup(read.getParameterAttr()) : nullptr;
      if (!pin)
        continue;
      pins.erase(read.getParameterAttr());
      if (std::exchange(stage, pin.getInt()) != pin.getInt())
        starts.push_back(std::min_element(alive.begin() + earliest,
                                          alive.begin() + position + 1) -
                         alive.begin());
      earliest = position + 1;
    }
  }
  return starts;
}

static LogicalResult cutIntoChunks(FunctionOp train, size_t stages,
                                   size_t chunksPerStage,
                                   ArrayRef<double> speeds) {
  auto ops = llvm::to_vector(llvm::make_pointer_range(train.getOps()));
  SmallVector<Cut> cuts = findCuts(ops);
  size_t layers = cuts.size() - 1;
  if (layers < stages * chunksPerStage)
    return emitError(train.getLoc())
           << "pipeline.num_stages=" << stages << " needs "
           << stages * chunksPerStage << " layers with weights, but the model "
           << "has " << layers << "; use at most pipeline.num_stages="
           << std::max<size_t>(layers / chunksPerStage, 1);
  SmallVector<size_t> starts = pinnedStarts(ops, train.getParentOp());
  if (starts.size() != stages * chunksPerStage)
    starts = chooseCuts(cuts, stages * chunksPerStage, speeds);
  for (auto [position, op] : llvm::enumerate(ops))
    moveTo(op, llvm::upper_bound(starts, position) - starts.begin() - 1);
  return success();
}

/// Each weight takes the place of the first operation that uses it.
static void houseWeights(FunctionOp function,
                         DenseMap<Attribute, PlaceAttr> &homes) {
  for (Operation &op : function.getOps()) {
    for (Value operand : op.getOperands())
      if (auto read = operand.getDefiningOp<ReadOp>())
        homes.try_emplace(read.getParameterAttr(), placeOf(&op));
    if (auto write = dyn_cast<WriteOp>(op))
      homes.try_emplace(write.getParameterAttr(), placeOf(&op));
  }
  for (Operation &op : function.getOps())
    if (isa<ReadOp, WriteOp>(op))
      if (PlaceAttr home = homes.lookup(op.getAttr("parameter")))
        op.setDiscardableAttr(nn::placeAttrName, home);
}

/// Moves on to a chunk where its first weight is used.
static void followWeights(FunctionOp function, bool colocated,
                          const DenseMap<Attribute, PlaceAttr> &homes) {
  ArrayRef<bool> splits = function.getParentOp().getSplitsAttr();
  unsigned chunk = 0;
  for (Operation &op : function.getOps()) {
    for (Value operand : op.getOperands())
      if (auto read = operand.getDefiningOp<ReadOp>())
        if (PlaceAttr home = homes.lookup(read.getParameterAttr()))
          chunk = std::max(chunk, home.getChunk());
    setPlace(&op, chunk, /*backward=*/false,
             colocated ? placeOf(&op).getSplit()
                       : splits[chunk % splits.size()]);
  }
}

static LogicalResult assignStages(ModelOp model) {
  if (!model.getTensorParallelSizes())
    return success();
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  FunctionOp train = model.getFunction(Purpose::Train);
  bool isCut = llvm::any_of(train.getOps(), [](Operation &op) {
    return placeOf(&op).getChunk() > 0;
  });
  size_t stages = model.getStageCount();
  if (stages > 1 && !isCut && config.getInteger("pipeline.num_stages") > 1 &&
      failed(cutIntoChunks(train, stages,
                           config.get("pipeline.strategy") == "Interleaved" ? 2
                                                                            : 1,
                           config.getList("pipeline.stage_speeds"))))
    return failure();

  DenseMap<Attribute, PlaceAttr> homes;
  houseWeights(train, homes);
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    if (function == train)
      continue;
    followWeights(function,
                  config.getFlag("cluster.colocate_split_and_replicate"),
                  homes);
    houseWeights(function, homes);
  }
  for (ParameterOp parameter : model.getOps<ParameterOp>())
    if (PlaceAttr home =
            homes.lookup(FlatSymbolRefAttr::get(parameter.getSymNameAttr())))
      parameter.setStage(home.getChunk() % stages);
  return success();
}

namespace {
struct AssignStages : impl::AssignStagesBase<AssignStages> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Source,
                              assignStages)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
