#include "Scopes.h"

#include "epl/Dialect/EPL/Context.h"
#include "epl/Transforms/Utils.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace mlir;

namespace epl {
namespace {

struct Stage {
  int64_t width = 1;
  bool splits = false;
};

} // namespace

/// Bounds the tables that grow with these counts.
constexpr int64_t maxStages = 1 << 10, maxDevices = 1 << 24;

static SmallVector<Stage> scopesOf(FunctionOp function) {
  SmallVector<Stage> scopes;
  for (Operation &op : function.getOps()) {
    if (!isa<ReplicateOp, SplitOp>(op))
      continue;
    int64_t width = op.getAttrOfType<IntegerAttr>("devices").getInt();
    scopes.push_back({width, isa<SplitOp>(op) && width > 1});
  }
  return scopes;
}

static FailureOr<SmallVector<Stage>> chooseStages(ModelOp model,
                                                  const Config &config) {
  SmallVector<Stage> stages = scopesOf(model.getFunction(Purpose::Train));
  int64_t ways = config.getInteger("split.device_count");
  if (stages.empty())
    stages.push_back({ways, ways > 1});
  else if (ways > 1)
    return emitError(model.getLoc())
           << "split.device_count=" << ways << " is for a model without "
           << "scopes; leave it out, or use split(" << ways << ") scopes";

  if (config.getFlag("cluster.colocate_split_and_replicate")) {
    Stage shared;
    for (Stage scope : stages)
      shared = {std::max(shared.width, scope.width),
                shared.splits || scope.splits};
    if (llvm::any_of(stages, [&](Stage s) { return s.width != shared.width; }))
      emitRemark(model.getLoc()) << "colocated scopes all use the widest one's "
                                 << shared.width << " devices";
    stages = {shared};
  }

  int64_t count = config.getInteger("pipeline.num_stages");
  if (stages.size() == 1) {
    if (count > maxStages)
      return emitError(model.getLoc())
             << "pipeline.num_stages takes at most " << maxStages;
    stages.resize(std::max<int64_t>(count, 1), stages.front());
    return stages;
  }
  if (config.given().contains("pipeline.num_stages") && count != -1 &&
      count != std::ssize(stages))
    return emitError(model.getLoc())
           << "pipeline.num_stages=" << count << " does not fit the model's "
           << stages.size() << " scopes; leave it out";
  if (config.get("pipeline.strategy") == "Interleaved")
    return emitError(model.getLoc(),
                     "pipeline.strategy=Interleaved cuts each stage in two, "
                     "but the scopes fix the cuts; use pipeline.num_stages "
                     "instead of scopes, or another strategy");
  return stages;
}

/// Operations outside any scope join the one before them, or the first.
static void dissolveScopes(FunctionOp function, Stage unscoped, bool tags,
                           bool formsStages) {
  SmallVector<Stage> scopes = scopesOf(function);
  bool splits = scopes.empty() ? unscoped.splits : scopes.front().splits;
  unsigned passed = 0;
  auto tag = [&](Operation *op) {
    if (tags)
      setPlace(op, formsStages && passed > 0 ? passed - 1 : 0,
               /*backward=*/false, splits);
  };
  for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
    if (!isa<ReplicateOp, SplitOp>(op)) {
      tag(&op);
      continue;
    }
    splits = scopes[passed++].splits;
    Block &body = op.getRegion(0).front();
    op.replaceAllUsesWith(body.getTerminator()->getOperands());
    body.getTerminator()->erase();
    llvm::for_each(llvm::make_pointer_range(body), tag);
    op.getBlock()->getOperations().splice(op.getIterator(),
                                          body.getOperations());
    op.erase();
  }
}

/// A replica of `replica` devices divides its rows into `within` parts.
static LogicalResult checkBatch(ModelOp model, int64_t replicas,
                                int64_t replica, int64_t within,
                                int64_t microBatches) {
  auto inputs = model.getFunction(Purpose::Train).getOps<InputOp>();
  if (inputs.empty())
    return emitError(model.getLoc(), "the training function has no epl.input");
  int64_t batch = model.getBatchSize(), devices = replicas * within;
  int64_t parts = devices * microBatches;
  if (batch % parts == 0)
    return success();

  InFlightDiagnostic error = emitError((*inputs.begin()).getLoc());
  error << "a batch of " << batch << " cannot be divided among " << devices
        << " devices";
  if (microBatches > 1)
    error << " and " << microBatches << " micro-batches";
  error << "; a batch of ";
  int64_t below = batch / parts * parts;
  if (below > 0)
    error << below << " or ";
  error << below + parts << " would do";
  constexpr int64_t maxListed = 4096;
  SmallVector<int64_t> counts;
  for (int64_t count = 1; count <= std::min(batch, maxListed); ++count)
    if (batch % (count * within * microBatches) == 0)
      counts.push_back(count * replica);
  if (!counts.empty())
    error << ", as would any of devices=" << counts;
  return error;
}

/// One replica's `stages` take `replica` devices, the context axis included.
static LogicalResult reportMisfit(ModelOp model, int64_t devices,
                                  StringRef stages, int64_t replica,
                                  int64_t context) {
  InFlightDiagnostic error = emitError(model.getLoc());
  error << "devices=" << devices << " does not fit " << stages;
  if (context > 1)
    error << " times context.device_count=" << context;
  error << "; use a multiple of " << replica;
  SmallVector<int64_t> counts;
  for (int64_t count = 1; context > 1 && count <= devices; ++count)
    if (devices % (replica / context * count) == 0)
      counts.push_back(count);
  if (!counts.empty())
    error << ", or any of context.device_count=" << counts;
  return error;
}

static void setMesh(ModelOp model, ArrayRef<Stage> stages, int64_t replicas,
                    int64_t microBatches, int64_t context) {
  Builder b(model);
  auto widths = llvm::map_to_vector(stages, [](Stage s) { return s.width; });
  auto splits = llvm::map_to_vector(stages, [](Stage s) { return s.splits; });
  int64_t widest = *llvm::max_element(widths);
  SmallVector<StringAttr> axes{b.getStringAttr(dataAxis)};
  SmallVector<int64_t> sizes{replicas * context};
  for (auto [axis, size] :
       {std::pair(splitAxis, widest), std::pair(microAxis, microBatches)}) {
    if (size > 1) {
      axes.push_back(b.getStringAttr(axis));
      sizes.push_back(size);
    }
  }
  if (context > 1) {
    axes.append(
        {b.getStringAttr(contextAxis), b.getStringAttr(contextDataAxis)});
    sizes.append({context, replicas});
  }
  model.setMeshAttr(MeshAttr::get(model.getContext(), axes, sizes));
  bool staged = stages.size() > 1 || widest > 1;
  model.setTensorParallelSizesAttr(staged ? b.getDenseI64ArrayAttr(widths)
                                          : nullptr);
  model.setSplitsAttr(staged ? b.getDenseBoolArrayAttr(splits) : nullptr);
}

LogicalResult arrangeDevices(ModelOp model, const Config &config) {
  FailureOr<SmallVector<Stage>> chosen = chooseStages(model, config);
  if (failed(chosen))
    return failure();
  SmallVector<Stage> &stages = *chosen;
  bool colocated = config.getFlag("cluster.colocate_split_and_replicate");
  int64_t microBatches = config.getInteger("pipeline.num_micro_batch");
  int64_t replica = 0, within = 1;
  SmallVector<std::string> names;
  for (Stage stage : stages) {
    replica += std::min(stage.width, maxDevices + 1);
    if (!stage.splits || colocated)
      within = std::lcm(std::min(within, maxDevices + 1),
                        std::min(stage.width, maxDevices + 1));
    names.push_back((stage.splits ? "split(" : "replicate(") +
                    std::to_string(stage.width) + ")");
  }
  int64_t context = config.getInteger("context.device_count");
  replica *= std::min(context, maxDevices + 1);
  int64_t devices =
      config.get("devices").empty() ? replica : config.getInteger("devices");
  if (std::max({devices, replica, within}) > maxDevices ||
      microBatches > maxMicroBatches)
    return emitError(model.getLoc())
           << "a job takes at most " << maxDevices << " devices and "
           << maxMicroBatches << " micro-batches";
  if (devices % replica != 0)
    return reportMisfit(model, devices, llvm::join(names, " + "), replica,
                        context);
  int64_t replicas = devices / replica;
  if (failed(checkBatch(model, replicas, replica, within, microBatches)))
    return failure();

  // Stages that all divide the batch alike are just more replicas.
  if (llvm::all_of(stages,
                   [&](Stage s) { return !s.splits && s.width == within; })) {
    replicas *= within;
    stages.assign(stages.size(), Stage());
  }
  setMesh(model, stages, replicas, microBatches, context);
  for (FunctionOp function : model.getOps<FunctionOp>())
    dissolveScopes(function, stages.front(),
                   model.getTensorParallelSizes().has_value(), !colocated);
  return success();
}

} // namespace epl
