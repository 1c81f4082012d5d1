// The epl dialect and its attributes.

#ifndef EPL_EPL_BASE
#define EPL_EPL_BASE

include "EPL/EPLEnums.td"
include "NN/NNBase.td"
include "mlir/IR/AttrTypeBase.td"

def EPL_Dialect : Dialect {
  let name = "epl";
  let cppNamespace = "::epl";
  let summary = "A model, its state, and how it lies on devices";
  let dependentDialects = ["::epl::nn::NNDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let extraClassDeclaration = "void registerAttributes();";
}

class EPL_Attr<string name, string word> : AttrDef<EPL_Dialect, name> {
  let mnemonic = word;
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def EPL_InitAttr : EPL_Attr<"Init", "init"> {
  let summary = "A parameter's starting values";
  let description = [{
    `constant(a)`, `uniform(a, b)` with a <= b, or `normal(mean, deviation)`
    with a deviation that is not negative. The numbers are finite.
  }];
  let parameters = (ins "InitKind":$kind, "::mlir::FloatAttr":$a, "::mlir::FloatAttr":$b);
}

def EPL_MeshAttr : EPL_Attr<"Mesh", "mesh"> {
  let summary = "The devices, as a grid with named axes";
  let description = [{
    `<data = 4>`. Names differ and sizes are positive.
  }];
  let parameters = (ins ArrayRefParameter<"::mlir::StringAttr">:$axes,
                        ArrayRefParameter<"int64_t">:$sizes);
  let extraClassDeclaration = [{
    /// The size of an axis; 1 for one that the mesh lacks.
    int64_t getSize(::llvm::StringRef axis) const;
  }];
}

def EPL_LayoutAttr : EPL_Attr<"Layout", "layout"> {
  let summary = "How a value lies along each axis of the mesh";
  let description = [{
    - `<>`: an axis that is not named replicates the value.
    - `<data: split(1)>`: device r holds the r-th equal run of dimension 1.
    - `<data: split(1, 3)>`: the dimension is 3 equal groups, and device r holds
      the r-th run of each. This is what a split dimension becomes when a reshape
      merges it behind another.
    - `<data: sum>`, `max`, `min`: the value is that combination of what the
      devices hold.

    No axis is named twice, dimensions are not negative, and groups are positive.
  }];
  let parameters = (ins ArrayRefParameter<"::mlir::StringAttr">:$axes,
                        ArrayRefParameter<"Placement">:$placements);
  let extraClassDeclaration = [{
    Placement along(::llvm::StringRef axis) const;
    LayoutAttr with(::mlir::StringAttr axis, Placement placement) const;
    static LayoutAttr replicated(::mlir::MLIRContext *context) { return get(context, {}, {}); }
  }];
}

def EPL_PlaceAttr : AttrDef<EPL_Dialect, "Place"> {
  let mnemonic = "place";
  let summary = "Where in a pipeline an operation runs";
  let description = [{
    Its chunk of the model, whether it belongs to the backward pass, and whether
    it stands in a `split` scope. Rewrites hand it on to what they create.
  }];
  let parameters = (ins DefaultValuedParameter<"unsigned", "0">:$chunk,
                        DefaultValuedParameter<"bool", "false">:$backward,
                        DefaultValuedParameter<"bool", "false">:$split);
  let assemblyFormat = "`<` struct(params) `>`";
}

#endif // EPL_EPL_BASE
