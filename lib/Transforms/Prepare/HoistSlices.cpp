// Computes only the part of a tensor that is used.

#include "../Marks.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_HOISTSLICES
#include "epl/Transforms/Passes.h.inc"

namespace {
/// A regular part of one dimension.
struct Window {
  bool operator==(const Window &) const = default;

  int64_t start, step, size;
};
} // namespace

/// What all the users take of a dimension, if that is the same and small.
static std::optional<Window> usedPartOf(Value tensor, int64_t dim) {
  std::optional<Window> used;
  for (Operation *user : tensor.getUsers()) {
    auto slice = dyn_cast<nn::SliceOp>(user);
    if (!slice)
      return std::nullopt;
    Window window{slice.getStarts()[dim], slice.getSteps()[dim],
                  nn::shapeOf(slice)[dim]};
    if (used.value_or(window) != window ||
        2 * window.size > nn::shapeOf(tensor)[dim])
      return std::nullopt;
    used = window;
  }
  return used;
}

/// For each tensor, the dimension that is exactly this factor, or -1 if it has
/// none. Fails if the factor is only a part of a dimension.
static FailureOr<nn::Shape> dimsOf(ArrayRef<nn::IndexFactors::Tensor> tensors,
                                   unsigned factor) {
  nn::Shape dims(tensors.size(), -1);
  for (auto [found, tensor] : llvm::zip(dims, tensors))
    for (auto [dim, factors] : llvm::enumerate(tensor)) {
      if (!llvm::is_contained(factors, factor))
        continue;
      if (factors.size() > 1)
        return failure();
      found = static_cast<int64_t>(dim);
    }
  return dims;
}

static RankedTensorType resized(Value tensor, int64_t dim, int64_t size) {
  nn::Shape shape(nn::shapeOf(tensor));
  shape[dim] = size;
  return nn::typeOf(tensor).clone(shape);
}

static nn::Shape with(ArrayRef<int64_t> list, int64_t dim, int64_t entry) {
  nn::Shape changed(list);
  changed[dim] = entry;
  return changed;
}

static void hoistThrough(nn::MathOpInterface op, int64_t dim) {
  Value result = op->getResult(0);
  std::optional<Window> window = usedPartOf(result, dim);
  if (!window)
    return;
  nn::IndexFactors rule = op.getIndexFactors();
  ArrayRef<unsigned> factors = rule.results[0][dim];
  if (factors.size() != 1 ||
      rule.factors[factors[0]].kind != nn::FactorKind::Parallel)
    return;
  FailureOr<nn::Shape> inputs = dimsOf(rule.operands, factors[0]);
  FailureOr<nn::Shape> outputs = dimsOf(rule.results, factors[0]);
  // The first dimension is mostly the batch or a weight's, which layouts
  // divide.
  if (failed(inputs) || failed(outputs) || llvm::is_contained(*inputs, 0))
    return;

  nn::MathBuilder b(op);
  for (auto [operand, along] : llvm::zip(op->getOpOperands(), *inputs)) {
    if (along < 0)
      continue;
    int64_t rank = nn::rankOf(operand.get());
    operand.set(b.create<nn::SliceOp>(
        resized(operand.get(), along, window->size), operand.get(),
        with(nn::Shape(rank, 0), along, window->start),
        with(nn::Shape(rank, 1), along, window->step)));
  }
  for (auto [output, along] : llvm::zip(op->getResults(), *outputs))
    if (along >= 0)
      output.setType(resized(output, along, window->size));
  for (Operation *user : result.getUsers()) {
    auto slice = cast<nn::SliceOp>(user);
    slice.setStarts(with(slice.getStarts(), dim, 0));
    slice.setSteps(with(slice.getSteps(), dim, 1));
  }
}

/// These name no position, so their shapes alone say what they work on.
static bool canShrink(Operation *op) {
  return (op->hasTrait<nn::PerElement>() ||
          isa<nn::ContractOp, nn::NormOp, nn::SoftmaxOp, nn::LogSoftmaxOp,
              nn::ReduceOp, nn::BroadcastOp, nn::ReshapeOp, nn::TransposeOp>(
              op)) &&
         !op->hasAttr(hookAttrName) &&
         llvm::all_of(op->getResults().drop_front(),
                      std::mem_fn(&Value::use_empty));
}

namespace {
struct HoistSlices : impl::HoistSlicesBase<HoistSlices> {
  void runOnOperation() override {
    getOperation().walk([](FunctionOp function) {
      // Users first, so that one sweep carries a slice all the way.
      SmallVector<Operation *> ops = opsOf(function);
      for (Operation *op : llvm::reverse(ops))
        if (canShrink(op))
          // The last dimension holds features, which layouts divide too.
          for (int64_t dim = 1; dim + 1 < nn::rankOf(op->getResult(0)); ++dim)
            hoistThrough(cast<nn::MathOpInterface>(op), dim);
    });
  }
};
} // namespace

} // namespace epl
