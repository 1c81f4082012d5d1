// What differs between the targets above the level of a kernel's code.

#ifndef EPL_LIB_CODEGEN_TARGET_H
#define EPL_LIB_CODEGEN_TARGET_H

#include "mlir/IR/BuiltinOps.h"

namespace epl::codegen {

struct Target {
  bool isGpu;
  /// Fusion may cost parallelism, but no more than leaves this many tasks.
  int64_t minTasks;
  /// Of one task: a part of a thread's stack, or of a block's shared memory.
  int64_t maxPrivateBytes;
  /// How many partial results a sum down columns may keep apart.
  int64_t maxChunks;
};

inline constexpr Target cpuTarget{false, 8, 256 << 10, 32};
inline constexpr Target gpuTarget{true, 256, 32 << 10, 512};

/// On a module that is being compiled for GPUs.
inline constexpr llvm::StringLiteral gpuAttrName = "exec.gpu";

inline const Target &targetOf(mlir::Operation *op) {
  while (!mlir::isa<mlir::ModuleOp>(op))
    op = op->getParentOp();
  return op->hasAttr(gpuAttrName) ? gpuTarget : cpuTarget;
}

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_TARGET_H
