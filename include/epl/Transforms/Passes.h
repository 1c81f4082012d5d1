// The passes of --parallelize, and their pipelines.

#ifndef EPL_TRANSFORMS_PASSES_H
#define EPL_TRANSFORMS_PASSES_H

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Support/Config.h"
#include "mlir/Pass/Pass.h"

namespace epl {

#define GEN_PASS_DECL
#include "epl/Transforms/Passes.h.inc"

std::unique_ptr<mlir::Pass> createConfigure(Config options);

/// The first half of --parallelize: from a source model to one device's step.
void buildPartitionPipeline(mlir::OpPassManager &passes, Config options);
/// The second half, with the `amounts` of --epl-rematerialize.
void buildMemoryPipeline(mlir::OpPassManager &passes,
                         llvm::ArrayRef<int64_t> amounts);

/// For each stage, the largest of those amounts that changes anything.
llvm::SmallVector<int64_t> maxRecomputation(ModelOp model,
                                            const Config &config);

} // namespace epl

#endif // EPL_TRANSFORMS_PASSES_H
