// Compiles copies of a model in silence, to see what a choice really comes to.

#ifndef EPL_LIB_PLANNER_TRIAL_H
#define EPL_LIB_PLANNER_TRIAL_H

#include "Figures.h"

namespace epl {

/// While it lives, diagnostics go nowhere.
struct Silence : mlir::ScopedDiagnosticHandler {
  explicit Silence(mlir::MLIRContext *context)
      : ScopedDiagnosticHandler(context, [](mlir::Diagnostic &) {}) {}
};

/// A copy of a source model, partitioned. Null if the options do not suit it.
mlir::OwningOpRef<mlir::ModuleOp> tryPartition(mlir::ModuleOp source,
                                               const Config &options);

/// The ranks that these options give a source model, if they suit it.
std::optional<Grid> tryGrid(mlir::ModuleOp source, const Config &options);

/// A partitioned model's figures, were it to recompute these `amounts`.
std::optional<Figures> tryAmounts(mlir::ModuleOp partitioned,
                                  llvm::ArrayRef<int64_t> amounts,
                                  bool forecasts = false);

/// A source model's figures, with all the recomputation that the options allow.
std::optional<Figures> tryOptions(mlir::ModuleOp source, const Config &options,
                                  bool forecasts);

/// The bytes that each stage may use, by cluster.memory_limit and by its
/// devices.
llvm::SmallVector<int64_t> limitsOf(const Figures &figures);

/// The stage that is fullest for its limit, and by what factor.
std::pair<size_t, double> findFullest(const Figures &figures);

} // namespace epl

#endif // EPL_LIB_PLANNER_TRIAL_H
