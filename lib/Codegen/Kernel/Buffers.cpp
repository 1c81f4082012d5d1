#include "Buffers.h"

using namespace mlir;

namespace epl::codegen {

Type storageType(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8)
                              : element;
}

bool isPrivate(Value buffer) {
  auto op = buffer.getDefiningOp<exec::BufferOp>();
  return op && op.getIsPrivate();
}

Value parentOf(Value buffer) {
  auto op = buffer.getDefiningOp<exec::BufferOp>();
  return op ? op.getParent() : Value();
}

Value argumentOf(Value buffer) {
  while (parentOf(buffer) && lengthOf(parentOf(buffer)) == lengthOf(buffer))
    buffer = parentOf(buffer);
  return buffer;
}

static bool isWritten(OpOperand &operand) {
  Operation *op = operand.getOwner();
  if (auto call = dyn_cast<exec::LibraryCall>(op))
    return operand.getOperandNumber() >= call.getInputs().size();
  return !isa<exec::OutputOp, exec::SendOp, exec::CheckIndicesOp>(op) &&
         operand.getOperandNumber() + 1 == op->getNumOperands();
}

Uses usesOf(Operation *step) {
  if (auto wait = dyn_cast<exec::WaitOp>(step))
    step = wait.getEvent().getDefiningOp();
  Uses uses;
  if (step->getNumRegions() > 0) {
    step->walk([&](Operation *op) {
      if (isa<exec::LoadOp>(op))
        uses.try_emplace(op->getOperand(0), false);
      else if (isa<exec::StoreOp, exec::SumColumnsOp>(op))
        uses[op->getOperand(1)] = true;
    });
    return uses;
  }
  for (OpOperand &operand : step->getOpOperands()) {
    Value buffer = exec::rootOf(operand.get());
    uses[buffer] |= isWritten(operand);
    if (isa<exec::AllReduceOp>(step))
      for (Operation *user : buffer.getUsers())
        if (auto member = dyn_cast<exec::BufferOp>(user))
          uses[member] = true;
  }
  return uses;
}

SmallVector<exec::FunctionOp> functionsOf(ModuleOp module) {
  SmallVector<exec::FunctionOp> functions;
  for (auto program : module.getOps<exec::ProgramOp>())
    llvm::append_range(functions, program.getOps<exec::FunctionOp>());
  return functions;
}

} // namespace epl::codegen
