// --parallelize with its choices, and the report on what comes of them.

#ifndef EPL_PLANNER_PLANNER_H
#define EPL_PLANNER_PLANNER_H

#include "mlir/IR/BuiltinOps.h"

namespace epl {

void registerParallelizePipeline();

enum class ReportFormat : uint8_t { Text, Json, Html };
/// Lowers the module, and tells what each device will compute, send and hold,
/// and how long that will take.
mlir::FailureOr<std::string> report(mlir::ModuleOp module, ReportFormat format);

} // namespace epl

#endif // EPL_PLANNER_PLANNER_H
