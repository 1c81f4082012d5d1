// The order of the passes in --parallelize, and why.

#include "epl/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace epl {

static void addCleanup(OpPassManager &passes) {
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

void buildPartitionPipeline(OpPassManager &passes, Config options) {
  passes.addPass(createConfigure(std::move(options)));
  // Needs dropout whole, to leave it out.
  passes.addPass(createDeriveEvaluation());
  // Needs batch norm whole, and leaves evaluation alone.
  passes.addPass(createDivideBatchNorm());
  passes.addPass(createDecompose({nn::KeptUntil::Differentiation}));
  // Folds transposes into matmuls, so that gradients inherit none.
  addCleanup(passes);
  // Needs dropout apart, so that each element keeps its position.
  passes.addPass(createHoistSlices());
  addCleanup(passes);
  // Needs the loss without its gradient, and means whole.
  passes.addPass(createDivideStatistics());
  // Weighs the matmuls as they will run.
  passes.addPass(createAssignStages());
  // Needs the stages' widths.
  passes.addPass(createUnfuseMatmuls());
  // Needs means whole, to divide them by the real rows.
  passes.addPass(createMaskPadding());

  // Global shapes make norms and means right by construction.
  passes.addPass(createDifferentiate());
  passes.addPass(createDecompose({nn::KeptUntil::Layouts}));
  addCleanup(passes);

  // No cleanup from here until the stages are apart: it would merge values that
  // lie in different stages or layouts.
  passes.addPass(createInsertTransfers());
  // Each axis sees one device's program of the axes before it. Sums are
  // resolved in the opposite order, so a gradient is accumulated before it is
  // sent.
  for (StringRef axis : {dataAxis, splitAxis, microAxis, expertAxis}) {
    // Attention's heads and rows are final by now, and the experts' rows not
    // yet sorted.
    if (axis == expertAxis)
      passes.addPass(createDivideSequences());
    passes.addPass(createPropagateLayouts({axis.str()}));
    passes.addPass(createInsertCollectives());
    passes.addPass(createLocalize());
  }
  // Sorted rows could not be divided any further.
  passes.addPass(createRouteRows());
  passes.addPass(createShareMicroBatches());
  // Last, since no further axis could divide both of a transfer's ends alike.
  passes.addPass(createShardTransfers());
}

// These passes see one device's shapes and collectives, so each serves every
// layout alike.
void buildMemoryPipeline(OpPassManager &passes, ArrayRef<int64_t> amounts) {
  // First, so that the passes after it treat the copies like any other work.
  passes.addPass(createRematerialize({llvm::to_vector(amounts)}));
  passes.addPass(createShardState());
  passes.addPass(createBucketGradients());
  // Rounds a weight before ZeRO gathers it.
  passes.addPass(createMixPrecision());
  passes.addPass(createCompressGradients());
  // Takes what the two passes above have left in f32.
  passes.addPass(createNarrowTraffic());
  passes.addPass(createOffload());
  // Repeats whatever the passes above have put between a weight and its use.
  passes.addPass(createFetchWeights());
  passes.addPass(createOutlineStages());
  addCleanup(passes);
  passes.addPass(createVerifySchedule());
}

} // namespace epl
