#include "NarrowFrozen.h"

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"

using namespace mlir;

namespace epl {

/// `storage` has the new type of each narrowed weight, by its name.
static void narrowFunction(FunctionOp function,
                           const DenseMap<Attribute, Type> &storage) {
  SmallVector<Operation *> ops =
      llvm::to_vector(llvm::make_pointer_range(function.getOps()));
  ValueSet narrowed;
  SmallVector<Operation *> roundings;
  DenseMap<Value, Value> widened;
  auto narrow = [&](Value value, Type element) {
    value.setType(nn::typeOf(value).clone(element));
    narrowed.insert(value);
  };
  for (Operation *op : ops) {
    if (auto read = dyn_cast<ReadOp>(op))
      if (Type element = storage.lookup(read.getParameterAttr().getAttr()))
        narrow(read, element);
    auto isNarrowed = [&](Value value) { return narrowed.contains(value); };
    if (llvm::none_of(op->getOperands(), isNarrowed))
      continue;
    Value first = op->getOperand(0);
    Type element = nn::elementTypeOf(first);
    if (isa<nn::CastOp>(op) && nn::elementTypeOf(op->getResult(0)) == element) {
      roundings.push_back(op);
      continue;
    }
    if (isMovement(op) && op->getNumResults() == 1 &&
        nn::elementTypeOf(op->getResult(0)).isF32() &&
        llvm::all_of(op->getOperands(), [&](Value value) {
          return isNarrowed(value) && nn::elementTypeOf(value) == element;
        })) {
      narrow(op->getResult(0), element);
      continue;
    }
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isNarrowed(operand.get()))
        continue;
      Value &wide = widened[operand.get()];
      if (!wide) {
        nn::BuilderAfter b(operand.get());
        wide = b.cast(operand.get(), b.getF32Type());
      }
      operand.set(wide);
    }
  }
  for (Operation *op : roundings) {
    op->getResult(0).replaceAllUsesWith(op->getOperand(0));
    op->erase();
  }
}

LogicalResult narrowFrozenWeights(ModelOp model) {
  DenseSet<StringRef> written;
  model.walk([&](WriteOp write) { written.insert(write.getParameter()); });
  Builder b(model);
  DenseMap<Attribute, Type> storage;
  for (ParameterOp parameter : model.getOps<ParameterOp>()) {
    Attribute mark = parameter->removeDiscardableAttr(storageAttrName);
    if (!mark)
      continue;
    bool isHalf = mark == b.getStringAttr("f16");
    if ((!isHalf && mark != b.getStringAttr("bf16")) ||
        !parameter.getType().getElementType().isF32() ||
        parameter.getRole() != Role::Weight)
      return emitError(parameter.getLoc())
             << storageAttrName
             << " must be \"f16\" or \"bf16\", on a weight of f32";
    if (written.contains(parameter.getSymName()))
      continue;
    Type element = isHalf ? Type(b.getF16Type()) : Type(b.getBF16Type());
    parameter.setType(parameter.getType().clone(element));
    storage[parameter.getSymNameAttr()] = element;
  }
  for (FunctionOp function : model.getOps<FunctionOp>())
    narrowFunction(function, storage);
  return success();
}

} // namespace epl
