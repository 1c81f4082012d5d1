// Work goes to devices in proportion to their speed, and then off any whose
// memory overflows.

#include "Balance.h"

#include "Estimate.h"
#include "Options.h"
#include "Trial.h"
#include "llvm/Support/FormatVariadic.h"

#include <queue>

using namespace mlir;

namespace epl {

/// How many of all replicas' micro-batches each takes, for the earliest finish.
static SmallVector<int64_t> shareOut(ArrayRef<double> speeds,
                                     int64_t microBatches) {
  SmallVector<int64_t> shares(speeds.size(), 1);
  using Finish = std::pair<double, size_t>;
  std::priority_queue<Finish, std::vector<Finish>, std::greater<>> next;
  for (auto [replica, speed] : llvm::enumerate(speeds))
    next.emplace(2 / speed, replica);
  for (int64_t left = (microBatches - 1) * std::ssize(speeds); left > 0;
       --left) {
    size_t replica = next.top().second;
    next.pop();
    next.emplace(static_cast<double>(++shares[replica] + 1) / speeds[replica],
                 replica);
  }
  return shares;
}

namespace {

template <typename Numbers>
std::string listOf(const Numbers &numbers) {
  return llvm::formatv("{0:$[,]}",
                       llvm::make_range(numbers.begin(), numbers.end()));
}

/// Measured speeds that differ by less are taken for equal.
constexpr double minGain = 1.05;

bool areAlike(ArrayRef<double> speeds) {
  return *llvm::max_element(speeds) < minGain * *llvm::min_element(speeds);
}

class Balancer {
public:
  Balancer(ModuleOp source, Config config, Grid grid,
           std::vector<Device> devices)
      : source(source), config(std::move(config)),
        map(std::move(grid), devices), devices(std::move(devices)),
        sizes(sizesOf(findModel(source))) {}

  Config run(const Cluster &cluster) {
    if (isOpen(config, "cluster.placement"))
      place();
    map = llvm::cantFail(DeviceMap::of(map.grid, cluster, config));
    chooseBuckets();
    std::vector<double> stageSpeeds = speedsOfStages();
    // Replicas that divide the experts, or a sequence, meet in each
    // micro-batch.
    if (isOpen(config, "pipeline.replica_shares") &&
        config.getInteger("expert.device_count") == 1 &&
        config.getInteger("context.device_count") == 1)
      shareBatch(stageSpeeds);
    if (isOpen(config, "pipeline.stage_speeds") &&
        config.getInteger("pipeline.num_stages") > 1 && !sizes.hasScopes)
      cutStages(stageSpeeds);
    return config;
  }

private:
  bool haveEqualMemory() const {
    return llvm::all_equal(
        llvm::map_range(devices, std::mem_fn(&Device::memory)));
  }

  /// Hands `order` out stage by stage, so that a stage's replicas are
  /// neighbours.
  Config placedByStage(ArrayRef<int64_t> order) const {
    const Grid &grid = map.grid;
    SmallVector<int64_t> placement(order.size());
    const int64_t *next = order.begin();
    for (int64_t stage = 0; stage < grid.stages(); ++stage)
      for (int64_t replica = 0; replica < grid.replicas; ++replica)
        for (int64_t position = 0; position < grid.widths[stage]; ++position)
          placement[grid.rankAt(replica, stage, position)] = *next++;
    return llvm::is_sorted(placement)
               ? config
               : withOptions(config, "cluster.placement=" + listOf(placement));
  }

  // A stage's own devices talk the most, and are always neighbours.
  void place() {
    const Grid &grid = map.grid;
    auto order = llvm::to_vector(llvm::seq(grid.ranks()));
    if (grid.stages() == 1 && grid.widths[0] == 1)
      return;
    // Early stages hold more micro-batches.
    auto rank = [&](int64_t index) {
      return std::pair(devices[index].memory, speedOf(devices[index]));
    };
    bool isEven =
        haveEqualMemory() && areAlike(llvm::map_to_vector(devices, speedOf));
    if (!isEven)
      llvm::stable_sort(
          order, [&](int64_t a, int64_t b) { return rank(a) > rank(b); });
    Config byStage = placedByStage(order);
    if (!isEven || !config.getFlag("cluster.device_place_prefer_intra_node")) {
      config = byStage;
      return;
    }
    if (!isOpen(config, "cluster.device_place_prefer_intra_node") ||
        devices.front().host == devices.back().host || grid.stages() == 1 ||
        grid.replicas == 1)
      return;
    // The links within a host go to the busier of the other two axes.
    double gradients =
        2 * sizes.weightBytes / static_cast<double>(grid.rankAt(1, 0));
    double messages =
        2 * sizes.boundaryBytes / static_cast<double>(grid.replicas);
    if (gradients > messages)
      config = byStage;
  }

  /// Buckets large enough that latency is a small part of their time.
  void chooseBuckets() {
    // Under ZeRO a bucket is a copy, so fewer would take more memory.
    if (!isOpen(config, "communication.max_splits") ||
        !config.get("zero.level").empty() || map.grid.replicas == 1 ||
        devices.front().isCpu())
      return;
    double bytes =
        sizes.weightBytes / static_cast<double>(map.grid.rankAt(1, 0));
    constexpr double latencyShare = 0.1, maxBuckets = 16;
    Group group = map.alongData(0);
    double affordable = latencyShare * group.scatterSeconds(bytes) /
                        std::max(group.scatterSeconds(0), 1e-9);
    config = withOptions(config, "communication.max_splits=" +
                                     std::to_string(static_cast<int>(std::clamp(
                                         affordable, 1.0, maxBuckets))));
  }

  std::vector<double> speedsOfStages() const {
    std::vector<double> speeds(map.grid.stages());
    for (auto [stage, speed] : llvm::enumerate(speeds))
      for (int64_t replica = 0; replica < map.grid.replicas; ++replica)
        speed += speedOf(map.pacerOf(replica, stage));
    return speeds;
  }

  /// With one micro-batch each there is nothing to share, so that count is
  /// chosen too.
  void shareBatch(ArrayRef<double> stageSpeeds) {
    SmallVector<double> speeds(map.grid.replicas, HUGE_VAL);
    for (auto [replica, speed] : llvm::enumerate(speeds))
      for (auto [stage, total] : llvm::enumerate(stageSpeeds))
        speed = std::min(speed, speedOf(map.pacerOf(replica, stage)) / total);
    if (areAlike(speeds))
      return;
    if (config.get("zero.level") > "v0") {
      emitRemark(findModel(source).getLoc())
          << "the replicas take equal shares though their speeds differ: under "
             "zero.level="
          << config.get("zero.level")
          << " they meet for each micro-batch, so a fast one would only wait; "
             "v0 would let it take more";
      return;
    }

    // A count is worth simulating if it evens the work by more than the least
    // that its micro-batches cost: each reads the weights once more.
    constexpr int64_t maxTried = 16;
    constexpr double costOfMicroBatch = 0.015;
    int64_t given = config.getInteger("pipeline.num_micro_batch");
    bool choosesCount = isOpen(config, "pipeline.num_micro_batch");
    double least = 1 / *llvm::min_element(speeds) / minGain;
    SmallVector<Config, 0> candidates;
    for (int64_t count = given; count <= (choosesCount ? maxTried : given);
         ++count) {
      SmallVector<int64_t> shares = shareOut(speeds, count);
      double finish = 0;
      for (auto [share, speed] : llvm::zip(shares, speeds))
        finish = std::max(finish, static_cast<double>(share) /
                                      static_cast<double>(count) / speed);
      finish *= 1 + costOfMicroBatch * static_cast<double>(count - given);
      Config shared = withOptions(
          config,
          llvm::formatv(
              "pipeline.num_micro_batch={0} pipeline.replica_shares={1}", count,
              listOf(shares))
              .str());
      if (finish < least && tryGrid(source, shared)) {
        least = finish;
        candidates.push_back(shared);
      }
    }
    adoptFastest(candidates);
  }

  void adoptFastest(ArrayRef<Config> candidates) {
    double least = HUGE_VAL;
    for (const Config &candidate : candidates)
      if (std::optional<Figures> figures =
              tryOptions(source, candidate, /*forecasts=*/true);
          figures && figures->forecast.seconds < least)
        std::tie(least, config) =
            std::pair(figures->forecast.seconds, candidate);
  }

  void cutStages(std::vector<double> speeds) {
    auto withSpeeds = [&] {
      double fastest = *llvm::max_element(speeds);
      constexpr double slowest = 0.01;
      auto relative = llvm::map_to_vector(speeds, [&](double speed) {
        return std::max(speed / fastest, slowest);
      });
      return areAlike(speeds) ? config
                              : withOptions(config, "pipeline.stage_speeds=" +
                                                        listOf(relative));
    };
    Config best = withSpeeds();
    bool isEven = haveEqualMemory() && areAlike(speeds);
    double minLoad = HUGE_VAL;
    constexpr int rounds = 6;
    constexpr double margin = 0.9;
    for (int round = 0; round < rounds && !isEven && minLoad > 1; ++round) {
      std::optional<Figures> figures =
          tryOptions(source, withSpeeds(), /*forecasts=*/false);
      if (!figures)
        break;
      auto [stage, load] = findFullest(*figures);
      if (load < minLoad)
        std::tie(minLoad, best) = std::pair(load, withSpeeds());
      speeds[stage] *= margin / load;
    }
    config = best;
  }

  ModuleOp source;
  Config config;
  DeviceMap map;
  /// In the cluster's order.
  std::vector<Device> devices;
  Sizes sizes;
};

} // namespace

Config fitToCluster(ModuleOp source, Config config, const Cluster &cluster) {
  std::optional<Grid> grid = tryGrid(source, config);
  if (!grid)
    return config;
  std::optional<std::vector<Device>> devices =
      llvm::expectedToOptional(cluster.take(grid->ranks()));
  return devices
             ? Balancer(source, std::move(config), *grid, *devices).run(cluster)
             : config;
}

} // namespace epl
