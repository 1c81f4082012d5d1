// The passes of --parallelize, in its order, and then those of code generation.

#ifndef EPL_PASSES
#define EPL_PASSES

include "mlir/Pass/PassBase.td"

class EPL_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::epl::EPLDialect"];
}

def Configure : EPL_Pass<"epl-configure"> {
  let summary = "Settle the config, and turn the scopes into a mesh";
  let description = [{
    Takes the options of `--parallelize`, merges them with the other sources of
    config and stores the result in the model, where later passes read it.
  }];
}

def DeriveEvaluation : EPL_Pass<"epl-derive-evaluation"> {
  let summary = "Give the model its evaluate and predict functions";
  let description = [{
    Scalar outputs stay with `evaluate`, and those with a row for each example
    go to `predict`.
  }];
}

def MaskPadding : EPL_Pass<"epl-mask-padding"> {
  let summary = "Make evaluation ignore the padding of a short batch";
  let description = [{
    Follows the batch through a function as if each row had a device of its own,
    and masks every reduction over it. A function that mixes rows in any other
    way is left as it is, and then takes whole batches only.
  }];
}

def Decompose : EPL_Pass<"nn-decompose"> {
  let summary = "Replace the composites that have served their purpose";
  let options = [
    Option<"before", "before", "::epl::nn::KeptUntil", "::epl::nn::KeptUntil::Fusion",
           "The phase that comes next", [{::llvm::cl::values(
      clEnumValN(::epl::nn::KeptUntil::Differentiation, "differentiation", "dropout"),
      clEnumValN(::epl::nn::KeptUntil::Layouts, "layouts", "also mean and detach"),
      clEnumValN(::epl::nn::KeptUntil::Fusion, "fusion", "all but attention"))}]>,
  ];
}

def Differentiate : EPL_Pass<"epl-differentiate"> {
  let summary = "Append the backward pass, clipping and the optimizers";
  let description = [{
    Works on global shapes, so that no collective needs a gradient and the
    clipping norm is that of the whole gradient.
  }];
}

def PropagateLayouts : EPL_Pass<"epl-propagate-layouts"> {
  let summary = "Choose the layout of every value";
  let description = [{
    Inputs are split along the data axis. Each operation divides one of its
    index factors to suit its operands, or failing that its users. Partial sums
    pass through linear operations, and are resolved late.
  }];
}

def InsertCollectives : EPL_Pass<"epl-insert-collectives"> {
  let summary = "Give each operand the layout that its operation needs";
}

def BucketGradients : EPL_Pass<"epl-bucket-gradients"> {
  let summary = "Merge the gradients' all-reduces into a few buckets";
  let description = [{
    Buckets hold about equal bytes. Each starts as soon as its last gradient is
    ready, and so travels while the backward pass goes on.
  }];
}

def Localize : EPL_Pass<"epl-localize"> {
  let summary = "Change to the shapes of one device";
}

def SplitReductions : EPL_Pass<"nn-split-reductions"> {
  let summary = "Do long reductions in two stages, of which the first is parallel";
  let description = [{
    The stages depend on shapes alone, so no result depends on the thread count.
  }];
}

def LowerToExec : EPL_Pass<"epl-lower-to-exec"> {
  let summary = "Turn a local model into library calls and fused kernels";
  let dependentDialects = [
    "::epl::exec::ExecDialect", "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
  ];
}

def PlanMemory : EPL_Pass<"exec-plan-memory"> {
  let summary = "Give every state, constant and buffer its place in the arena";
}

#endif // EPL_PASSES
