// Fits a chosen mesh to the devices of a cluster.

#ifndef EPL_LIB_PLANNER_BALANCE_H
#define EPL_LIB_PLANNER_BALANCE_H

#include "Placement.h"

namespace epl {

/// Fills in what `config` leaves open of: the placement, the stages' speeds,
/// the replicas' shares and the number of buckets. What the devices or the
/// model do not suit is left for the passes to report.
Config fitToCluster(mlir::ModuleOp source, Config config,
                    const Cluster &cluster);

} // namespace epl

#endif // EPL_LIB_PLANNER_BALANCE_H
