// Registration and verifiers of the exec dialect.

#include "epl/Dialect/Exec/Ops.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "epl/Dialect/Exec/Dialect.cpp.inc"
#include "epl/Dialect/Exec/Enums.cpp.inc"
#include "epl/Dialect/Exec/Interfaces.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "epl/Dialect/Exec/Types.cpp.inc"

#define GET_OP_CLASSES
#include "epl/Dialect/Exec/Ops.cpp.inc"

namespace epl::exec {

void ExecDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "epl/Dialect/Exec/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "epl/Dialect/Exec/Ops.cpp.inc"
      >();
}

Value rootOf(Value memory) {
  while (auto view = memory.getDefiningOp<ViewOp>())
    memory = view.getSource();
  return memory;
}

LogicalResult GlobalOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *global = symbols.lookupNearestSymbolFrom(*this, getNameAttr());
  Type type;
  if (auto state = dyn_cast_if_present<StateOp>(global))
    type = state.getType();
  else if (auto cache = dyn_cast_if_present<CacheOp>(global))
    type = cache.getType();
  else if (auto constant = dyn_cast_if_present<ConstantOp>(global))
    type = constant.getValue().getType();
  else
    return emitOpError() << "names " << getNameAttr()
                         << ", which is no state or constant";
  if (bytesOf(type) != bytesOf(getType()))
    return emitOpError() << "takes " << bytesOf(getType()) << " bytes of "
                         << getNameAttr() << ", which has " << bytesOf(type);
  return success();
}

LogicalResult ViewOp::verify() {
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  if (failed(getType().getStridesAndOffset(strides, offset)) || offset != 0 ||
      llvm::any_of(strides, [](int64_t stride) { return stride < 0; }))
    return emitOpError("needs static strides from 0 up, and no offset");
  auto start = static_cast<int64_t>(getStart());
  int64_t last = start;
  for (auto [size, stride] : llvm::zip(getType().getShape(), strides))
    last += (size - 1) * stride;
  int64_t count = getSource().getType().getNumElements();
  if (start < 0 || last >= count)
    return emitOpError() << "reaches from element " << start << " to " << last
                         << " of " << count;
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(
      *this, getKernelAttr());
  if (!kernel)
    return emitOpError() << "names " << getKernelAttr()
                         << ", which is no kernel";
  if (!llvm::all_equal(llvm::map_range(getBuffers().getTypes(), isOnHost)))
    return emitOpError("mixes the device's memory with the host's");
  // A kernel is the same in either space.
  SmallVector<Type> passed;
  for (Type buffer : getBuffers().getTypes())
    passed.push_back(
        MemRefType::Builder(cast<MemRefType>(buffer)).setMemorySpace({}));
  passed.push_back(IndexType::get(getContext()));
  if (kernel.getArgumentTypes() != ArrayRef(passed))
    return emitOpError() << "passes (" << passed << ") to a kernel that takes ("
                         << kernel.getArgumentTypes() << ")";
  return success();
}

static LogicalResult verifyAwaited(Operation *collective) {
  if (collective->hasOneUse())
    return success();
  return collective->emitOpError("must be waited for exactly once");
}

LogicalResult AllReduceOp::verify() { return verifyAwaited(*this); }

int64_t ranksAlong(Operation *op, StringRef axis) {
  auto function = op->getParentOfType<FunctionOp>();
  ProgramOp program = function.getParentOp();
  if (axis == splitAxis &&
      function.getStage() < program.getTensorParallelSizes().size())
    return program.getTensorParallelSizes()[function.getStage()];
  return program.getMesh().getSize(axis);
}

template <typename Op>
static LogicalResult verifyExchange(Op op, Value part, Value whole,
                                    int64_t parts) {
  if (bytesOf(part.getType()) * parts != bytesOf(whole.getType()))
    return op.emitOpError() << "needs room for exactly " << parts << " parts";
  return verifyAwaited(op);
}

LogicalResult AllGatherOp::verify() {
  return verifyExchange(*this, getSource(), getMemory(),
                        ranksAlong(*this, getAxis()));
}

LogicalResult ReduceScatterOp::verify() {
  return verifyExchange(*this, getMemory(), getSource(),
                        ranksAlong(*this, getAxis()));
}

LogicalResult CopyOp::verify() {
  if (isOnHost(getSource().getType()) == isOnHost(getMemory().getType()) ||
      bytesOf(getSource().getType()) != bytesOf(getMemory().getType()))
    return emitOpError("needs as many bytes on the host as on the device");
  return verifyAwaited(*this);
}

LogicalResult AllToAllOp::verify() {
  if (getSource().getType() != getMemory().getType())
    return emitOpError("needs a source and a target of one type");
  return verifyAwaited(*this);
}

} // namespace epl::exec
