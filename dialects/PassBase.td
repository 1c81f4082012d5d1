// What all of EPL's passes share.

#ifndef EPL_PASS_BASE
#define EPL_PASS_BASE

include "mlir/Pass/PassBase.td"

class EPL_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::epl::EPLDialect"];
}

#endif // EPL_PASS_BASE
