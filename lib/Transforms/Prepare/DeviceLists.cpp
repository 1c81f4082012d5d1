// Checks the config's lists that have an entry for each stage, replica or rank.

#include "epl/Dialect/EPL/Context.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

static bool areWhole(const Config &config, StringRef key) {
  return llvm::equal(config.getList(key), config.getIntegers(key));
}

static LogicalResult checkShares(ModelOp model, const Config &config) {
  std::vector<int64_t> shares = sharesOf(config);
  if (shares.empty())
    return success();
  if (int64_t devices = model.getAxisSize(contextAxis); devices > 1)
    return emitError(model.getLoc())
           << "under context.device_count=" << devices
           << " replicas share their micro-batches, so they cannot take "
              "unequal numbers of them; leave out pipeline.replica_shares";
  int64_t replicas = model.getAxisSize(dataAxis),
          each = model.getAxisSize(microAxis);
  if (!areWhole(config, "pipeline.replica_shares") ||
      std::ssize(shares) != replicas || *llvm::min_element(shares) < 1 ||
      *llvm::max_element(shares) > maxMicroBatches ||
      std::reduce(shares.begin(), shares.end()) != replicas * each)
    return emitError(model.getLoc())
           << "pipeline.replica_shares needs " << replicas
           << " whole numbers from 1 up whose sum is " << replicas * each
           << ", the replicas times pipeline.num_micro_batch";
  if (config.get("zero.level") > "v0")
    return emitError(model.getLoc())
           << "under zero.level=" << config.get("zero.level")
           << " the replicas meet for each micro-batch, so they cannot take "
              "unequal numbers of them; use v0, or leave out "
              "pipeline.replica_shares";
  return success();
}

LogicalResult checkDeviceLists(ModelOp model, const Config &config) {
  std::vector<double> speeds = config.getList("pipeline.stage_speeds");
  if (!speeds.empty() && (std::ssize(speeds) != model.getStageCount() ||
                          *llvm::min_element(speeds) == 0))
    return emitError(model.getLoc())
           << "pipeline.stage_speeds needs a number above 0 for each of the "
           << model.getStageCount() << " stages";

  int64_t ranks = 0;
  for (int64_t stage = 0; stage < model.getStageCount(); ++stage)
    ranks += model.getAxisSize(dataAxis) * model.getAxisSize(splitAxis, stage);
  std::vector<int64_t> placement = config.getIntegers("cluster.placement");
  llvm::sort(placement);
  if (!placement.empty() && (!areWhole(config, "cluster.placement") ||
                             !llvm::equal(placement, llvm::seq(ranks))))
    return emitError(model.getLoc())
           << "cluster.placement needs each number from 0 to " << ranks - 1
           << " once";
  return checkShares(model, config);
}

} // namespace epl
