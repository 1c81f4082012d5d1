// The enumerations of the fused dialect.

#ifndef EPL_FUSED_ENUMS
#define EPL_FUSED_ENUMS

include "mlir/IR/EnumAttr.td"

def Fused_Epilogue : I32EnumAttr<"Epilogue", "epilogue of a matmul", [
    I32EnumAttrCase<"None", 0, "none">, I32EnumAttrCase<"Relu", 1, "relu">,
    I32EnumAttrCase<"Gelu", 2, "gelu">, I32EnumAttrCase<"GeluGrad", 3, "gelu_grad">]> {
  let cppNamespace = "::epl::fused";
}

#endif // EPL_FUSED_ENUMS
