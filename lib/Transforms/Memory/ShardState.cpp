// ZeRO. Whatever a device holds of a weight is flattened, and each replica
// takes an equal shard of it. That needs no dimension to divide, and no
// knowledge of the other axes. The update runs on those shards wherever it
// treats each element alone, and on gathered tensors elsewhere.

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

/// The replicas that share a parameter out. Shards of experts are never padded,
/// since the next experts' follow right after them.
int64_t countShards(ParameterOp parameter) {
  StringRef axis = replicaAxisOf(parameter);
  int64_t replicas = parameter.getParentOp().getAxisSize(axis);
  bool isEven =
      ShapedType::getNumElements(parameter.getReplicaShape()) % replicas == 0;
  return axis == dataAxis || isEven ? replicas : 1;
}

/// Shards the parameters that are replicated along one axis.
class Sharder {
public:
  Sharder(FunctionOp function, SymbolTable &symbols, Level level,
          StringRef axis)
      : function(function), symbols(symbols), level(level), axis(axis),
        replicas(function.getParentOp().getAxisSize(axis)),
        updating(updateOps(function)),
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
      auto sum = dyn_cast<nn::ReduceOp>(op);
      if (auto write = dyn_cast<WriteOp>(op))
        shardWrite(write);
      else if (liesInShards(op))
        inShards.insert(op->getResult(0));
      else if (sum && updating.contains(op) && nn::rankOf(sum) == 0 &&
               sum.getKind() != nn::Reduction::Mean &&
               inShards.contains(sum.getInput()))
        shardSum(sum);
      else if (updating.contains(op))
        gatherOperands(op);
    }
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

  bool isAlongAxis(Operation *access) const {
    ParameterOp parameter = parameterOf(access);
    return replicaAxisOf(parameter) == axis && countShards(parameter) > 1;
  }

  bool isStoredInShards(Operation *access) const {
    return isAlongAxis(access) && parameterOf(access).getUnshardedShape();
  }

  /// Whether the same operation on shards gives a shard of its result.
  static bool isPerElement(Operation *op) {
    auto sum = dyn_cast<AllReduceOp>(op);
    return op->hasTrait<nn::PerElement>() || isa<TransferOp>(op) ||
           (sum && sum.getAxis() == splitAxis && sum.getNumOperands() == 1);
  }

  /// Whether no replica has the whole of a result without gathering it.
  bool liesInShards(Operation *op) const {
    if (op->getNumResults() != 1 || nn::rankOf(op->getResult(0)) == 0)
      return false;
    if (isa<ReadOp>(op))
      return isStoredInShards(op);
    return (isa<GradientOp>(op) && isAlongAxis(op)) ||
           (updating.contains(op) && isPerElement(op) &&
            llvm::any_of(op->getOperands(), [&](Value operand) {
              return inShards.contains(operand);
            }));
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
        whole.clone(nn::countOf(shard) * replicas), axis, shard, 0, 1);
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
    auto shard = b.create<ReduceScatterOp>(flatShardType(term), axis,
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
    if (isa<ReadOp>(op) && isStoredInShards(op)) {
      Value shard = redo(whole, toFlatShard);
      flatShardReads.insert(shard.getDefiningOp());
      return shard;
    }
    auto sum = dyn_cast<AllReduceOp>(op);
    if (sum && sum.getAxis() == axis && sum->hasOneUse() &&
        sum.getCombiner() == Combiner::Sum && sum.getNumOperands() == 1)
      return scatter(sum.getOperand(0));

    if ((isPerElement(op) ||
         (isa<AccumulateOp>(op) && level > Level::Optimizer)) &&
        (updating.contains(op) || whole.hasOneUse()))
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
    return b.create<ShardOp>(flatShardType(whole), axis, flatten(b, whole), 0,
                             1);
  }

  void shardWrite(WriteOp write) {
    Value value = write.getValue();
    if (isStoredInShards(write))
      return write.getValueMutable().assign(flatShardOf(value));
    if (!updating.contains(write) || !inShards.contains(value))
      return;
    if (!trained.contains(write.getParameterAttr()))
      return gatherOperands(write);
    nn::MathBuilder b(write);
    auto [whole, collective] = gather(b, flatShardOf(value), nn::typeOf(value));
    write.getValueMutable().assign(whole);
    updatedWeights.push_back(collective);
  }

  /// A sum or an extreme of all elements, such as a gradient's term of the
  /// norm.
  void shardSum(nn::ReduceOp sum) {
    Value whole = sum.getInput(), shard = flatShardOf(whole);
    nn::MathBuilder b(sum);
    if (nn::countOf(shard) * replicas != nn::countOf(whole))
      shard = maskExcess(b, shard, axis, 0, nn::countOf(whole), sum.getKind());
    Combiner combiner = sum.getKind() == nn::Reduction::Sum   ? Combiner::Sum
                        : sum.getKind() == nn::Reduction::Max ? Combiner::Max
                                                              : Combiner::Min;
    auto total = b.create<AllReduceOp>(sum.getType(), combiner, axis,
                                       b.reduce(sum.getKind(), shard, 0));
    sum.replaceAllUsesWith(total.getResult(0));
    int64_t round = rounds.lookup(sum) + 1;
    rounds[total] = round;
    if (nn::isFloat(sum))
      normTerms[{round, stageOf(sum), combiner}].push_back(total);
  }

  /// For work that no shard can do, such as a matmul or a sum along rows. The
  /// gather stands right before it, so that few tensors are whole at a time.
  void gatherOperands(Operation *op) {
    for (OpOperand &operand : op->getOpOperands()) {
      Value value = operand.get();
      if (!inShards.contains(value))
        continue;
      if (!gathered.contains(value)) {
        Value shard = flatShardOf(value);
        nn::MathBuilder b(op);
        gathered[value] = gather(b, shard, nn::typeOf(value)).first;
        shards[gathered[value]] = shard;
      }
      operand.set(gathered[value]);
    }
  }

  /// Replaces a whole weight, also in the stages that borrow it.
  void gatherWeight(Value whole, Value shard) {
    for (Operation *user : llvm::to_vector(whole.getUsers()))
      if (auto transfer = dyn_cast<TransferOp>(user))
        gatherWeight(transfer, redo(transfer, [&](Value) { return shard; }));
    if (!whole.use_empty()) {
      nn::BuilderAfter b(shard);
      auto [joined, collective] = gather(b, shard, nn::typeOf(whole));
      whole.replaceAllUsesWith(joined);
      if (shard.getDefiningOp<ReadOp>())
        readWeights[stageOf(collective)].push_back(collective);
    }
    whole.getDefiningOp()->erase();
  }

  void gatherWeights() {
    for (ReadOp read : llvm::to_vector(function.getOps<ReadOp>())) {
      if (flatShardReads.contains(read) || !isStoredInShards(read))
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
  StringRef axis;
  int64_t replicas;
  OpSet updating, totals, flatShardReads;
  DenseSet<Attribute> trained;
  ValueSet inShards;
  DenseMap<Value, Value> shards, gathered;
  SmallVector<Operation *> scatters, updatedWeights;
  /// How many sums over shards, one after another, a value waits for. Those of
  /// one round and stage travel together.
  DenseMap<Operation *, int64_t> rounds;
  std::map<std::tuple<int64_t, int64_t, Combiner>, SmallVector<AllReduceOp>>
      normTerms;
  std::map<int64_t, SmallVector<Operation *>> readWeights;
};

} // namespace

static LogicalResult shardState(ModelOp model, const Config &config) {
  StringRef name = config.get("zero.level");
  if (name.empty() || model.getAxisSize(dataAxis) == 1)
    return success();
  Level level = name == "v0"   ? Level::Optimizer
                : name == "v1" ? Level::Gradients
                               : Level::Weights;
  for (ParameterOp parameter : model.getOps<ParameterOp>())
    if (parameter.getUnshardedShape())
      return emitError(parameter.getLoc(), "the state is already sharded");
  DenseSet<Type> weightTypes;
  for (GradientOp mark : model.getFunction(Purpose::Train).getOps<GradientOp>())
    weightTypes.insert(mark.getType());
  for (ParameterOp parameter : bulkState(model)) {
    RankedTensorType type = parameter.getType();
    // Such as Adafactor's means of rows, which each step would have to gather.
    constexpr int64_t maxStatistics = 1 << 16;
    bool isStatistic = parameter.getRole() == Role::Optimizer &&
                       !weightTypes.contains(type) &&
                       type.getNumElements() <= maxStatistics;
    // A lone number would be no smaller as a shard.
    if (type.getRank() == 0 || isStatistic || countShards(parameter) == 1 ||
        (parameter.getRole() != Role::Optimizer && level != Level::Weights))
      continue;
    parameter.setUnshardedShape(type.getShape());
    parameter.setType(type.clone(
        llvm::divideCeilSigned(type.getNumElements(), countShards(parameter))));
  }
  SymbolTable symbols(model);
  for (FunctionOp function : model.getOps<FunctionOp>())
    for (StringRef axis : {dataAxis, expertDataAxis})
      if (model.getAxisSize(axis) > 1)
        Sharder(function, symbols, level, axis).rewrite(config);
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
