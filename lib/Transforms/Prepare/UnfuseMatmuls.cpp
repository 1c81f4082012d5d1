// With grouped keys, a fused QKV matmul has unequal parts, and no one split of
// its columns gives each device the same heads of all three. A matmul for each
// part can be divided by heads, like separate projections.

#include "../Marks.h"
#include "Windows.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_UNFUSEMATMULS
#include "epl/Transforms/Passes.h.inc"

/// Whether its only users cut its last dimension into unequal parts.
static bool hasUnequalParts(Value tensor) {
  int64_t dim = nn::rankOf(tensor) - 1, end = 0;
  std::map<int64_t, int64_t> sizes;
  for (Operation *user : tensor.getUsers()) {
    auto slice = dyn_cast<nn::SliceOp>(user);
    if (!slice || dim < 0 || slice.getSteps()[dim] != 1 ||
        nn::shapeOf(slice).drop_back() != nn::shapeOf(tensor).drop_back() ||
        !sizes.emplace(slice.getStarts()[dim], nn::shapeOf(slice)[dim]).second)
      return false;
  }
  for (auto [start, size] : sizes)
    if (std::exchange(end, start + size) != start)
      return false;
  return !llvm::all_equal(llvm::make_second_range(sizes));
}

namespace {
class Unfuser {
public:
  explicit Unfuser(FunctionOp function)
      : fromData(downstreamOf(function, llvm::IsaPred<InputOp>)) {}

  void unfuse(Value fused) {
    int64_t dim = nn::rankOf(fused) - 1;
    if (!fromData.contains(fused.getDefiningOp()) || !hasUnequalParts(fused) ||
        !leadsToWeights(fused, dim))
      return;
    for (Operation *user : llvm::to_vector(fused.getUsers())) {
      auto slice = cast<nn::SliceOp>(user);
      slice.replaceAllUsesWith(partOf(fused, dim, Window::of(slice, dim)));
    }
  }

private:
  bool isWeight(Value value) const {
    return !fromData.contains(value.getDefiningOp()) &&
           !value.getDefiningOp<nn::BroadcastOp>();
  }

  /// Whether the parts can be computed apart all the way from the weights, with
  /// no work done twice.
  bool leadsToWeights(Value value, int64_t dim) const {
    Operation *op = value.getDefiningOp();
    std::optional<FollowingDims> dims =
        canShrink(op) ? dimsFollowing(op, dim) : std::nullopt;
    return dims &&
           llvm::all_of(
               llvm::zip(op->getOperands(), dims->operands), [&](auto pair) {
                 auto [operand, along] = pair;
                 return along < 0 || isWeight(operand) ||
                        ((operand.hasOneUse() ||
                          !fromData.contains(operand.getDefiningOp())) &&
                         leadsToWeights(operand, along));
               });
  }

  Value partOf(Value value, int64_t dim, Window window) {
    Operation *op = value.getDefiningOp();
    FollowingDims dims = dimsFollowing(op, dim).value();
    nn::MathBuilder b(op);
    SmallVector<Value> operands(op->getOperands());
    for (auto [operand, along] : llvm::zip(operands, dims.operands)) {
      if (along < 0)
        continue;
      if (!isWeight(operand)) {
        operand = partOf(operand, along, window);
        continue;
      }
      nn::SliceOp part = takeWindow(b, operand, along, window);
      part->setDiscardableAttr(fusedDimAttrName, b.getI64IntegerAttr(along));
      operand = part;
    }
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    shrinkResults(copy, dims, window.size);
    if (fromData.contains(op))
      fromData.insert(copy);
    return copy->getResult(0);
  }

  OpSet fromData;
};
} // namespace

static LogicalResult unfuseMatmuls(ModelOp model) {
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  // A matmul's scales come from its whole weight, under every layout.
  if (config.get("amp.dtype") == "fp8" || !model.getTensorParallelSizes())
    return success();
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    Unfuser unfuser(function);
    for (Operation *op : opsOf(function))
      if (op->getNumResults() == 1 && placeOf(op).getSplit() &&
          axisSizeAt(op, splitAxis) > 1)
        unfuser.unfuse(op->getResult(0));
    eraseUnused(function);
  }
  return success();
}

namespace {
struct UnfuseMatmuls : impl::UnfuseMatmulsBase<UnfuseMatmuls> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Source,
                              unfuseMatmuls)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
