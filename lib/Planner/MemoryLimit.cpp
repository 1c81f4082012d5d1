#include "MemoryLimit.h"

#include "Estimate.h"
#include "Options.h"
#include "Units.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

/// For each way of saving memory that is still open, its steps, mildest first.
static std::vector<std::vector<std::string>>
listRemedies(ModuleOp source, ModelOp model, const Config &config) {
  Sizes sizes = sizesOf(findModel(source));
  std::vector<std::vector<std::string>> remedies;
  if (config.get("gradient_checkpoint.type") != "auto" ||
      config.getInteger("gradient_checkpoint.end_taskgraph") >= 0)
    remedies.push_back(
        {config.getInteger("gradient_checkpoint.end_taskgraph") < 0
             ? "gradient_checkpoint.type=auto"
             : "gradient_checkpoint.type=auto "
               "gradient_checkpoint.end_taskgraph=-1"});

  int64_t replicas = model.getAxisSize(dataAxis);
  // Unequal shares fit no other count of micro-batches, nor these levels.
  std::string even =
      sharesOf(config).empty() ? "" : " pipeline.replica_shares=";
  std::string sameCount =
      even.empty() ? ""
                   : " pipeline.num_micro_batch=" +
                         std::to_string(model.getAxisSize(microAxis));
  std::vector<std::string> &zero = remedies.emplace_back();
  for (StringRef level : {"v1", "v2"})
    if (replicas > 1 && config.get("zero.level") < level)
      zero.push_back(("zero.level=" + level + sameCount + even).str());

  // More devices hold fewer weights each, and fewer need less room for rows.
  std::vector<std::string> &experts = remedies.emplace_back();
  if (int64_t all = sizes.experts)
    for (int64_t most = std::gcd(all, replicas), count = 1; count <= most;
         ++count)
      if (most % count == 0 && count != model.getAxisSize(expertAxis))
        experts.push_back("expert.device_count=" + std::to_string(count) +
                          sameCount + even);

  // Counts that divide a replica's rows, each at least twice the one before.
  constexpr size_t maxCounts = 6;
  int64_t rows = model.getBatchSize() / countBatchShards(model);
  int64_t last = model.getAxisSize(microAxis);
  std::vector<std::string> &micro = remedies.emplace_back();
  for (int64_t count = last + 1;
       !dependsOnMicroBatches(config) &&
       count <= std::min(rows, maxMicroBatches) && micro.size() < maxCounts;
       ++count) {
    if (rows % count == 0 && (count >= 2 * last || count == rows)) {
      micro.push_back("pipeline.num_micro_batch=" + std::to_string(count) +
                      even);
      last = count;
    }
  }

  // On the same devices, micro-batches can then be less than a row for each.
  std::vector<std::string> &context = remedies.emplace_back();
  if (sizes.length > 0 && sharesOf(config).empty() &&
      !dependsOnMicroBatches(config))
    for (int64_t count = 2 * model.getAxisSize(contextAxis);
         replicas % count == 0; count *= 2)
      context.push_back(
          "context.device_count=" + std::to_string(count) +
          " pipeline.num_micro_batch=" +
          std::to_string(model.getBatchSize() / (replicas / count)));

  if (config.get("amp.level").empty())
    remedies.push_back({"amp.level=O1 amp.dtype=bf16"});
  if (replicas % 2 == 0 && sharesOf(config).empty() &&
      !model.getTensorParallelSizes())
    remedies.push_back({"split.device_count=2"});
  if (config.get("offload.level").empty())
    remedies.push_back({"offload.level=v0"});
  return remedies;
}

/// Each remedy that is enough alone, or else as many together as it takes.
static void suggestRemedies(InFlightDiagnostic &error, ModuleOp source,
                            ModelOp model, const Figures &excessive) {
  auto attempt = [&](StringRef options) {
    return tryOptions(source, withOptions(excessive.config, options),
                      /*forecasts=*/false);
  };
  auto peakOf = [](const Figures &figures) {
    return figures.stages[findFullest(figures).first].peak;
  };
  auto suggest = [&](StringRef options, const Figures &figures) {
    error.attachNote() << options << " would fit, in "
                       << formatBytes(peakOf(figures))
                       << (options.contains("offload") ? ", on a GPU" : "");
  };
  auto remedies = listRemedies(source, model, excessive.config);
  bool found = false;
  for (ArrayRef<std::string> steps : remedies) {
    for (const std::string &options : steps) {
      if (auto figures = attempt(options);
          figures && findFullest(*figures).second <= 1) {
        suggest(options, *figures);
        found = true;
        break;
      }
    }
  }
  if (found)
    return;

  std::string together;
  Figures least = excessive;
  for (ArrayRef<std::string> steps : remedies) {
    std::string before = together.empty() ? "" : together + " ";
    for (const std::string &options : steps) {
      std::optional<Figures> figures = attempt(before + options);
      if (!figures || findFullest(*figures).second >= findFullest(least).second)
        continue;
      together = before + options;
      least = std::move(*figures);
      if (findFullest(least).second <= 1)
        return suggest(together, least);
    }
  }
  error.attachNote() << "no option is enough on these devices; the least is "
                     << formatBytes(peakOf(least)) << " (" << peakOf(least)
                     << " bytes)"
                     << (together.empty() ? "" : ", with " + together)
                     << "; use more devices or a smaller batch";
}

InFlightDiagnostic reportExcess(Location loc, const Figures &figures,
                                StringRef opening) {
  size_t index = findFullest(figures).first;
  const StageFigures &fullest = figures.stages[index];
  int64_t limit = limitsOf(figures)[index];
  InFlightDiagnostic error = emitError(loc) << opening << "a device";
  if (figures.stages.size() > 1)
    error << " of stage " << index;
  error << " needs " << formatBytes(fullest.peak) << " (" << fullest.peak
        << " bytes), but "
        << (limit == figures.config.getInteger("cluster.memory_limit")
                ? "cluster.memory_limit is "
                : "it has ")
        << formatBytes(limit);
  error.attachNote() << "it holds weights of " << formatBytes(fullest.weights)
                     << ", gradients of " << formatBytes(fullest.gradients)
                     << ", optimizer state of "
                     << formatBytes(fullest.optimizer) << " and activations of "
                     << formatBytes(fullest.activations);
  return error;
}

/// A very large model gets fewer rounds, and so may recompute a little more.
static int64_t countRounds(ModelOp model) {
  constexpr int64_t opsInAll = 60'000, minRounds = 2;
  return std::max<int64_t>(
      minRounds,
      opsInAll / llvm::range_size(model.getFunction(Purpose::Train).getOps()));
}

// The stages are searched side by side, since none's memory depends on
// another's.
FailureOr<SmallVector<int64_t>>
fitMemoryLimit(ModuleOp source, ModuleOp partitioned, const Config &config) {
  ModelOp model = findModel(partitioned);
  SmallVector<int64_t> enough = maxRecomputation(model, config);
  SmallVector<int64_t> tried(enough.size(), 0), tooLittle(enough.size(), -1);
  std::optional<Figures> least;
  auto attempt = [&] {
    std::optional<Figures> figures = tryAmounts(partitioned, tried);
    if (!figures)
      return false;
    if (!least)
      least = figures;
    for (auto [index, stage, limit] :
         llvm::enumerate(figures->stages, limitsOf(*figures))) {
      (stage.peak <= limit ? enough : tooLittle)[index] = tried[index];
      if (stage.peak < least->stages[index].peak)
        least->stages[index] = stage;
    }
    return true;
  };
  // The real passes will say why it does not compile.
  if (!attempt() || (std::exchange(tried, enough) != enough && !attempt()) ||
      !least)
    return tried;
  if (findFullest(*least).second > 1) {
    InFlightDiagnostic error = reportExcess(model.getLoc(), *least);
    suggestRemedies(error, source, model, *least);
    return error;
  }

  for (int64_t rounds = countRounds(model); rounds > 0; --rounds) {
    for (auto [next, low, high] : llvm::zip(tried, tooLittle, enough))
      next = (low + high + 1) / 2;
    if (tried == enough || !attempt())
      break;
  }
  return enough;
}

} // namespace epl
