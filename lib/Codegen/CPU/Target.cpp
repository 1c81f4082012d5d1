// The CPU target: the order of its passes, and its kernels' schedules.

#include "../Kernel/Cost.h"
#include "Backend.h"
#include "epl/Codegen/Passes.h"
#include "epl/Transforms/Passes.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace epl::codegen {
namespace cpu {

/// On a nest: the counter (0 for `i`), unit and extent of each loop.
constexpr StringLiteral loopsAttrName = "cpu.loops";

SmallVector<Loop> scheduledLoopsOf(const Nest &nest) {
  SmallVector<Loop> loops;
  auto numbers = nest.op->getAttrOfType<DenseI64ArrayAttr>(loopsAttrName);
  for (int64_t at = 0; at + 2 < numbers.size(); at += 3)
    loops.push_back(
        {numbers[at] == ParallelCounter ? nest.parallel : nest.serial,
         numbers[at + 1], numbers[at + 2]});
  return loops;
}

namespace {

struct CpuTarget : Target {
  CpuTarget()
      : Target({.isGpu = false,
                .minTasks = 8,
                .maxPrivateBytes = 256 << 10,
                .maxChunks = 32,
                .alignment = 64,
                .hasPoolingLibrary = true}) {}

  void addTensorPasses(OpPassManager &passes) const override {
    // Composites have given their gradients; fusion does the rest of their job.
    passes.addPass(createDecompose({nn::KeptUntil::Fusion}));
    // Needs the sum over a group of heads in one stage.
    passes.addPass(createPrepareAttention());
    passes.addPass(createSplitReductions());
    // What is stored depends on a value's users, so all must be seen.
    passes.addPass(createCSEPass());
    // Its copies are equal on purpose, so no CSE follows.
    passes.addPass(createWidenLibraryCalls());
  }

  void addKernelPasses(OpPassManager &passes) const override {
    passes.addPass(createFuseNests());
    passes.addPass(createShareMemory());
    // The steps that it marks must already be fused, and have their memory.
    passes.addPass(createHoistGradientSums());
    passes.addPass(createScheduleKernels());
    passes.addPass(createEmitKernels());
  }

  /// Its library's scratch depends on the number of threads, which only the
  /// runtime knows.
  int64_t workspaceBytes(StringRef, int64_t) const override { return 0; }

  int64_t chooseTasks(const Kernel &kernel) const override {
    return chooseTasksForThreads(kernel);
  }

  void schedule(const Kernel &kernel) const override {
    for (const Nest &nest : kernel.nests) {
      SmallVector<int64_t> numbers;
      for (Loop loop : loopsOf(nest, kernel.tasks))
        numbers.append({loop.counter.id, loop.unit, loop.extent});
      nest.op->setDiscardableAttr(
          loopsAttrName, DenseI64ArrayAttr::get(nest.op.getContext(), numbers));
    }
    countCost(kernel).attachTo(kernel.op);
  }

  int64_t emit(const Kernel &kernel, KernelBody &body) const override {
    emitKernel(kernel, body);
    return kernel.tasks;
  }
};

} // namespace
} // namespace cpu

const Target &cpuTarget() {
  static const cpu::CpuTarget target;
  return target;
}

} // namespace epl::codegen
