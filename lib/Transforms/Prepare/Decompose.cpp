// Replaces composites by their parts.

#include "../Marks.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_DECOMPOSE
#include "epl/Transforms/Passes.h.inc"

Operation *decompose(nn::CompositeOpInterface composite) {
  Block *block = composite->getBlock();
  Operation *previous = composite->getPrevNode();
  nn::MathBuilder builder(composite);
  composite->replaceAllUsesWith(composite.decompose(builder));
  Block::iterator first =
      previous ? std::next(previous->getIterator()) : block->begin();
  inheritPrecision(composite, {first, composite->getIterator()});
  composite->erase();
  return previous ? previous->getNextNode() : &block->front();
}

namespace {
struct Decompose : impl::DecomposeBase<Decompose> {
  using DecomposeBase::DecomposeBase;

  void runOnOperation() override {
    getOperation().walk([&](nn::CompositeOpInterface composite) {
      if (composite.getKeptUntil() <= before)
        decompose(composite);
    });
  }
};
} // namespace

} // namespace epl
