// Holds a plan to cluster.memory_limit, and to its devices' memory.

#ifndef EPL_LIB_PLANNER_MEMORYLIMIT_H
#define EPL_LIB_PLANNER_MEMORYLIMIT_H

#include "Trial.h"

namespace epl {

/// The least that each stage of a partitioned model must recompute to fit. If
/// nothing is enough, the error names options that would be, tried on `source`.
mlir::FailureOr<llvm::SmallVector<int64_t>>
fitMemoryLimit(mlir::ModuleOp source, mlir::ModuleOp partitioned,
               const Config &config);

/// The error on the fullest stage of a plan that does not fit.
mlir::InFlightDiagnostic reportExcess(mlir::Location loc,
                                      const Figures &figures,
                                      llvm::StringRef opening = "");

} // namespace epl

#endif // EPL_LIB_PLANNER_MEMORYLIMIT_H
