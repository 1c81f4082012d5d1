#include "MemoryLimit.h"

#include "epl/Transforms/Passes.h"

using namespace mlir;

namespace epl {

using codegen::formatBytes;
using codegen::MemoryUse;

static const MemoryUse &fullestOf(ArrayRef<MemoryUse> stages) {
  return *std::ranges::max_element(stages, {}, &MemoryUse::peak);
}

/// The fullest device's bytes with these options ahead of `config`.
static std::optional<int64_t> peakWith(ModuleOp source, const Config &config,
                                       StringRef options) {
  Config changed;
  llvm::cantFail(changed.addOptions(options));
  for (const auto &[key, value] : config.given())
    llvm::cantFail(changed.add(key, value));
  OwningOpRef<ModuleOp> partitioned = tryPartition(source, changed);
  if (!partitioned)
    return std::nullopt;
  std::vector<MemoryUse> stages = tryMemory(*partitioned, {});
  return stages.empty() ? std::nullopt : std::optional(fullestOf(stages).peak);
}

/// For each way of saving memory that is still open, its steps, mildest first.
static std::vector<std::vector<std::string>>
listRemedies(ModelOp model, const Config &config) {
  std::vector<std::vector<std::string>> remedies;
  if (config.get("gradient_checkpoint.type") != "auto" ||
      config.getInteger("gradient_checkpoint.end_taskgraph") >= 0)
    remedies.push_back(
        {config.getInteger("gradient_checkpoint.end_taskgraph") < 0
             ? "gradient_checkpoint.type=auto"
             : "gradient_checkpoint.type=auto "
               "gradient_checkpoint.end_taskgraph=-1"});

  int64_t replicas = model.getAxisSize(dataAxis);
  std::vector<std::string> &zero = remedies.emplace_back();
  for (StringRef level : {"v1", "v2"})
    if (replicas > 1 && config.get("zero.level") < level)
      zero.push_back(("zero.level=" + level).str());

  // Counts that divide a replica's rows, each at least twice the one before.
  constexpr size_t mostCounts = 6;
  int64_t rows = model.getBatchSize() / replicas;
  int64_t last = model.getAxisSize(microAxis);
  std::vector<std::string> &micro = remedies.emplace_back();
  for (int64_t count = last + 1;
       count <= std::min(rows, mostMicroBatches) && micro.size() < mostCounts;
       ++count) {
    if (rows % count == 0 && (count >= 2 * last || count == rows)) {
      micro.push_back("pipeline.num_micro_batch=" + std::to_string(count));
      last = count;
    }
  }

  if (config.get("amp.level").empty())
    remedies.push_back({"amp.level=O1 amp.dtype=bf16"});
  if (replicas % 2 == 0 && !model.getWidths())
    remedies.push_back({"split.device_count=2"});
  if (config.get("offload.level").empty())
    remedies.push_back({"offload.level=v0"});
  return remedies;
}

/// Each remedy that is enough alone, or else as many together as it takes.
static void suggestRemedies(InFlightDiagnostic &error, ModuleOp source,
                            ModelOp model, const Config &config, int64_t peak) {
  int64_t limit = config.getInteger("cluster.memory_limit");
  auto suggest = [&](StringRef options, int64_t bytes) {
    error.attachNote() << options << " would fit, in " << formatBytes(bytes)
                       << (options.contains("offload") ? ", on a GPU" : "");
  };
  auto remedies = listRemedies(model, config);
  bool found = false;
  for (ArrayRef<std::string> steps : remedies) {
    for (const std::string &options : steps) {
      if (auto bytes = peakWith(source, config, options);
          bytes && *bytes <= limit) {
        suggest(options, *bytes);
        found = true;
        break;
      }
    }
  }
  if (found)
    return;

  std::string together;
  for (ArrayRef<std::string> steps : remedies) {
    std::string before = together.empty() ? "" : together + " ";
    for (const std::string &options : steps) {
      std::optional<int64_t> bytes = peakWith(source, config, before + options);
      if (!bytes || *bytes >= peak)
        continue;
      std::tie(together, peak) = std::pair(before + options, *bytes);
      if (peak <= limit)
        return suggest(together, peak);
    }
  }
  error.attachNote() << "no option is enough on these devices; the least is "
                     << formatBytes(peak) << " (" << peak << " bytes)"
                     << (together.empty() ? "" : ", with " + together)
                     << "; use more devices or a smaller batch";
}

static LogicalResult reportExcess(ModuleOp source, ModelOp model,
                                  const Config &config,
                                  ArrayRef<MemoryUse> stages) {
  const MemoryUse &fullest = fullestOf(stages);
  int64_t limit = config.getInteger("cluster.memory_limit");
  InFlightDiagnostic error = emitError(model.getLoc()) << "a device";
  if (stages.size() > 1)
    error << " of stage " << &fullest - stages.data();
  error << " needs " << formatBytes(fullest.peak) << " (" << fullest.peak
        << " bytes), but cluster.memory_limit is " << formatBytes(limit);
  error.attachNote() << "it holds weights of " << formatBytes(fullest.weights)
                     << ", gradients of " << formatBytes(fullest.gradients)
                     << ", optimizer state of "
                     << formatBytes(fullest.optimizer) << " and activations of "
                     << formatBytes(fullest.activations);
  suggestRemedies(error, source, model, config, fullest.peak);
  return error;
}

// The stages are searched side by side, since none's memory depends on
// another's.
FailureOr<SmallVector<int64_t>>
fitMemoryLimit(ModuleOp source, ModuleOp partitioned, const Config &config) {
  ModelOp model = findModel(partitioned);
  int64_t limit = config.getInteger("cluster.memory_limit");
  SmallVector<int64_t> enough = mostRecomputation(model, config);
  SmallVector<int64_t> tried(enough.size(), 0), tooLittle(enough.size(), -1);
  std::vector<MemoryUse> least;
  auto attempt = [&] {
    std::vector<MemoryUse> stages = tryMemory(partitioned, tried);
    least.resize(stages.size(), {.peak = INT64_MAX});
    for (auto [stage, use] : llvm::enumerate(stages)) {
      (use.peak <= limit ? enough : tooLittle)[stage] = tried[stage];
      if (use.peak < least[stage].peak)
        least[stage] = use;
    }
    return !stages.empty();
  };
  // The real passes will say why it does not compile.
  if (!attempt())
    return tried;
  if (tried != enough) {
    tried = enough;
    if (!attempt())
      return tried;
  }
  if (fullestOf(least).peak > limit)
    return reportExcess(source, model, config, least);

  while (true) {
    for (auto [next, low, high] : llvm::zip(tried, tooLittle, enough))
      next = (low + high + 1) / 2;
    if (tried == enough || !attempt())
      return tried;
  }
}

} // namespace epl
