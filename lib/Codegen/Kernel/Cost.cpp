#include "Cost.h"

using namespace mlir;

namespace epl::codegen {

/// In simple vector instructions.
static int64_t workOf(Operation &op) {
  return llvm::StringSwitch<int64_t>(op.getName().getStringRef())
      .Cases("math.sin", "math.cos", "math.powf", 49)
      .Cases("arith.divf", "arith.divsi", "math.sqrt", 4)
      .Cases("math.absf", "math.floor", "math.roundeven", 1)
      .Cases("arith.constant", "arith.extf", "exec.position", "exec.bound", 0)
      .StartsWith("math.", 16)
      .Default(1);
}

KernelCost countCost(const Kernel &kernel) {
  KernelCost cost;
  std::array<DenseMap<Value, int64_t>, 2> touched;
  for (const Nest &nest : kernel.nests) {
    for (Operation &op : nest.op.getOps())
      cost.vectorOps += workOf(op) * nest.work();
    for (const Access &access : nest.accesses)
      if (!isPrivate(access.buffer))
        touched[access.writes ? 1 : 0][access.buffer] += nest.work();
  }
  for (const auto &direction : touched)
    for (auto [buffer, elements] : direction)
      cost.bytes += std::min(elements, lengthOf(buffer)) *
                    nn::elementBytes(memoryTypeOf(buffer).getElementType());
  return cost;
}

KernelCost KernelCost::of(Operation *kernel) {
  auto numbers = kernel->getAttrOfType<DenseI64ArrayAttr>(costAttrName);
  if (!numbers || numbers.size() != 4)
    return {};
  return {numbers[0], numbers[1], static_cast<MemoryPattern>(numbers[2]),
          numbers[3]};
}

void KernelCost::attachTo(Operation *kernel) const {
  kernel->setDiscardableAttr(
      costAttrName,
      DenseI64ArrayAttr::get(
          kernel->getContext(),
          {vectorOps, bytes, static_cast<int64_t>(pattern), serialSteps}));
}

} // namespace epl::codegen
