// A concatenation is stored, so one amid elementwise work, as in a rotary
// embedding, costs a trip to memory. Done part by part, that work writes its
// final result straight into place.

#include "Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SINKCONCATS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// Each part gets a copy of the work.
constexpr size_t maxParts = 4;

/// The one operation that uses the value, if it is elementwise and lies in the
/// same section.
Operation *elementwiseUserOf(Value value) {
  if (!value.hasOneUse())
    return nullptr;
  Operation *user = *value.user_begin();
  return user->hasTrait<nn::PerElement>() && !isa<nn::RandomOp>(user) &&
                 followsInSection(value.getDefiningOp(), user)
             ? user
             : nullptr;
}

/// Applies `user` to each part, and returns the concatenation of the results.
nn::ConcatOp sinkBelow(nn::ConcatOp concat, Operation *user) {
  nn::MathBuilder b(user);
  Value result = user->getResult(0);
  nn::Shape starts(nn::rankOf(result), 0), steps(nn::rankOf(result), 1);
  SmallVector<Value> parts;
  for (Value part : concat.getInputs()) {
    ArrayRef<int64_t> shape = nn::shapeOf(part);
    SmallVector<Value> operands;
    for (Value operand : user->getOperands())
      operands.push_back(
          operand == concat
              ? part
              : b.createOrFold<nn::SliceOp>(nn::typeOf(operand).clone(shape),
                                            operand, starts, steps));
    Operation *copy = b.clone(*user);
    copy->setOperands(operands);
    parts.push_back(copy->getResult(0));
    parts.back().setType(nn::typeOf(result).clone(shape));
    starts[concat.getAxis()] += shape[concat.getAxis()];
  }
  auto sunk = b.create<nn::ConcatOp>(result.getType(), parts, concat.getAxis());
  result.replaceAllUsesWith(sunk);
  user->erase();
  return sunk;
}

/// Only where the work ends in a rounding, whose result is stored anyway.
void sink(nn::ConcatOp concat) {
  if (concat.getInputs().size() > maxParts || concat->use_empty())
    return;
  SmallVector<Operation *> chain;
  for (Value value = concat; chain.empty() || !isRounding(chain.back());
       value = chain.back()->getResult(0)) {
    chain.push_back(elementwiseUserOf(value));
    if (!chain.back())
      return;
  }
  for (Operation *user : chain)
    concat = sinkBelow(concat, user);
}

struct SinkConcats : impl::SinkConcatsBase<SinkConcats> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(), [](FunctionOp function) {
      llvm::for_each(llvm::to_vector(function.getOps<nn::ConcatOp>()), sink);
    });
  }
};

} // namespace
} // namespace codegen
} // namespace epl
