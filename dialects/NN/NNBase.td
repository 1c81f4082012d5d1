// The nn dialect, its enumerations and the interfaces that passes rely on.

#ifndef EPL_NN_BASE
#define EPL_NN_BASE

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def NN_Dialect : Dialect {
  let name = "nn";
  let cppNamespace = "::epl::nn";
  let summary = "Tensor mathematics with static shapes";
  let hasConstantMaterializer = 1;
  let description = [{
    Tensors hold `f32`, `i64`, `i32` or `i1`, and no dimension is empty. Nothing
    broadcasts or converts implicitly. Integers are signed.

    Compilation adds `f16` and `bf16` for mixed precision. Such tensors can be
    cast, moved and sent. Matmuls, convolutions, pooling and attention also take
    them, compute in f32, and round once if their result has 16 bits.
  }];
}

class NN_Enum<string name, string summary, list<string> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
        I32EnumAttrCase<cases[i], i, !tolower(cases[i])>)> {
  let cppNamespace = "::epl::nn";
}

def NN_Predicate : NN_Enum<"Predicate", "comparison", ["EQ", "NE", "LT", "LE", "GT", "GE"]>;
def NN_Reduction : NN_Enum<"Reduction", "reduction", ["Sum", "Mean", "Max", "Min"]>;
def NN_PoolKind : NN_Enum<"PoolKind", "pooling", ["Max", "Sum"]>;
def NN_NormKind : NN_Enum<"NormKind", "normalisation", ["Layer", "RMS"]>;
def NN_Distribution : NN_Enum<"Distribution", "distribution", ["Uniform", "Normal"]>;

class NN_TensorOf<list<Type> elements, string summary>
    : Type<And<[StaticShapeTensorOf<elements>.predicate,
                CPred<"::epl::nn::hasWorkableShape($_self)">]>,
           "non-empty tensor of " # summary # " with a static shape",
           "::mlir::RankedTensorType">;

def NN_Tensor : NN_TensorOf<[F32, I64, I32, I1], "f32, i64, i32 or i1">;
def NN_Numbers : NN_TensorOf<[F32, I64, I32], "f32, i64 or i32">;
def NN_Floats : NN_TensorOf<[F32], "f32">;
def NN_Reals : NN_TensorOf<[F32, F16, BF16], "f32, f16 or bf16">;
def NN_Stored : NN_TensorOf<[F32, F16, BF16, I64, I32, I1], "f32, f16, bf16, i64, i32 or i1">;
def NN_Indices : NN_TensorOf<[I64, I32], "i64 or i32">;
def NN_Bits : NN_TensorOf<[I64, I32, I1], "i64, i32 or i1">;
def NN_Mask : NN_TensorOf<[I1], "i1">;
def NN_Positions : NN_TensorOf<[I64], "i64">;
def NN_Key : 0DTensorOf<[I64]>;

// include/epl/Dialect/NN/Traits.h says what each trait means.
class NN_Trait<string name> : NativeOpTrait<name> { let cppNamespace = "::epl::nn"; }
def NN_PerElement : NN_Trait<"PerElement">;
def NN_Transcendental : NN_Trait<"Transcendental">;
def NN_View : NN_Trait<"View">;
def NN_Movement : NN_Trait<"Movement">;
def NN_OnePrecision : NN_Trait<"OnePrecision">;

def NN_MathOpInterface : OpInterface<"MathOpInterface"> {
  let cppNamespace = "::epl::nn";
  let description = [{
    What differentiation, partitioning, mixed precision and the cost model ask
    of an operation. The interpreter and the back end have code for each.
  }];
  let methods = [
    InterfaceMethod<"How the dimensions of operands and results correspond.",
      "::epl::nn::IndexFactors", "getIndexFactors">,
    InterfaceMethod<[{
        The gradient of one floating-point operand, given that of the first
        result; null where it is zero. Further results are statistics for this
        method's own use, and carry no gradient.
      }], "::mlir::Value", "buildGradient",
      (ins "::epl::nn::MathBuilder &":$b, "unsigned":$operand, "::mlir::Value":$grad),
      [{}], [{ return {}; }]>,
    InterfaceMethod<"Whether `buildGradient` serves this operand.",
      "bool", "hasGradient", (ins "unsigned":$operand), [{}], [{ return true; }]>,
    InterfaceMethod<[{
        Whether the result is linear in these operands, taken together, while
        the others are held fixed. A partial sum may pass through if so.
      }], "bool", "isLinearIn", (ins "::llvm::ArrayRef<unsigned>":$operands),
      [{}], [{ return false; }]>,
    InterfaceMethod<[{
        Mends an operation whose tensors have shrunk to one device's part of a
        factor. Few need to: those that name positions along it.
      }], "void", "adaptToPart",
      (ins "::epl::nn::MathBuilder &":$b, "const ::epl::nn::Part &":$part), [{}], [{ return; }]>,
    InterfaceMethod<"The precision that the operation needs.",
      "::epl::nn::Precision", "getPrecision">,
    InterfaceMethod<"Whether this operand or result keeps 32 bits when the others have 16.",
      "bool", "staysF32", (ins "::mlir::Value":$tensor), [{}], [{ return false; }]>,
    InterfaceMethod<"Floating-point operations, counting a multiply-add as two.",
      "int64_t", "getFlops">,
  ];
}

def NN_CompositeOpInterface : OpInterface<"CompositeOpInterface"> {
  let cppNamespace = "::epl::nn";
  let description = [{ An operation that simpler ones can express. }];
  let methods = [
    InterfaceMethod<"The results, computed by simpler operations.",
      "::llvm::SmallVector<::mlir::Value>", "decompose",
      (ins "::epl::nn::MathBuilder &":$b)>,
    InterfaceMethod<"Until when the operation is better kept whole.",
      "::epl::nn::KeptUntil", "getKeptUntil", (ins), [{}],
      [{ return ::epl::nn::KeptUntil::Fusion; }]>,
  ];
}

#endif // EPL_NN_BASE
