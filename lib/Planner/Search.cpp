// Every layout is estimated, and the most promising are compiled and simulated.

#include "Search.h"

#include "Balance.h"
#include "Estimate.h"
#include "MemoryLimit.h"
#include "Options.h"
#include "Units.h"
#include "epl/Transforms/Utils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace epl {
namespace {

SmallVector<int64_t> divisorsOf(int64_t number, int64_t most) {
  SmallVector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= std::min(number, most); ++divisor)
    if (number % divisor == 0)
      divisors.push_back(divisor);
  return divisors;
}

class Search {
public:
  Search(ModuleOp source, const Config &config, const Cluster &cluster)
      : source(source), config(withOptions(config, "auto.auto_parallel=false")),
        cluster(cluster), sizes(sizesOf(findModel(source))) {}

  FailureOr<Config> run() {
    for (int64_t devices : deviceCounts())
      for (const Grid &grid : gridsOf(devices))
        for (int64_t context : contextCountsOf(grid))
          if (auto taken = llvm::expectedToOptional(cluster.take(devices)))
            addCandidates(DeviceMap(grid, std::move(*taken)), context);
    std::ranges::stable_sort(open, {}, &Candidate::seconds);

    // A trial costs about as much as a compile, so large models get few.
    constexpr int64_t opsInAll = 30'000, minTrials = 3, maxTrials = 12;
    int64_t trials =
        std::clamp(opsInAll / sizes.operations, minTrials, maxTrials);
    while (std::ssize(tried) < trials && tryNext())
      ;
    // The estimates may have been too hopeful, or too gloomy.
    std::ranges::stable_sort(open, {}, &Candidate::bytes);
    for (trials = std::ssize(tried) + minTrials;
         !hasFit() && !open.empty() && std::ssize(tried) < trials;)
      attempt(open.begin());

    // The passes will say what is wrong with the options that the user fixed.
    if (tried.empty()) {
      emitWarning(findModel(source).getLoc())
          << "auto.auto_parallel found no layout that takes a batch of "
          << sizes.batch
          << " on these devices with these options, so it chooses nothing";
      return config;
    }
    return conclude();
  }

private:
  SmallVector<int64_t> countsFor(StringRef key,
                                 SmallVector<int64_t> choices) const {
    if (isOpen(config, key) || config.getInteger(key) < 1)
      return choices;
    return {config.getInteger(key)};
  }
  SmallVector<StringRef> wordsFor(StringRef key,
                                  ArrayRef<StringRef> choices) const {
    return isOpen(config, key) ? SmallVector<StringRef>(choices)
                               : SmallVector<StringRef>{config.get(key)};
  }

  /// A CPU may be one rank, or a rank for each core.
  SmallVector<int64_t> deviceCounts() const {
    SmallVector<int64_t> counts{std::ssize(cluster.devices)};
    int64_t cores = 0;
    for (const Device &device : cluster.devices)
      cores += device.cores;
    if (cores > counts[0])
      counts.push_back(cores);
    // Scopes take whole replicas.
    if (std::optional<Grid> one =
            sizes.hasScopes ? tryGrid(source, config) : std::nullopt)
      for (int64_t &count : counts)
        count = std::max<int64_t>(count / one->ranks(), 1) * one->ranks();
    counts.erase(llvm::unique(counts), counts.end());
    return countsFor("devices", counts);
  }

  SmallVector<Grid> gridsOf(int64_t devices) const {
    SmallVector<Grid> grids;
    if (sizes.hasScopes) {
      if (auto grid =
              tryGrid(source, withOptions(config, "devices=" +
                                                      std::to_string(devices))))
        grids.push_back(*grid);
      return grids;
    }
    constexpr int64_t widestSplit = 16;
    for (int64_t split :
         countsFor("split.device_count", divisorsOf(devices, widestSplit)))
      for (int64_t stages :
           countsFor("pipeline.num_stages",
                     divisorsOf(devices, std::max<int64_t>(sizes.layers, 1))))
        if (devices % split == 0 && devices / split % stages == 0)
          grids.push_back(
              {devices / split / stages, SmallVector<int64_t>(stages, split)});
    return grids;
  }

  SmallVector<int64_t> expertCountsOf(const Grid &grid) const {
    if (sizes.experts == 0)
      return {1};
    int64_t most = std::gcd(sizes.experts, grid.replicas);
    SmallVector<int64_t> counts =
        countsFor("expert.device_count", divisorsOf(most, most));
    llvm::erase_if(counts, [&](int64_t count) { return most % count != 0; });
    return counts;
  }

  /// Those that leave replicas which divide the batch. A device with only a few
  /// positions would do little but wait.
  SmallVector<int64_t> contextCountsOf(const Grid &grid) const {
    constexpr int64_t minPositions = 256;
    int64_t most =
        sizes.hasScopes ? 1 : std::max<int64_t>(sizes.length / minPositions, 1);
    SmallVector<int64_t> counts =
        countsFor("context.device_count", divisorsOf(grid.replicas, most));
    llvm::erase_if(counts, [&](int64_t count) {
      return grid.replicas % count != 0 ||
             sizes.batch % (grid.replicas / count) != 0;
    });
    return counts;
  }

  void addCandidates(const DeviceMap &map, int64_t context) {
    const Grid &grid = map.grid;
    Type element = factorType(config, source.getContext());
    SmallVector<int64_t> expertCounts = expertCountsOf(grid);
    constexpr int64_t maxTried = 512;
    for (int64_t micro : countsFor(
             "pipeline.num_micro_batch",
             divisorsOf(sizes.batch / (grid.replicas / context), maxTried))) {
      ArrayRef<StringRef> strategies(allStrategies), levels(allLevels);
      bool isPipeline = grid.stages() > 1 && micro > 1;
      for (StringRef strategy :
           wordsFor("pipeline.strategy",
                    strategies.take_front(!isPipeline       ? 1
                                          : sizes.hasScopes ? 2
                                                            : 3))) {
        for (StringRef zero : wordsFor(
                 "zero.level", levels.take_front(grid.replicas > 1 ? 4 : 1))) {
          // Without micro-batches, v0 is v1.
          if (micro == 1 && zero == "v0" && isOpen(config, "zero.level"))
            continue;
          for (StringRef recomputation :
               wordsFor("gradient_checkpoint.type", {"", "auto"}))
            for (int64_t experts : expertCounts)
              estimate(open.emplace_back(grid, micro, strategy, zero,
                                         recomputation, experts, context),
                       sizes, map, element);
        }
      }
    }
    int64_t given = config.getInteger("cluster.memory_limit");
    limits[grid.ranks()] = static_cast<double>(
        std::min(given > 0 ? given : INT64_MAX,
                 std::ranges::max(map.devices, {}, &Device::memory).memory));
  }

  Config configOf(const Candidate &candidate) const {
    std::string options = llvm::formatv(
        "devices={0} pipeline.num_micro_batch={1} pipeline.strategy={2} "
        "zero.level={3} gradient_checkpoint.type={4}",
        candidate.grid.ranks(), candidate.microBatches, candidate.strategy,
        candidate.zero, candidate.recomputation);
    if (!sizes.hasScopes)
      options +=
          llvm::formatv(" split.device_count={0} pipeline.num_stages={1}",
                        candidate.grid.widths[0], candidate.grid.stages());
    if (candidate.context > 1)
      options += " context.device_count=" + std::to_string(candidate.context);
    if (sizes.experts > 0)
      options += " expert.device_count=" + std::to_string(candidate.experts);
    // So that the printed options recompute the same amount without a probe.
    if (candidate.recomputation == "auto" &&
        isOpen(config, "cluster.memory_limit") &&
        isOpen(config, "cluster.spec"))
      options += " cluster.memory_limit=" +
                 std::to_string(
                     static_cast<int64_t>(limits.at(candidate.grid.ranks())));
    return withOptions(config, options);
  }

  using Mesh = std::tuple<int64_t, SmallVector<int64_t>, int64_t, int64_t>;
  static Mesh meshOf(const Candidate &candidate) {
    return {candidate.grid.replicas, candidate.grid.widths, candidate.experts,
            candidate.context};
  }

  static bool fits(const Figures &figures) {
    return findFullest(figures).second <= 1;
  }
  bool hasFit() const { return llvm::any_of(tried, fits); }

  /// Takes the fastest that should fit. A mesh gets only a few of the trials.
  bool tryNext() {
    constexpr int fitsPerMesh = 3;
    constexpr double worthTrying = 1.5;
    auto next = llvm::find_if(open, [&](const Candidate &candidate) {
      return candidate.bytes *
                     memoryFactors[candidate.recomputation.empty() ? 0 : 1] <=
                 limits.at(candidate.grid.ranks()) &&
             fitsByMesh[meshOf(candidate)] < fitsPerMesh;
    });
    if (next == open.end() ||
        (tried.size() > 1 && next->seconds > worthTrying * bestEstimate))
      return false;
    attempt(next);
    return true;
  }

  void attempt(std::vector<Candidate>::iterator which) {
    Candidate candidate = *which;
    open.erase(which);
    Config options = configOf(candidate);
    Silence silence(source.getContext());
    // The user's lists, such as shares, fit only some meshes.
    if (!tryGrid(source, options))
      return;
    if (!isOpen(config, "cluster.spec"))
      options = fitToCluster(source, options, cluster);
    std::optional<Figures> figures =
        tryOptions(source, options, /*forecasts=*/true);
    if (!figures)
      return dropAlike(candidate);
    memoryFactors[candidate.recomputation.empty() ? 0 : 1] =
        static_cast<double>(figures->most(&StageFigures::peak)) /
        candidate.bytes;
    if (fits(*figures)) {
      ++fitsByMesh[meshOf(candidate)];
      bestEstimate = std::min(bestEstimate, candidate.seconds);
      // Recomputing can only slow down what fits without.
      std::erase_if(open, [&](const Candidate &other) {
        return meshOf(other) == meshOf(candidate) &&
               other.microBatches == candidate.microBatches &&
               other.recomputation > candidate.recomputation;
      });
      // So can a wider context, unless it spares the recomputation.
      std::erase_if(open, [&](const Candidate &other) {
        return other.grid.widths == candidate.grid.widths &&
               other.context > candidate.context &&
               other.recomputation >= candidate.recomputation;
      });
    }
    figures->forecast.ranks.clear();
    tried.push_back(std::move(*figures));
  }

  /// A model that refuses some cut, micro-batches, divided experts or sequences
  /// refuses more of the same too.
  void dropAlike(const Candidate &refused) {
    auto chunksOf = [](const Candidate &candidate) {
      return candidate.grid.stages() *
             (candidate.strategy == "Interleaved" ? 2 : 1);
    };
    std::erase_if(open, [&](const Candidate &other) {
      bool dividesAlike = refused.microBatches == 1 ||
                          other.microBatches % refused.microBatches == 0;
      return chunksOf(other) >= chunksOf(refused) && dividesAlike &&
             other.grid.widths[0] >= refused.grid.widths[0] &&
             (refused.experts == 1 || other.experts > 1) &&
             other.context >= refused.context;
    });
  }

  FailureOr<Config> conclude() {
    Location loc = findModel(source).getLoc();
    if (!hasFit()) {
      const Figures &least =
          *std::ranges::min_element(tried, {}, [](const Figures &figures) {
            return findFullest(figures).second;
          });
      InFlightDiagnostic error =
          reportExcess(loc, least, "no layout fits: even in the leanest, ");
      error.attachNote() << "that layout is " << layoutOptions(least.config);
      return error;
    }
    std::ranges::stable_sort(tried, {}, [](const Figures &figures) {
      return std::pair(!fits(figures), figures.forecast.seconds);
    });
    auto describe = [](const Figures &figures) {
      return llvm::formatv("{0} a step, {1} a device{2}: {3}",
                           formatSeconds(figures.forecast.seconds),
                           formatBytes(figures.most(&StageFigures::peak)),
                           fits(figures) ? "" : ", which is too much",
                           layoutOptions(figures.config))
          .str();
    };
    InFlightDiagnostic remark =
        emitRemark(loc) << "simulated for " << describeDevices(*tried[0].map)
                        << ", the best layout takes " << describe(tried[0]);
    constexpr size_t maxRunnersUp = 5;
    for (const Figures &other :
         ArrayRef(tried).drop_front().take_front(maxRunnersUp))
      remark.attachNote() << "runner-up, " << describe(other);
    if (tried[0].config.get("gradient_checkpoint.type") == "auto")
      remark.attachNote() << "these figures are with the most recomputation; "
                             "the plan does only as much as its memory needs";
    return tried[0].config;
  }

  static constexpr std::array<StringRef, 3> allStrategies{
      "PreferBackward", "ZeroBubble", "Interleaved"};
  static constexpr std::array<StringRef, 4> allLevels{"", "v0", "v1", "v2"};

  ModuleOp source;
  Config config;
  const Cluster &cluster;
  Sizes sizes;
  std::vector<Candidate> open;
  std::vector<Figures> tried;
  /// The bytes of a device, by the number of devices.
  std::map<int64_t, double> limits;
  /// Real over estimated memory at the last trial, without and with
  /// recomputation.
  std::array<double, 2> memoryFactors{1, 1};
  std::map<Mesh, int> fitsByMesh;
  double bestEstimate = HUGE_VAL;
};

} // namespace

FailureOr<Config> chooseLayout(ModuleOp source, const Config &config,
                               const Cluster &cluster) {
  return Search(source, config, cluster).run();
}

} // namespace epl
