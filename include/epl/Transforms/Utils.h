// What passes ask of a model and its config.

#ifndef EPL_TRANSFORMS_UTILS_H
#define EPL_TRANSFORMS_UTILS_H

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Support/Config.h"

namespace epl {

/// How many micro-batches each replica takes. Empty if they take equal numbers.
inline std::vector<int64_t> sharesOf(const Config &config) {
  return config.getIntegers("pipeline.replica_shares");
}
inline int64_t maxShareOf(const Config &config, int64_t microBatches) {
  std::vector<int64_t> shares = sharesOf(config);
  return shares.empty() ? microBatches : *llvm::max_element(shares);
}

/// Holds the config's lists for stages, replicas and ranks against the mesh.
mlir::LogicalResult checkDeviceLists(ModelOp model, const Config &config);

/// The type that matmuls take.
mlir::Type factorType(const Config &config, mlir::MLIRContext *context);

inline bool checksGradients(const Config &config) {
  return config.getFlag("gradient_checkpoint.check_gradients") &&
         !config.get("gradient_checkpoint.type").empty();
}

/// Runs `transform` on the module's model, if that is in one of these forms.
mlir::LogicalResult
transformModel(mlir::ModuleOp module, llvm::StringRef pass,
               llvm::ArrayRef<Form> forms,
               llvm::function_ref<mlir::LogicalResult(ModelOp)> transform);

/// The same for a model in local form whose stages are not yet outlined.
mlir::LogicalResult transformLocalModel(
    mlir::ModuleOp module, llvm::StringRef pass,
    llvm::function_ref<mlir::LogicalResult(ModelOp, const Config &)> transform);

/// Bounds the schedules' tables.
inline constexpr int64_t maxMicroBatches = 1 << 16;

/// Matmuls and table lookups: the work by which a model is split and cut.
inline bool isHeavy(mlir::Operation *op) {
  auto math = llvm::dyn_cast<nn::MathOpInterface>(op);
  return llvm::isa<nn::GatherOp>(op) ||
         (math && math.getPrecision() == nn::Precision::Reduced);
}

/// The runs of rows that stages hand to their devices. A micro-batch takes a
/// part of each, so that every device has its share of it.
int64_t countRunsOfRows(ModelOp model, bool colocated);

/// Adds the keys that are stored in the model to `config`.
mlir::LogicalResult readConfig(ModelOp model, Config &config);

/// Replaces a composite by its parts, and returns the first of them.
mlir::Operation *decompose(nn::CompositeOpInterface composite);

} // namespace epl

#endif // EPL_TRANSFORMS_UTILS_H
