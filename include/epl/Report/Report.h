// The report on a parallel model.

#ifndef EPL_REPORT_REPORT_H
#define EPL_REPORT_REPORT_H

#include "mlir/IR/BuiltinOps.h"

namespace epl {

enum class ReportFormat : uint8_t { Text, Json, Html };
/// Lowers the module, and tells what each device will compute, send and hold,
/// and how long that will take.
mlir::FailureOr<std::string> report(mlir::ModuleOp module, ReportFormat format);

} // namespace epl

#endif // EPL_REPORT_REPORT_H
