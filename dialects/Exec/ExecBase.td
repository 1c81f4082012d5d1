// The enumerations and the interface of the exec dialect.

#ifndef EPL_EXEC_BASE
#define EPL_EXEC_BASE

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

class Exec_Enum<string name, string summary, list<string> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
        I32EnumAttrCase<cases[i], i, !tolower(cases[i])>)> {
  let cppNamespace = "::epl::exec";
}

// An epl.function's purposes, in their order, and one more.
def Exec_Purpose : Exec_Enum<"Purpose", "purpose of a function",
  ["Train", "Evaluate", "Predict", "Check", "Calibrate", "Setup"]>;
def Exec_NestKind : Exec_Enum<"NestKind", "kind of nest", ["Assign", "Reduce", "Scatter", "Scan"]>;

def Exec_LibraryCall : OpInterface<"LibraryCall"> {
  let cppNamespace = "::epl::exec";
  let description = [{ Work that the runtime hands to a library. }];
  let methods = [
    InterfaceMethod<"The views that it reads.", "::mlir::OperandRange", "getInputs">,
    InterfaceMethod<"The views that it writes.", "::mlir::OperandRange", "getOutputs">,
    InterfaceMethod<"Its temporary memory, or null.", "::mlir::Value", "getWorkspace">,
    InterfaceMethod<"Those of the operation that it was made from.", "uint64_t", "getFlops">,
  ];
  let extraClassDeclaration = [{
    /// Its name in the manifest.
    ::llvm::StringRef getRoutine() { return getOperation()->getName().stripDialect(); }
  }];
}

#endif // EPL_EXEC_BASE
