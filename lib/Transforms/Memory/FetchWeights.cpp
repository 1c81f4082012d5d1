// Gathers or copies a weight just ahead of each use, so that a device holds
// only a few at a time.

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

#include <deque>

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_FETCHWEIGHTS
#include "epl/Transforms/Passes.h.inc"

namespace {

/// Uses with no more fetches between them share one.
constexpr size_t maxFetchesBetween = 2;

bool isTransit(Operation *op) { return isa<AllGatherOp, ToDeviceOp>(op); }

/// One weight, brought to the device once.
struct Fetch {
  Value stored;
  Operation *firstUser;
  /// The number of fetches in its section at its latest use.
  size_t lastUse = 0;
  /// Of each step from `stored` on.
  DenseMap<Value, Value> copies;
  SmallVector<Operation *, 2> transits;
};

class Fetcher {
public:
  explicit Fetcher(FunctionOp function)
      : function(function), repeating(repeatingOps(function)) {}

  void rewrite() {
    for (Operation *op : opsOf(function)) {
      if (isa<ReadOp>(op))
        op->moveBefore(&function.getBody()->front());
      if (isa<ReadOp>(op) ||
          (isa<TransferOp>(op) && storedOf.contains(op->getOperand(0))))
        storedOf[op->getResult(0)] = op->getResult(0);
      if (isFetchStep(op) && storedOf.contains(op->getOperand(0))) {
        storedOf[op->getResult(0)] = storedOf.lookup(op->getOperand(0));
        if (isTransit(op) || fetched.contains(op->getOperand(0)))
          fetched.insert(op->getResult(0));
        continue;
      }
      for (OpOperand &use : op->getOpOperands())
        if (fetched.contains(use.get()))
          serve(use);
    }
    for (auto [position, op] : llvm::enumerate(function.getOps()))
      positions[&op] = position;
    for (std::deque<Fetch> &section : llvm::make_second_range(sections))
      prefetch(section);
    eraseUnused(function);
  }

private:
  void serve(OpOperand &use) {
    // What another stage borrows is fetched here and sent.
    Operation *user = use.getOwner();
    Operation *site = isa<TransferOp>(user) ? use.get().getDefiningOp() : user;
    std::deque<Fetch> &section =
        sections[{placeOf(site).getChunk(), placeOf(site).getBackward(),
                  repeating.contains(user)}];
    Value stored = storedOf.at(use.get());
    auto recent = llvm::reverse(section);
    auto found = llvm::find_if(
        recent, [&](const Fetch &fetch) { return fetch.stored == stored; });
    nn::MathBuilder b(user);
    b.follow(site);
    Fetch &fetch = found != recent.end() &&
                           section.size() - found->lastUse <= maxFetchesBetween
                       ? *found
                       : section.emplace_back(stored, user);
    if (fetch.copies.empty())
      fetch.copies[stored] =
          b.create<OptimizationBarrierOp>(stored.getType(), stored, ++rounds);
    fetch.lastUse = section.size();
    use.set(copyOf(b, use.get(), fetch));
  }

  static Value copyOf(nn::MathBuilder &b, Value value, Fetch &fetch) {
    if (Value known = fetch.copies.lookup(value))
      return known;
    Value operand = copyOf(b, value.getDefiningOp()->getOperand(0), fetch);
    Operation *copy = b.clone(*value.getDefiningOp());
    copy->setOperand(0, operand);
    if (isTransit(copy))
      fetch.transits.push_back(copy);
    return fetch.copies[value] = copy->getResult(0);
  }

  /// Starts each transit while the weight before it is in use. A copy that a
  /// gather waits for starts one weight earlier still.
  void prefetch(std::deque<Fetch> &section) {
    for (auto [index, fetch] : llvm::enumerate(section)) {
      for (auto [order, transit] : llvm::enumerate(fetch.transits)) {
        size_t ahead = std::min(fetch.transits.size() - order, index);
        Operation *anchor = section[index - ahead].firstUser;
        if (positions.at(fetch.stored.getDefiningOp()) >= positions.at(anchor))
          continue;
        for (Operation *step = transit;
             positions.at(anchor) < positions.at(step);
             step = step->getOperand(0).getDefiningOp()) {
          step->moveBefore(anchor);
          positions[step] = positions.at(anchor);
          anchor = step;
        }
      }
    }
  }

  FunctionOp function;
  OpSet repeating;
  /// For each form of a weight, the value that the device keeps.
  DenseMap<Value, Value> storedOf;
  /// The forms that have come from other replicas or from the host.
  ValueSet fetched;
  std::map<std::tuple<unsigned, bool, bool>, std::deque<Fetch>> sections;
  /// MLIR would number the whole block again after most moves.
  DenseMap<Operation *, size_t> positions;
  int64_t rounds = 0;
};

} // namespace

static LogicalResult fetchWeights(ModelOp model, const Config &) {
  if (llvm::any_of(model.getOps<ParameterOp>(), [](ParameterOp parameter) {
        return parameter.getRole() == Role::Weight &&
               (parameter.getUnshardedShape() || parameter.getHost());
      }))
    for (FunctionOp function : model.getOps<FunctionOp>())
      Fetcher(function).rewrite();
  return success();
}

namespace {
struct FetchWeights : impl::FetchWeightsBase<FetchWeights> {
  void runOnOperation() override {
    if (failed(
            transformLocalModel(getOperation(), getArgument(), fetchWeights)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
