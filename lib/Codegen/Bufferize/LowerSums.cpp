// Values that are combined over micro-batches, and sums of matmuls. A matmul or
// a scatter adds straight to its sum, which saves three passes over it.

#include "../Tensor/Patterns.h"
#include "Lowering.h"

using namespace mlir;

namespace epl::codegen {

/// What is to be combined, looking through additions made for that alone.
static SmallVector<Value> termsOf(AccumulateOp op,
                                  const DenseSet<Value> &stored) {
  SmallVector<Value> terms, open{op.getInput()};
  while (!open.empty()) {
    Value value = open.pop_back_val();
    if (op.getCombiner() == Combiner::Sum && value.hasOneUse() &&
        !stored.contains(value) &&
        isa<nn::AddOp, nn::ReshapeOp>(value.getDefiningOp()))
      llvm::append_range(open, value.getDefiningOp()->getOperands());
    else
      terms.push_back(value);
  }
  return terms;
}

void Lowering::startSums(FunctionOp function) {
  DenseSet<Operation *> repeated;
  bool repeats = false;
  for (Operation &op : function.getOps()) {
    if (auto section = dyn_cast<SectionOp>(op))
      repeats = isPerMicroBatch(section.getPhase());
    if (repeats)
      repeated.insert(&op);
  }
  for (AccumulateOp op : function.getOps<AccumulateOp>()) {
    Buffer *sum = allocate(op, rowMajor(op)).buffer;
    clear(sum, op.getLoc(), reductionOf(op.getCombiner()));
    for (Value term : termsOf(op, stored))
      if (op.getCombiner() == Combiner::Sum && term.hasOneUse() &&
          repeated.contains(term.getDefiningOp()))
        sums[term] = sum;
  }
}

Buffer *Lowering::claimSum(Value term) {
  Buffer *sum = sums.lookup(term);
  if (sum)
    claimed.insert(term);
  return sum;
}

const View *Lowering::findEarlierTerms(Value product) {
  if (!product.hasOneUse() || !nn::elementTypeOf(product).isF32())
    return nullptr;
  auto sum = dyn_cast<nn::AddOp>(*product.user_begin());
  // A sum over micro-batches takes its terms one by one.
  if (!sum || sums.contains(product))
    return nullptr;
  Value earlier = sum.getLhs() == product ? sum.getRhs() : sum.getLhs();
  auto found = table.stored.find(earlier);
  if (found == table.stored.end() || !earlier.hasOneUse() ||
      !(earlier.getDefiningOp<nn::ContractOp>() ||
        summedInPlace.contains(earlier)) ||
      !followsInSection(earlier.getDefiningOp(), sum))
    return nullptr;
  return &found->second;
}

void Lowering::lower(AccumulateOp op) {
  for (Value term : termsOf(op, stored)) {
    if (claimed.contains(term))
      continue;
    NestBuilder nest(table, Nest::Kind::Scatter, op.getLoc(), nn::countOf(op));
    nest.store(nest.elementOf(term, nest.parallel),
               denseView(op, rowMajor(op)).buffer, nest.parallel,
               op.getCombiner());
    append(nest);
  }
}

} // namespace epl::codegen
