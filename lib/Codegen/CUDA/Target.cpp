// The CUDA target: the order of its passes, and its kernels' schedules.

#include "../Kernel/Cost.h"
#include "Blocks.h"
#include "epl/Codegen/Passes.h"
#include "epl/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace epl::codegen {
namespace cuda {
namespace {

/// Lets the approximate instructions compute what is only ever rounded to 16
/// bits, or summed down columns beside that. Their tanh is good to 2^-11, which
/// is enough for bf16 but not for f16.
void allowApproximations(const Nest &nest) {
  // The most bits of each value's mantissa that any result keeps.
  constexpr int allBits = 24;
  DenseMap<Value, int> keptBits;
  for (Operation &op : llvm::reverse(*nest.op.getBody())) {
    int bits = allBits;
    if (auto rounding = dyn_cast<arith::TruncFOp>(op))
      bits = static_cast<int>(
          cast<FloatType>(rounding.getType()).getFPMantissaWidth());
    else if (isa<exec::SumColumnsOp>(op))
      bits = 0;
    else if (auto store = dyn_cast<exec::StoreOp>(op))
      bits = isPrivate(store.getBuffer()) && store.getBuffer().hasOneUse()
                 ? 0
                 : allBits;
    else if (op.getResult(0).getType().isF32())
      bits = keptBits.lookup(op.getResult(0));
    for (Value operand : op.getOperands())
      keptBits[operand] = std::max(keptBits.lookup(operand), bits);

    constexpr int bf16Bits = 8;
    if (bits > 0 &&
        (isa<math::TanhOp>(op)
             ? bits <= bf16Bits
             : bits < allBits && isa<math::ExpOp, arith::DivFOp>(op)))
      op.setAttr("fastmath", arith::FastMathFlagsAttr::get(
                                 op.getContext(), arith::FastMathFlags::afn));
  }
}

int64_t serialStepsOf(const Nest &nest, const Grid &grid, const Walk &walk) {
  int64_t results = walk.alongRows ? 1 : walk.lanes;
  int64_t team = nest.columns > 0 ? 1 : walk.team;
  return grid.rounds *
         llvm::divideCeilSigned(grid.shareOf(nest.parallel.range) * team,
                                grid.threads * results) *
         llvm::divideCeilSigned(nest.serial.range, team * walk.lanes / results);
}

struct CudaTarget : Target {
  CudaTarget()
      : Target({.isGpu = true,
                .minTasks = 256,
                .maxPrivateBytes = 32 << 10,
                .maxChunks = 512,
                .alignment = 256,
                .hasPoolingLibrary = false}) {}

  void addTensorPasses(OpPassManager &passes) const override {
    // Needs the cross-entropy whole.
    passes.addPass(createHoistLossWeights());
    passes.addPass(createDecompose({nn::KeptUntil::Fusion}));
    // Needs the sum over a group of heads in one stage.
    passes.addPass(createPrepareAttention());
    passes.addPass(createSelectAttention());
    // The patterns below ask for a value's users, so all must be seen.
    passes.addPass(createCSEPass());
    passes.addPass(createSinkConcats());
    // Needs the 1 x 1 convolutions as such.
    passes.addPass(createRoundResiduals());
    // Makes 1 x 1 convolutions, which become matmuls below.
    passes.addPass(createFoldConvStrides());
    // Takes its matmuls before the next passes pad, fuse or merge them.
    passes.addPass(createSelectFp8Matmuls());
    // An epilogue needs aligned sizes.
    passes.addPass(createPadMatmuls());
    // Its chunks then share one padded weight and gradient.
    passes.addPass(createChunkLogits());
    passes.addPass(createSelectLibraryCalls());
    // Merges the biases too, once they are operands.
    passes.addPass(createMergeMatmuls());
    passes.addPass(createMergeMatmulGradients());
    passes.addPass(createSortScatters());
    passes.addPass(createSplitColumnSums());
    passes.addPass(createSplitReductions());
    passes.addPass(createCSEPass());
  }

  void addKernelPasses(OpPassManager &passes) const override {
    // Before fusion, so that each copy joins its weight's update.
    passes.addPass(createCacheWeightCopies());
    passes.addPass(createFuseNests());
    // Before anything overwrites the operands that it keeps for longer.
    passes.addPass(createDelayWeightGradients());
    passes.addPass(createShareMemory());
    // The steps that it marks must already be fused, and have their memory.
    passes.addPass(createHoistGradientSums());
    // Needs to know what takes shared memory.
    passes.addPass(createScheduleKernels());
    passes.addPass(createEmitKernels());
    passes.addPass(createMergeLaunches());
  }

  // cuBLASLt's guide recommends 32 MiB for Hopper. A convolution needs room for
  // f32 copies of its tensors, and then for cuDNN's algorithm.
  int64_t workspaceBytes(StringRef routine, int64_t viewBytes) const override {
    constexpr int64_t mib = 1 << 20;
    if (routine == "sort")
      return 0;
    if (routine.ends_with("matmul"))
      return viewBytes < mib / 4 ? 0 : std::min(8 * viewBytes, 32 * mib);
    return 2 * viewBytes + std::min(16 * viewBytes + mib, 256 * mib);
  }

  // It keeps the smallest tasks, and groups them into blocks.
  int64_t chooseTasks(const Kernel &kernel) const override {
    return kernel.tasks;
  }

  void schedule(const Kernel &kernel) const override {
    Grid grid = chooseGrid(kernel);
    grid.attachTo(kernel);
    KernelCost cost = countCost(kernel);
    int64_t maxWork = std::ranges::max(kernel.nests, {}, &Nest::work).work();
    for (const Nest &nest : kernel.nests) {
      Walk walk = chooseWalk(nest, grid);
      walk.attachTo(nest);
      allowApproximations(nest);
      cost.serialSteps += serialStepsOf(nest, grid, walk);
      if (nest.work() < maxWork)
        continue;
      if (nest.columns > 0 ||
          (nest.kind == Nest::Kind::Reduce && !walk.alongRows))
        cost.pattern = MemoryPattern::ColumnSums;
      else if (walk.lanes == 1 && cost.pattern == MemoryPattern::Streaming)
        cost.pattern = MemoryPattern::Unvectorised;
    }
    cost.attachTo(kernel.op);
  }

  int64_t emit(const Kernel &kernel, KernelBody &body) const override {
    emitKernel(kernel, body);
    return Grid::of(kernel).blocks();
  }
};

} // namespace
} // namespace cuda

const Target &cudaTarget() {
  static const cuda::CudaTarget target;
  return target;
}

} // namespace epl::codegen
