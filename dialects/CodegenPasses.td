// The passes of the back end, in its order.

#ifndef EPL_CODEGEN_PASSES
#define EPL_CODEGEN_PASSES

include "PassBase.td"

def PrepareAttention : EPL_Pass<"nn-prepare-attention"> {
  let summary = "Give attention its grouped keys unrepeated, and its segments as i64";
}

def SelectAttention : EPL_Pass<"cuda-select-attention"> {
  let summary = "Choose cuDNN, the fused kernels or matmuls for each attention, and size its workspace";
}

def SplitReductions : EPL_Pass<"nn-split-reductions"> {
  let summary = "Do long reductions in two stages, of which the first is parallel";
  let description = [{
    The stages depend on shapes alone, so no result depends on the thread count.
  }];
}

def WidenLibraryCalls : EPL_Pass<"nn-widen-routines"> {
  let summary = "Give convolutions, pooling and attention f32 copies of 16-bit tensors, as the CPU's need";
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

#endif // EPL_CODEGEN_PASSES
