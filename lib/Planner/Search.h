// auto.auto_parallel: the fastest layout that fits.

#ifndef EPL_LIB_PLANNER_SEARCH_H
#define EPL_LIB_PLANNER_SEARCH_H

#include "Placement.h"

namespace epl {

/// Returns `config` with what it left open filled in, and remarks on the
/// choice.
mlir::FailureOr<Config> chooseLayout(mlir::ModuleOp source,
                                     const Config &config,
                                     const Cluster &cluster);

} // namespace epl

#endif // EPL_LIB_PLANNER_SEARCH_H
