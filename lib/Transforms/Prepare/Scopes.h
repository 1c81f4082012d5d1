// From scopes and config to a mesh.

#ifndef EPL_LIB_TRANSFORMS_PREPARE_SCOPES_H
#define EPL_LIB_TRANSFORMS_PREPARE_SCOPES_H

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Support/Config.h"

namespace epl {

/// Dissolves the scopes into places on their operations, and gives the model
/// its mesh and stages.
mlir::LogicalResult arrangeDevices(ModelOp model, const Config &config);

/// Groups the replicas as `expert.device_count` says, or reports why not.
mlir::LogicalResult addExpertAxes(ModelOp model, const Config &config);

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_PREPARE_SCOPES_H
