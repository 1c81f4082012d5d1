#include "Storage.h"

#include "../Tensor/Patterns.h"
#include "epl/Dialect/Fused/Ops.h"

using namespace mlir;

namespace epl::codegen {

/// About what it costs to write a value to memory and read it back.
constexpr int64_t maxRecomputedWork = 48;
/// Bounds the size of a formula, and so the depth of recursion over it.
constexpr int64_t maxInlinedWork = 256;

bool isInlinable(Operation *op) {
  if (auto constant = dyn_cast<nn::ConstantOp>(op))
    return constant.getValue().isSplat();
  return isView(op) || op->hasTrait<nn::PerElement>() ||
         isa<nn::IotaOp, nn::RandomOp, nn::GatherOp>(op);
}

/// In simple vector instructions, for one element of an inlinable operation.
static int64_t workOf(Operation *op) {
  // Storing a widened value would only double its bytes.
  if (isView(op) || op->getNumOperands() == 0 ||
      nn::isLowPrecision(op->getOperand(0)))
    return 0;
  if (isa<nn::SinOp, nn::CosOp, nn::PowOp>(op))
    return maxRecomputedWork + 1; // Scalar library calls.
  if (op->hasTrait<nn::Transcendental>() || isa<nn::RandomOp>(op))
    return 16;
  return isa<nn::DivOp, nn::SqrtOp, nn::GatherOp>(op) ? 4 : 1;
}

namespace {

/// How a value is used, looking through views.
struct Demand {
  llvm::SmallPtrSet<Operation *, 4> users;
  bool inMemory = false;
  /// Some user reads its elements more than once.
  bool repeated = false;
};

/// What computing a value from stored ones takes.
struct Recipe {
  int64_t work = 0;
  /// The longest chain of operations in it.
  int64_t depth = 1;
  llvm::SmallSetVector<Value, 4> reads;
};

} // namespace

/// Whether it is a gather that takes one of many elements from each row.
static bool picksFew(Operation *op) {
  auto gather = dyn_cast<nn::GatherOp>(op);
  return gather && gather.getBatch() > 0 &&
         8 * nn::countOf(gather) <= nn::countOf(gather.getInput());
}

static void collectDemand(Value value, Demand &demand, int64_t depth = 0) {
  // So long a chain of views gets stored on the way.
  if (depth > maxInlinedWork)
    return;
  for (OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    if (isView(user)) {
      demand.inMemory |= isa<nn::InRangeOp, OptimizationBarrierOp>(user);
      demand.repeated |= isa<nn::BroadcastOp>(user) &&
                         nn::countOf(user->getResult(0)) > nn::countOf(value);
      // Work that is done again reads from memory, whatever it is.
      if (!isa<OptimizationBarrierOp>(user))
        collectDemand(user->getResult(0), demand, depth + 1);
      continue;
    }
    demand.users.insert(user);
    bool fuses =
        isInlinable(user) ||
        isa<nn::ReduceOp, nn::ScanOp, nn::PadOp, nn::ConcatOp, nn::ScatterAddOp,
            AccumulateOp, fused::ColumnSumsOp, fused::ScatterRowsOp>(user);
    bool isIndices = isa<nn::GatherOp, nn::ScatterAddOp>(user) &&
                     use.getOperandNumber() == 1;
    demand.inMemory |= !fuses || isIndices;
    // A few picks cost less than storing the table.
    demand.repeated |= isa<nn::GatherOp>(user) && !picksFew(user);
  }
}

/// Recomputing pays while it reads little more than the stored value would.
static bool isCheapToRepeat(Value value, const Recipe &recipe) {
  int64_t elementsRead = 0, bytesRead = 0;
  for (Value read : recipe.reads) {
    int64_t count = std::min(nn::countOf(read), nn::countOf(value));
    elementsRead += count;
    bytesRead += count * nn::elementBytes(nn::elementTypeOf(read));
  }
  return recipe.work <= maxRecomputedWork &&
         (2 * elementsRead <= 3 * nn::countOf(value) ||
          (nn::isFloat(value) && 4 * bytesRead <= 5 * nn::bytesOf(value)));
}

/// A rounded value is stored, unless it goes straight into a larger tensor.
static bool isStoredRounding(Operation *op) {
  return isRounding(op) && !(op->hasOneUse() && isa<nn::ConcatOp, nn::PadOp>(
                                                    *op->getUsers().begin()));
}

DenseSet<Value> chooseStored(FunctionOp function) {
  DenseSet<Value> stored;
  DenseMap<Value, Recipe> recipes;
  for (Operation &op : function.getOps()) {
    if (!isInlinable(&op))
      continue;
    Value value = op.getResult(0);
    Recipe recipe{workOf(&op)};
    for (Value operand : op.getOperands()) {
      auto inlined = recipes.find(operand);
      if (inlined == recipes.end()) {
        recipe.reads.insert(operand);
        continue;
      }
      recipe.work += inlined->second.work;
      recipe.depth = std::max(recipe.depth, inlined->second.depth + 1);
      recipe.reads.insert_range(inlined->second.reads);
    }

    Demand demand;
    if (workOf(&op) > 0)
      collectDemand(value, demand);
    // Picks that are stored let go of their table at once.
    if (isStoredRounding(&op) || picksFew(&op) ||
        recipe.depth > maxInlinedWork || demand.inMemory || demand.repeated ||
        (!demand.users.empty() && recipe.work > maxInlinedWork) ||
        (demand.users.size() > 1 && !isCheapToRepeat(value, recipe)))
      stored.insert(value);
    else
      recipes[value] = std::move(recipe);
  }
  return stored;
}

} // namespace epl::codegen
