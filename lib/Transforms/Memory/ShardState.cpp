// ZeRO. Whatever a device holds of a weight is flattened, and each replica
// takes an equal shard of it. That needs no dimension to divide, and no
// knowledge of the other axes.

#include "../Partition/Parts.h"
#include "FlatShardBuckets.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SHARDSTATE
#include "epl/Transforms/Passes.h.inc"

namespace {

enum class Level : uint8_t { Optimizer, Gradients, Weights };

class Sharder {
public:
  Sharder(FunctionOp function, SymbolTable &symbols, Level level)
      : function(function), symbols(symbols), level(level),
        replicas(function.getParentOp().getAxisSize(dataAxis)),
        updating(downstreamOf(function, llvm::IsaPred<GradientOp>)),
        totals(downstreamOf(function, llvm::IsaPred<AccumulateOp>)) {
    for (GradientOp gradient : function.getOps<GradientOp>())
      trained.insert(gradient.getParameterAttr());
  }

  void rewrite(const Config &config) {
    SmallVector<Operation *> ops = opsOf(function);
    for (Operation *op : ops) {
      int64_t &round = rounds[op];
      for (Value operand : op->getOperands())
        round = std::max(round, rounds.lookup(operand.getDefiningOp()));
      if (auto write = dyn_cast<WriteOp>(op))
        shardWrite(write);
      else if (auto sum = dyn_cast<nn::ReduceOp>(op);
               sum && updating.contains(op) && nn::rankOf(sum) == 0 &&
               sum.getKind() == nn::Reduction::Sum)
        shardSum(sum);
    }
    gatherWholeGradients();
    eraseUnused(function);
    gatherWeights();

    for (auto &bucket : llvm::make_second_range(normTerms)) {
      llvm::sort(bucket, [](AllReduceOp a, AllReduceOp b) {
        return a->isBeforeInBlock(b);
      });
      mergeAllReduces(bucket);
    }
    int64_t buckets = config.getInteger("communication.max_splits");
    bucketFlatShards(scatters, buckets);
    bucketFlatShards(
        updatedWeights,
        std::max(buckets, config.getInteger("optimizer.num_apply_group")));
  }

private:
  ParameterOp parameterOf(Operation *access) const {
    return symbols.lookup<ParameterOp>(
        access->getAttrOfType<FlatSymbolRefAttr>("parameter").getAttr());
  }

  RankedTensorType flatShardType(Value whole) const {
    return nn::typeOf(whole).clone(
        llvm::divideCeilSigned(nn::countOf(whole), replicas));
  }

  /// All replicas' shards, one after another.
  Value flatten(nn::MathBuilder &b, Value whole) const {
    int64_t count = flatShardType(whole).getNumElements() * replicas;
    return b.createOrFold<nn::PadOp>(nn::typeOf(whole).clone(count),
                                     b.reshape(whole, nn::countOf(whole)),
                                     nn::Shape{0}, nn::Shape{1});
  }

  std::pair<Value, Operation *> gather(nn::MathBuilder &b, Value shard,
                                       RankedTensorType whole) const {
    auto shards = b.create<AllGatherOp>(
        whole.clone(nn::countOf(shard) * replicas), dataAxis, shard, 0, 1);
    Value flat =
        b.createOrFold<nn::SliceOp>(whole.clone(whole.getNumElements()), shards,
                                    nn::Shape{0}, nn::Shape{1});
    return {b.reshape(flat, whole.getShape()), shards};
  }

  /// The same operation on other forms of its operands.
  Value redo(Value whole, function_ref<Value(Value)> formOf) {
    Operation *op = whole.getDefiningOp();
    SmallVector<Value> operands =
        llvm::map_to_vector(op->getOperands(), formOf);
    Operation *copy = nn::BuilderAfter(whole).clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(flatShardType(whole));
    return copy->getResult(0);
  }

  /// The replica's shard of the sum of all replicas' `term`. The sum moves up
  /// through other sums, so that those work on shards.
  Value scatter(Value term) {
    Operation *op = term.getDefiningOp();
    auto within = dyn_cast<AllReduceOp>(op);
    bool commutes = within ? within.getCombiner() == Combiner::Sum &&
                                 op->getNumResults() == 1
                           : level > Level::Optimizer && totals.contains(op) &&
                                 isa<AccumulateOp, nn::AddOp, TransferOp>(op);
    if (commutes && term.hasOneUse())
      return redo(term, [&](Value operand) { return scatter(operand); });
    nn::BuilderAfter b(term);
    auto shard = b.create<ReduceScatterOp>(flatShardType(term), dataAxis,
                                           flatten(b, term), 0, 1);
    scatters.push_back(shard);
    return shard;
  }

  /// The replica's shard of a value that is the same in all of them.
  Value flatShardOf(Value whole) {
    if (Value known = shards.lookup(whole))
      return known;
    Value shard = makeFlatShard(whole);
    return shards[whole] = shard;
  }

  Value makeFlatShard(Value whole) {
    Operation *op = whole.getDefiningOp();
    auto toFlatShard = [&](Value operand) { return flatShardOf(operand); };
    if (isa<GradientOp>(op)) {
      Value shard = redo(whole, toFlatShard);
      shard.getDefiningOp<GradientOp>().setFlatShard(true);
      return shard;
    }
    if (isa<ReadOp>(op) && parameterOf(op).getUnshardedShape()) {
      Value shard = redo(whole, toFlatShard);
      flatShardReads.insert(shard.getDefiningOp());
      return shard;
    }
    auto sum = dyn_cast<AllReduceOp>(op);
    if (sum && sum.getAxis() == dataAxis && sum->hasOneUse() &&
        sum.getCombiner() == Combiner::Sum && sum.getNumOperands() == 1)
      return scatter(sum.getOperand(0));

    bool isPerElement =
        op->hasTrait<nn::PerElement>() || isa<TransferOp>(op) ||
        (sum && sum.getAxis() != dataAxis && sum.getNumOperands() == 1) ||
        (isa<AccumulateOp>(op) && level > Level::Optimizer);
    if (isPerElement && (updating.contains(op) || whole.hasOneUse()))
      return redo(whole, toFlatShard);

    nn::BuilderAfter b(whole);
    if (auto literal = dyn_cast<nn::ConstantOp>(op);
        literal && literal.getValue().isSplat())
      return b.create<nn::ConstantOp>(
          flatShardType(whole), cast<DenseElementsAttr>(literal.getValue())
                                    .resizeSplat(flatShardType(whole)));
    if (isa<nn::BroadcastOp>(op) && nn::rankOf(op->getOperand(0)) == 0)
      return b.broadcast(op->getOperand(0), flatShardType(whole).getShape(),
                         {});
    return b.create<ShardOp>(flatShardType(whole), dataAxis, flatten(b, whole),
                             0, 1);
  }

  void shardWrite(WriteOp write) {
    Value value = write.getValue();
    if (parameterOf(write).getUnshardedShape())
      return write.getValueMutable().assign(flatShardOf(value));
    if (nn::rankOf(value) == 0 || !trained.contains(write.getParameterAttr()))
      return;
    nn::MathBuilder b(write);
    auto [whole, collective] = gather(b, flatShardOf(value), nn::typeOf(value));
    write.getValueMutable().assign(whole);
    updatedWeights.push_back(collective);
  }

  /// A gradient's term of the norm.
  void shardSum(nn::ReduceOp sum) {
    Value whole = sum.getInput(), shard = flatShardOf(whole);
    nn::MathBuilder b(sum);
    if (nn::countOf(shard) * replicas != nn::countOf(whole))
      shard = maskExcess(b, shard, dataAxis, 0, nn::countOf(whole),
                         nn::Reduction::Sum);
    auto total = b.create<AllReduceOp>(sum.getType(), Combiner::Sum, dataAxis,
                                       b.sum(shard, 0));
    sum.replaceAllUsesWith(total.getResult(0));
    int64_t round = rounds.lookup(sum) + 1;
    rounds[total] = round;
    normTerms[{round, stageOf(sum)}].push_back(total);
  }

  /// For work on a gradient that no shard can do, such as a change of its
  /// layout. Without any, the gather goes unused.
  void gatherWholeGradients() {
    for (GradientOp mark : llvm::to_vector(function.getOps<GradientOp>())) {
      if (mark.getFlatShard() || nn::rankOf(mark) == 0)
        continue;
      Value shard = flatShardOf(mark);
      nn::BuilderAfter b(shard);
      mark.replaceAllUsesWith(gather(b, shard, mark.getType()).first);
    }
  }

  /// Replaces a whole weight, also in the stages that borrow it.
  void gatherWeight(Value whole, Value shard) {
    for (Operation *user : llvm::to_vector(whole.getUsers()))
      if (auto transfer = dyn_cast<TransferOp>(user))
        gatherWeight(transfer, redo(transfer, [&](Value) { return shard; }));
    if (!whole.use_empty()) {
      nn::BuilderAfter b(shard);
      auto [gathered, collective] = gather(b, shard, nn::typeOf(whole));
      whole.replaceAllUsesWith(gathered);
      if (shard.getDefiningOp<ReadOp>())
        readWeights[stageOf(collective)].push_back(collective);
    }
    whole.getDefiningOp()->erase();
  }

  void gatherWeights() {
    for (ReadOp read : llvm::to_vector(function.getOps<ReadOp>())) {
      if (flatShardReads.contains(read) ||
          !parameterOf(read).getUnshardedShape())
        continue;
      read->moveBefore(&function.getBody()->front());
      gatherWeight(read, redo(read, nullptr));
    }

    // Biases and the like are gathered together, once in a step.
    constexpr int64_t maxKeptBytes = 64 << 10, keptShare = 16;
    for (auto &[stage, gathers] : readWeights) {
      int64_t largest = 0;
      for (Operation *op : gathers)
        largest = std::max(largest, nn::bytesOf(op->getResult(0)));
      llvm::erase_if(gathers, [&](Operation *op) {
        return nn::bytesOf(op->getResult(0)) >
               std::min(maxKeptBytes, largest / keptShare);
      });
      std::ranges::reverse(gathers);
      if (!gathers.empty())
        mergeFlatShards(gathers);
    }
  }

  FunctionOp function;
  SymbolTable &symbols;
  Level level;
  int64_t replicas;
  OpSet updating, totals, flatShardReads;
  DenseSet<Attribute> trained;
  DenseMap<Value, Value> shards;
  SmallVector<Operation *> scatters, updatedWeights;
  /// How many sums over shards, one after another, a value waits for. Those of
  /// one round and stage travel together.
  DenseMap<Operation *, int64_t> rounds;
  std::map<std::pair<int64_t, int64_t>, SmallVector<AllReduceOp>> normTerms;
  std::map<int64_t, SmallVector<Operation *>> readWeights;
};

} // namespace

static LogicalResult shardState(ModelOp model, const Config &config) {
  StringRef name = config.get("zero.level");
  int64_t replicas = model.getAxisSize(dataAxis);
  if (name.empty() || replicas == 1)
    return success();
  Level level = name == "v0"   ? Level::Optimizer
                : name == "v1" ? Level::Gradients
                               : Level::Weights;
  for (ParameterOp parameter : model.getOps<ParameterOp>())
    if (parameter.getUnshardedShape())
      return emitError(parameter.getLoc(), "the state is already sharded");
  for (ParameterOp parameter : bulkState(model)) {
    RankedTensorType type = parameter.getType();
    // A lone number would be no smaller as a shard.
    if (type.getRank() == 0 ||
        (parameter.getRole() != Role::Optimizer && level != Level::Weights))
      continue;
    parameter.setUnshardedShape(type.getShape());
    parameter.setType(
        type.clone(llvm::divideCeilSigned(type.getNumElements(), replicas)));
  }
  SymbolTable symbols(model);
  for (FunctionOp function : model.getOps<FunctionOp>())
    Sharder(function, symbols, level).rewrite(config);
  return success();
}

namespace {
struct ShardState : impl::ShardStateBase<ShardState> {
  void runOnOperation() override {
    if (failed(transformLocalModel(getOperation(), getArgument(), shardState)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
