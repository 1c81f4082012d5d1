// What the back end's passes ask of a target. Each has a folder of its own.

#ifndef EPL_LIB_CODEGEN_TARGET_H
#define EPL_LIB_CODEGEN_TARGET_H

#include "epl/Dialect/Exec/Ops.h"

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace epl::codegen {

struct Kernel;
struct KernelBody;

class Target {
public:
  struct Traits {
    /// Whether many threads run each task, so that a few tasks fill no device
    /// and a launch costs more than a barrier.
    bool isGpu;
    /// Fusion may cost parallelism, but no more than leaves this many tasks.
    int64_t minTasks;
    /// Of one task: a part of a thread's stack, or of a block's shared memory.
    int64_t maxPrivateBytes;
    /// How many partial results a sum down columns may keep apart.
    int64_t maxChunks;
    /// Of each buffer in the arena, in bytes.
    int64_t alignment;
    /// Otherwise pooling is a generated kernel.
    bool hasPoolingLibrary;
  };

  explicit Target(const Traits &traits) : traits(traits) {}
  virtual ~Target() = default;

  /// Adds the passes that take a local model up to bufferization.
  virtual void addTensorPasses(mlir::OpPassManager &passes) const = 0;
  /// Adds the passes from there up to memory planning.
  virtual void addKernelPasses(mlir::OpPassManager &passes) const = 0;

  /// The arena's part for a call whose views hold so many bytes.
  virtual int64_t workspaceBytes(llvm::StringRef routine,
                                 int64_t viewBytes) const = 0;

  /// The divisor of the kernel's tasks to run it with.
  virtual int64_t chooseTasks(const Kernel &kernel) const = 0;
  /// Writes its choices, and the kernel's cost, into attributes.
  virtual void schedule(const Kernel &kernel) const = 0;
  /// Fills in the function of a scheduled kernel. Returns its launch's tasks.
  virtual int64_t emit(const Kernel &kernel, KernelBody &body) const = 0;

  const Traits traits;
};

const Target &cpuTarget();
const Target &cudaTarget();

/// On a module that is being compiled for GPUs.
inline constexpr llvm::StringLiteral gpuAttrName = "exec.gpu";

/// The target of the module that holds `op`.
inline const Target &targetOf(mlir::Operation *op) {
  while (!mlir::isa<mlir::ModuleOp>(op))
    op = op->getParentOp();
  return op->hasAttr(gpuAttrName) ? cudaTarget() : cpuTarget();
}

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_TARGET_H
