// Compiles copies of a model in silence, to see what a choice really comes to.

#ifndef EPL_LIB_PLANNER_TRIAL_H
#define EPL_LIB_PLANNER_TRIAL_H

#include "epl/Codegen/Codegen.h"
#include "epl/Support/Config.h"

namespace epl {

/// A copy of a source model, partitioned. Null if the options do not suit it.
mlir::OwningOpRef<mlir::ModuleOp> tryPartition(mlir::ModuleOp source,
                                               const Config &options);

/// Each stage's memory, were a partitioned model to recompute these `amounts`.
/// Empty if it does not compile.
std::vector<codegen::MemoryUse> tryMemory(mlir::ModuleOp partitioned,
                                          llvm::ArrayRef<int64_t> amounts);

} // namespace epl

#endif // EPL_LIB_PLANNER_TRIAL_H
