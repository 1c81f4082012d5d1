// Computes only the part of a tensor that is used.

#include "Windows.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_HOISTSLICES
#include "epl/Transforms/Passes.h.inc"

/// What all the users take of a dimension, if that is the same and small.
static std::optional<Window> usedPartOf(Value tensor, int64_t dim) {
  std::optional<Window> used;
  for (Operation *user : tensor.getUsers()) {
    auto slice = dyn_cast<nn::SliceOp>(user);
    if (!slice)
      return std::nullopt;
    Window window = Window::of(slice, dim);
    if (used.value_or(window) != window ||
        2 * window.size > nn::shapeOf(tensor)[dim])
      return std::nullopt;
    used = window;
  }
  return used;
}

static void hoistThrough(Operation *op, int64_t dim) {
  Value result = op->getResult(0);
  std::optional<Window> window = usedPartOf(result, dim);
  std::optional<FollowingDims> dims =
      window ? dimsFollowing(op, dim) : std::nullopt;
  // The first dimension is mostly the batch or a weight's, which layouts
  // divide.
  if (!dims || llvm::is_contained(dims->operands, 0))
    return;

  nn::MathBuilder b(op);
  for (auto [operand, along] : llvm::zip(op->getOpOperands(), dims->operands))
    if (along >= 0)
      operand.set(takeWindow(b, operand.get(), along, *window));
  shrinkResults(op, *dims, window->size);
  for (Operation *user : result.getUsers()) {
    auto slice = cast<nn::SliceOp>(user);
    slice.setStarts(withEntry(slice.getStarts(), dim, 0));
    slice.setSteps(withEntry(slice.getSteps(), dim, 1));
  }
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
            hoistThrough(op, dim);
    });
  }
};
} // namespace

} // namespace epl
