// Attributes that compilation carries to the runtime's driver. See
// docs/program-format.md.

#ifndef EPL_DIALECT_EPL_REPORTING_H
#define EPL_DIALECT_EPL_REPORTING_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// On a model: for some outputs, by name, how their values are logged.
inline constexpr llvm::StringLiteral collectionsAttrName = "epl.collections";
/// On a model: for some outputs of `evaluate`, their value over all batches.
inline constexpr llvm::StringLiteral totalsAttrName = "epl.totals";
/// On an optimizer: `factors` of its rate at some `steps`.
inline constexpr llvm::StringLiteral scheduleAttrName = "epl.schedule";
/// On an `exec.program`: the manifest's entries for all of those.
inline constexpr llvm::StringLiteral reportingAttrName = "epl.reporting";

/// Empty unless the output is in a collection.
llvm::StringRef collectionOf(OutputOp output);

/// Whether an output of that collection serves a metric.
bool servesMetric(llvm::StringRef collection);

mlir::DictionaryAttr reportingOf(ModelOp model);

/// None if the attribute is not one of the above, on its operation.
std::optional<mlir::LogicalResult>
verifyReporting(mlir::Operation *op, mlir::NamedAttribute attribute);

} // namespace epl

#endif // EPL_DIALECT_EPL_REPORTING_H
