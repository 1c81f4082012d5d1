// Every pass, and the pipeline behind --parallelize.

#ifndef EPL_TRANSFORMS_PASSES_H
#define EPL_TRANSFORMS_PASSES_H

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Support/Config.h"
#include "mlir/Pass/Pass.h"

namespace epl {

#define GEN_PASS_DECL
#include "epl/Transforms/Passes.h.inc"

std::unique_ptr<mlir::Pass> createConfigure(Config options);

void buildParallelizePipeline(mlir::OpPassManager &passes, Config options);
void registerParallelizePipeline();

/// Runs `transform` on the module's model, if that is in one of these forms.
mlir::LogicalResult
transformModel(mlir::ModuleOp module, llvm::StringRef pass,
               llvm::ArrayRef<Form> forms,
               llvm::function_ref<mlir::LogicalResult(ModelOp)> transform);

/// Bounds the schedules' tables.
inline constexpr int64_t mostMicroBatches = 1 << 16;

/// Products and table lookups: the work by which a model is split and cut.
inline bool isHeavy(mlir::Operation *op) {
  auto math = llvm::dyn_cast<nn::MathOpInterface>(op);
  return llvm::isa<nn::GatherOp>(op) ||
         (math && math.getPrecision() == nn::Precision::Reduced);
}

/// Adds the keys that are stored in the model to `config`.
mlir::LogicalResult readConfig(ModelOp model, Config &config);

/// Replaces a composite by its parts, and returns the first of them.
mlir::Operation *decompose(nn::CompositeOpInterface composite);

} // namespace epl

#endif // EPL_TRANSFORMS_PASSES_H
