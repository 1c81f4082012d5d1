// The passes of the back end, in its order.

#ifndef EPL_CODEGEN_PASSES
#define EPL_CODEGEN_PASSES

include "PassBase.td"

class Codegen_Pass<string name> : EPL_Pass<name> {
  let dependentDialects = ["::epl::exec::ExecDialect", "::epl::fused::FusedDialect"];
}

def SelectCuda : Codegen_Pass<"cuda-select-target"> {
  let summary = "Make the passes that follow compile for GPUs, and not for the CPU";
}

def HoistLossWeights : Codegen_Pass<"cuda-hoist-loss-weights"> {
  let summary = "Compute each row's weight in the loss before the cross-entropy";
  let description = [{ The loss and its gradient then fuse into one kernel, which reads the logits once. }];
}

def PrepareAttention : Codegen_Pass<"nn-prepare-attention"> {
  let summary = "Give attention its grouped keys unrepeated, and its segments as i64";
}

def SelectAttention : Codegen_Pass<"cuda-select-attention"> {
  let summary = "Choose cuDNN, the fused kernels or matmuls for each attention, and size its workspace";
}

def SinkConcats : Codegen_Pass<"nn-sink-concats"> {
  let summary = "Do the elementwise work on a concatenation part by part, so that only its rounded result is stored";
}

def RoundResiduals : Codegen_Pass<"cuda-round-residuals"> {
  let summary = "Keep the skip connections between convolutions in 16 bits, as autocast does";
}

def SelectFp8Matmuls : Codegen_Pass<"cuda-select-fp8-matmuls"> {
  let summary = "Store the quantized operands of a matmul in 8 bits";
  let description = [{ The step as it was stays as the function `calibrate`, which needs no scales. }];
}

def FoldConvStrides : Codegen_Pass<"cuda-fold-conv-strides"> {
  let summary = "Move the strides of a convolution with few channels into its channels";
}

def PadMatmuls : Codegen_Pass<"cuda-pad-matmuls"> {
  let summary = "Pad a matmul's large size that 8 does not divide to a multiple of 128";
  let description = [{ The elementwise work and the reductions on its result take the padded size too. }];
}

def ChunkLogits : Codegen_Pass<"cuda-chunk-logits"> {
  let summary = "Make and consume large logits a chunk of rows at a time";
  let options = [Option<"chunkBytes", "chunk-bytes", "int64_t", "int64_t{1} << 30",
                        "The most that a chunk takes; logits of up to twice that stay whole">];
}

def SelectLibraryCalls : Codegen_Pass<"cuda-select-library-calls"> {
  let summary = "Give matmuls their epilogues, and run 1 x 1 convolutions as matmuls";
}

def MergeMatmuls : Codegen_Pass<"cuda-merge-matmuls"> {
  let summary = "Merge the linear layers that share an input";
}

def MergeMatmulGradients : Codegen_Pass<"cuda-merge-matmul-gradients"> {
  let summary = "Merge the backward passes of attention's merged projections";
}

def SortScatters : Codegen_Pass<"cuda-sort-scatters"> {
  let summary = "Sort the rows of an embedding's gradient, so that they are added in parallel and in a fixed order";
}

def SplitColumnSums : Codegen_Pass<"cuda-split-column-sums"> {
  let summary = "Sum columns chunk by chunk beside the elementwise work, and a variance beside its mean";
}

def SplitReductions : Codegen_Pass<"nn-split-reductions"> {
  let summary = "Do long reductions in two stages, of which the first is parallel";
  let description = [{
    The stages depend on shapes alone, so no result depends on the thread count.
  }];
}

def WidenLibraryCalls : Codegen_Pass<"nn-widen-routines"> {
  let summary = "Give convolutions, pooling and attention f32 copies of 16-bit tensors, as the CPU's need";
}

def Bufferize : Codegen_Pass<"epl-bufferize"> {
  let summary = "Turn a local model into buffers, library calls, transfers and a loop nest for each stored value";
  let description = [{ Each wait stands just before the first use of what it waits for. }];
  let dependentDialects = ["::epl::exec::ExecDialect", "::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
}

def CacheWeightCopies : Codegen_Pass<"exec-cache-weight-copies"> {
  let summary = "Let the update write the weights' 16-bit copies for the next step";
}

def FuseNests : Codegen_Pass<"exec-fuse-nests"> {
  let summary = "Group the nests that share data into fusions, one for each kernel";
}

def DelayWeightGradients : Codegen_Pass<"exec-delay-weight-gradients"> {
  let summary = "Compute a weight's gradient while a collective of the split is on its way";
}

def ShareMemory : Codegen_Pass<"exec-share-memory"> {
  let summary = "Make buffers private to a fusion, and let results overwrite their operands";
}

def HoistGradientSums : Codegen_Pass<"exec-hoist-gradient-sums"> {
  let summary = "Start the replicas' sums of gradients during the last micro-batch";
}

def ScheduleKernels : Codegen_Pass<"exec-schedule-kernels"> {
  let summary = "Choose each fusion's loops, or its blocks, threads and vector widths, and count its cost";
}

def EmitKernels : Codegen_Pass<"exec-emit-kernels"> {
  let summary = "Replace each fusion by the launch of a kernel; equal kernels are kept once";
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect", "::mlir::gpu::GPUDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect",
  ];
}

def MergeLaunches : Codegen_Pass<"cuda-merge-launches"> {
  let summary = "Let small kernels that do not depend on each other share a launch";
}

def PlanMemory : Codegen_Pass<"exec-plan-memory"> {
  let summary = "Give every state, constant, buffer and workspace its place in the arena";
}

#endif // EPL_CODEGEN_PASSES
