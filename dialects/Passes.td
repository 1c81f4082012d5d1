// The passes of --parallelize, in its order.

#ifndef EPL_PASSES
#define EPL_PASSES

include "PassBase.td"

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

def DivideBatchNorm : EPL_Pass<"epl-divide-batch-norm"> {
  let summary = "Settle over which rows each batch norm measures";
  let description = [{
    With `batch_norm.statistics=local`, the training function's batch norms get a
    run of rows for each shard and micro-batch. Otherwise micro-batches are an error.
  }];
}

def HoistSlices : EPL_Pass<"nn-hoist-slices"> {
  let summary = "Compute only the part of a tensor that is used";
  let description = [{
    Moves a slice up through the operations that treat its dimension's entries
    apart. A head that reads one token thus saves most of the last layer.
  }];
}

def DivideStatistics : EPL_Pass<"epl-divide-statistics"> {
  let summary = "Take the loss's statistics of the batch on each shard and micro-batch alone";
  let description = [{
    With `batch_statistics=local`, a reduction over the batch that depends on a
    weight, and in which the loss is not linear, is taken for each run of rows.
    What follows from it is averaged over the runs.
  }];
}

def AssignStages : EPL_Pass<"epl-assign-stages"> {
  let summary = "Give every operation and weight its chunk of the pipeline";
  let description = [{
    Cuts a model without scopes into chunks of equal cost, where few bytes cross.
    A weight lies in the chunk that first uses it, and evaluation follows the
    weights.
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

def UnfuseMatmuls : EPL_Pass<"epl-unfuse-matmuls"> {
  let summary = "Under a split, give each unequal part of a fused matmul its own";
  let description = [{
    The slices move from the result to the weight, so that a split can divide
    each part of a QKV projection with grouped keys by heads.
  }];
}

def InsertTransfers : EPL_Pass<"epl-insert-transfers"> {
  let summary = "Mark each value that crosses from one stage to another";
}

def PropagateLayouts : EPL_Pass<"epl-propagate-layouts"> {
  let summary = "Choose the layout of every value along one mesh axis";
  let description = [{
    Inputs are split along the data axis. Each operation divides one of its
    index factors to suit its operands, or failing that its users. Partial sums
    pass through linear operations, and are resolved late.

    Along `split`, weights are divided where that saves the most work for the
    least communication. Along `micro`, whole-batch reductions that depend on no
    weight stay whole.
  }];
  let options = [Option<"axis", "axis", "std::string", "\"data\"", "The mesh axis">];
}

def InsertCollectives : EPL_Pass<"epl-insert-collectives"> {
  let summary = "Give each operand the layout that its operation needs";
}

def DivideSequences : EPL_Pass<"epl-divide-sequences"> {
  let summary = "Divide each sequence along the context axis";
  let description = [{
    Operations follow the split of their operands, in runs that may be padded.
    All-to-alls give attention whole sequences of a few heads, and other work
    along the sequence those of a few channels. A gradient's sum over the
    sequence joins that over the batch.
  }];
}

def RouteRows : EPL_Pass<"epl-route-rows"> {
  let summary = "Sort the rows of grouped matmuls by group, and send them to their experts";
  let description = [{
    The work on single rows between two grouped matmuls is done in sorted order
    too, so a layer's rows travel out and back once in each pass.
  }];
}

def ShareMicroBatches : EPL_Pass<"epl-share-micro-batches"> {
  let summary = "Let a replica run micro-batches of another's rows, for `pipeline.replica_shares`";
}

def ShardTransfers : EPL_Pass<"epl-shard-transfers"> {
  let summary = "Send activations from shard to shard between stages of different widths";
  let description = [{
    Each element then crosses once. Where the receivers need the whole value,
    they gather it among themselves.
  }];
}

def Rematerialize : EPL_Pass<"epl-rematerialize"> {
  let summary = "Compute activations again in the backward pass, instead of keeping them";
  let description = [{
    Under `auto`, each stage has a list of things to give up, cheapest first: the
    elementwise results of each segment, then each matmul's, by FLOPs per byte.
    The segments are those that need the least memory in the end.
  }];
  let options = [ListOption<"amounts", "amounts", "int64_t",
    "How much of its list each stage gives up; by default all that helps">];
}

def ShardState : EPL_Pass<"epl-shard-state"> {
  let summary = "ZeRO: divide optimizer state, gradients and weights among the replicas";
}

def BucketGradients : EPL_Pass<"epl-bucket-gradients"> {
  let summary = "Merge the gradients' all-reduces into a few buckets";
  let description = [{
    Buckets hold about equal bytes. Each starts as soon as its last gradient is
    ready, and so travels while the backward pass goes on.
  }];
}

def CompressGradients : EPL_Pass<"epl-compress-gradients"> {
  let summary = "Send gradients as scaled f16";
}

def NarrowTraffic : EPL_Pass<"epl-narrow-traffic"> {
  let summary = "Let tensors travel as bf16, for `communication.dtype`";
  let description = [{
    Rounds the operands of collectives and transfers, and widens their results.
    Scalars, outputs, statistics and whatever updates stored state stay f32.
  }];
}

def MixPrecision : EPL_Pass<"epl-mix-precision"> {
  let summary = "Give matmuls 16-bit operands, and keep their results in 16 bits";
}

def Offload : EPL_Pass<"epl-offload"> {
  let summary = "Move weights, optimizer state and the update to host memory";
}

def FetchWeights : EPL_Pass<"epl-fetch-weights"> {
  let summary = "Gather or copy a weight just ahead of each use, instead of once";
}

def Localize : EPL_Pass<"epl-localize"> {
  let summary = "Change to the shapes of one device, along the axis that has layouts";
}

def OutlineStages : EPL_Pass<"epl-outline-stages"> {
  let summary = "Give each stage its own functions, in sections, with sends and receives";
}

def VerifySchedule : EPL_Pass<"epl-verify-schedule"> {
  let summary = "Replay the stages' messages, unbuffered, and report a deadlock";
}

#endif // EPL_PASSES
