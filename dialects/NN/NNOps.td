// The operations of the nn dialect, a file for each family.

#ifndef EPL_NN_OPS
#define EPL_NN_OPS

include "NN/NNBase.td"

// What an operation declares beside its syntax. `methods` lists the methods of
// MathOpInterface that it writes in C++; the fields give the others in place.
class NN_Op<string mnemonic, list<Trait> traits = [],
            list<string> methods = ["buildGradient"]>
    : Op<NN_Dialect, mnemonic, !listconcat(traits, [Pure, NN_MathOpInterface])> {
  string precision = "Any";
  // C++ expressions. An empty one leaves the method to the .cpp file.
  string factors = "";
  string flops = "0";
  string linear = "false";
  code declarations = "";

  let hasVerifier = 1;
  let extraClassDeclaration =
    "::epl::nn::Precision getPrecision() { return Precision::" # precision # "; }\n"
    # "IndexFactors getIndexFactors()"
    # !if(!empty(factors), ";\n", "{ return " # factors # "; }\n")
    # "int64_t getFlops()" # !if(!empty(flops), ";\n", "{ return " # flops # "; }\n")
    # "bool isLinearIn(::llvm::ArrayRef<unsigned> operands) { return " # linear # "; }\n"
    # !if(!empty(!filter(m, methods, !eq(m, "buildGradient"))), "",
          "::mlir::Value buildGradient(MathBuilder &b, unsigned operand, ::mlir::Value grad);\n")
    # !if(!empty(!filter(m, methods, !eq(m, "hasGradient"))), "",
          "bool hasGradient(unsigned operand);\n")
    # declarations;
}

class NN_Composite<list<string> methods = []>
    : DeclareOpInterfaceMethods<NN_CompositeOpInterface, methods>;

defvar NN_Arrow = " attr-dict `:` type($input) `->` type($result)";
defvar NN_Signature = " attr-dict `:` functional-type(operands, results)";

include "NN/Elementwise.td"
include "NN/Sources.td"
include "NN/Movement.td"
include "NN/Reductions.td"
include "NN/Contractions.td"
include "NN/Composites.td"
include "NN/BatchNorm.td"

#endif // EPL_NN_OPS
