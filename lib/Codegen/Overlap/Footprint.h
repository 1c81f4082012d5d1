// What steps touch, for the passes that move them past each other.

#ifndef EPL_LIB_CODEGEN_OVERLAP_FOOTPRINT_H
#define EPL_LIB_CODEGEN_OVERLAP_FOOTPRINT_H

#include "../Kernel/Buffers.h"

namespace epl::codegen {

/// The outermost buffer or global that some memory lies in.
inline mlir::Value containerOf(mlir::Value memory) {
  memory = exec::rootOf(memory);
  while (mlir::Value parent = parentOf(memory))
    memory = exec::rootOf(parent);
  return memory;
}

/// The memory that some steps read and write.
class Footprint {
public:
  void add(mlir::Operation *step) {
    for (auto [buffer, writes] : usesOf(step))
      written[containerOf(buffer)] |= writes;
  }

  /// Whether the step must keep its order with one of them.
  bool conflictsWith(mlir::Operation *step) const {
    return llvm::any_of(usesOf(step), [&](auto use) {
      auto found = written.find(containerOf(use.first));
      return found != written.end() && (use.second || found->second);
    });
  }

private:
  llvm::DenseMap<mlir::Value, bool> written;
};

inline llvm::SmallVector<mlir::Operation *> stepsOf(exec::FunctionOp function) {
  return llvm::filter_to_vector(
      llvm::make_pointer_range(function.getOps()),
      [](mlir::Operation *op) { return !isDeclaration(op); });
}

/// The transfer that a step waits for, or else the step itself.
inline mlir::Operation *startOf(mlir::Operation *step) {
  auto wait = llvm::dyn_cast<exec::WaitOp>(step);
  return wait ? wait.getEvent().getDefiningOp() : step;
}

/// The axis of a collective or of the wait for one; otherwise empty.
inline llvm::StringRef axisOf(mlir::Operation *step) {
  mlir::Operation *start = startOf(step);
  auto axis = start->getAttrOfType<mlir::StringAttr>("axis");
  return axis && start->getNumResults() == 1 ? axis.getValue() : "";
}

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_OVERLAP_FOOTPRINT_H
