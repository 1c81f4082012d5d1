// The table of config keys.

#include "epl/Support/Config.h"

namespace epl {

llvm::ArrayRef<ConfigKey> configKeys() {
  using enum ConfigKey::Kind;
  using enum ConfigKey::Support;
  // clang-format off
  static const std::vector<ConfigKey> keys = {
    {"devices", Count, "", {}, Honoured,
     "How many devices in all. By default, one replica's worth."},
    {"split.device_count", Count, "1", {}, Honoured,
     "Split every stage of an unannotated model this many ways."},
    {"split.sequence_parallel", Flag, "false", {}, Honoured,
     "Divide the sequence between split layers."},
    {"pipeline.num_stages", Count, "1", {"-1"}, Honoured,
     "Cut an unannotated model into this many stages; -1 follows the scopes."},
    {"pipeline.num_micro_batch", Count, "1", {}, Honoured,
     "Micro-batches in a step. With one stage this is gradient accumulation."},
    {"pipeline.strategy", Choice, "PreferBackward",
     {"PreferBackward", "PreferForward", "PreferBackwardOptimizer", "Interleaved", "ZeroBubble"},
     Honoured, "The pipeline's schedule. With one stage all are the same."},
    {"zero.level", Choice, "", {"", "v0", "v1", "v2"}, Honoured,
     "Shard the optimizer state (v0), also gradients (v1), also weights (v2)."},
    {"offload.level", Choice, "", {"", "v0"}, Honoured,
     "Keep weights, optimizer state and the update in host memory."},
    {"amp.level", Choice, "", {"", "O1"}, Honoured,
     "Mixed precision."},
    {"amp.dtype", Choice, "f16", {"f16", "bf16"}, Honoured,
     "The 16-bit type of mixed precision."},
    {"amp.loss_scale", Number, "dynamic", {"dynamic"}, Honoured,
     "The loss scale of mixed precision. bf16 has none unless this is given."},
    {"amp.debug_log", Flag, "false", {}, Honoured,
     "A remark for each choice of precision."},
    {"gradient_checkpoint.type", Choice, "", {"", "auto", "collection"}, Honoured,
     "Recompute activations instead of keeping them."},
    {"gradient_checkpoint.end_taskgraph", Integer, "-1", {"-1"}, Honoured,
     "The last stage that recomputes."},
    {"gradient_checkpoint.check_gradients", Flag, "false", {}, Honoured,
     "Compare the first step with one that recomputes nothing."},
    {"optimizer.num_apply_group", Count, "1", {}, Honoured,
     "Under ZeRO v0 and v1, gather the updated weights in at least this many groups."},
    {"communication.max_splits", Count, "5", {}, Honoured,
     "The buckets in which gradients travel. ZeRO uses more, to cap their bytes."},
    {"communication.num_communicators", Count, "2", {}, Honoured,
     "How many buckets of gradients are on their way at once."},
    {"communication.fp16", Flag, "false", {}, Honoured,
     "Send gradients as f16."},
    {"communication.fp16_scale", Number, "128", {}, Honoured,
     "The scale of gradients sent as f16."},
    {"communication.sparse_as_dense", Flag, "false", {}, Honoured,
     "Send embedding gradients whole, even where their rows are fewer bytes."},
    {"communication.gradients_reduce_method", Choice, "mean", {"mean", "sum"}, Honoured,
     "mean gives the single-device gradient; sum, that times replicas and micro-batches."},
    {"communication.clip_after_allreduce", Flag, "true", {}, Noticed,
     "Clipping always sees the whole gradient."},
    {"cluster.spec", Text, "", {}, Refused,
     "A file that describes hosts, devices and links."},
    {"cluster.memory_limit", Count, "", {}, Honoured,
     "Bytes per device. A plan that needs more is an error that says what would fit."},
    {"cluster.colocate_split_and_replicate", Flag, "false", {}, Honoured,
     "Scopes share their devices instead of forming stages."},
    {"cluster.device_place_prefer_intra_node", Flag, "true", {}, Refused,
     "Keep a replica's devices on one host."},
    {"cluster.run_visible_devices", Text, "", {}, Honoured,
     "The GPUs that a host's ranks take, in order, such as 0,2."},
    {"batch_norm.statistics", Choice, "global", {"global", "local"}, Honoured,
     "Train batch norms on the whole batch, or on each shard and micro-batch alone."},
    {"auto.auto_parallel", Flag, "false", {}, Refused,
     "Let the planner choose what is left open."},
    {"io.slicing", Flag, "true", {}, Noticed,
     "Input is always divided among the devices by example."},
    {"io.drop_last_files", Flag, "false", {}, Noticed,
     "Input is always divided by example, so no file is dropped."},
    {"io.unbalanced_io_slicing", Flag, "false", {}, Noticed,
     "Input is always divided by example, so the devices get equal shares."},
  };
  // clang-format on
  return keys;
}

} // namespace epl
