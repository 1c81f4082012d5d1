// Does long reductions in two stages.

#include "../Kernel/Loops.h"
#include "epl/Codegen/Passes.h"
#include "epl/Dialect/NN/MathBuilder.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "epl/Codegen/Passes.h.inc"

/// A reduction over the leading axes has no rows to share among threads, nor
/// with the kernel that makes its input. Keeping a few chunks apart gives both,
/// and shortens each floating-point sum.
static void split(nn::ReduceOp op) {
  ArrayRef<int64_t> shape = nn::shapeOf(op.getInput()), axes = op.getAxes();
  int64_t leading = 0;
  while (leading < std::ssize(axes) && axes[leading] == leading)
    ++leading;
  int64_t count = nn::countOf(op.getInput()), kept = nn::countOf(op);
  if (leading == 0 || count < codegen::minParallelWork)
    return;

  constexpr int64_t minTerms = 8, minChunk = 2048;
  int64_t rows = ShapedType::getNumElements(shape.take_front(leading));
  int64_t chunks = std::min(
      {kept == 1 ? int64_t{1024} : codegen::targetOf(op).traits.maxChunks,
       count / kept / minTerms, count / minChunk});
  while (chunks > 1 && rows % chunks != 0)
    --chunks;
  if (chunks <= 1)
    return;

  nn::Shape chunked{chunks, rows / chunks}, within{1};
  llvm::append_range(chunked, shape.drop_front(leading));
  for (int64_t axis : axes.drop_front(leading))
    within.push_back(axis - leading + 2);
  nn::MathBuilder b(op);
  Value parts =
      b.reduce(op.getKind(), b.reshape(op.getInput(), chunked), within);
  op.replaceAllUsesWith(b.reduce(op.getKind(), parts, 0));
  op.erase();
}

namespace {
struct SplitReductions : impl::SplitReductionsBase<SplitReductions> {
  void runOnOperation() override { getOperation().walk(split); }
};
} // namespace

} // namespace epl
