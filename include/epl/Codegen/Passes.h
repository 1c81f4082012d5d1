// The passes of the back end.

#ifndef EPL_CODEGEN_PASSES_H
#define EPL_CODEGEN_PASSES_H

#include "epl/Dialect/Exec/Ops.h"
#include "epl/Dialect/Fused/Ops.h"
#include "mlir/Pass/Pass.h"

namespace epl {

#define GEN_PASS_DECL
#include "epl/Codegen/Passes.h.inc"

} // namespace epl

#endif // EPL_CODEGEN_PASSES_H
