#include "Placement.h"

#include <cmath>

using namespace mlir;

namespace epl {

Grid Grid::of(ModelOp model) {
  Grid grid{model.getAxisSize(dataAxis)};
  if (model.getTensorParallelSizes())
    grid.widths =
        llvm::to_vector(model.getTensorParallelSizesAttr().asArrayRef());
  return grid;
}

int64_t Grid::rankAt(int64_t replica, int64_t stage, int64_t position) const {
  for (auto [index, width] : llvm::enumerate(widths))
    position += width * (replica + (std::cmp_less(index, stage) ? 1 : 0));
  return position;
}

Group::Group(ArrayRef<const Device *> members)
    : ranks(static_cast<double>(members.size())), link(members[0]->link),
      network(members[0]->network) {
  DenseSet<int64_t> seen;
  auto slow = [](Link &slowest, Link other) {
    slowest = {std::min(slowest.bandwidth, other.bandwidth),
               std::max(slowest.latency, other.latency)};
  };
  for (const Device *member : members) {
    seen.insert(member->host);
    slow(link, member->link);
    slow(network, member->network);
  }
  hosts = seen.size();
}

/// A ring's bytes, and a tree's steps.
static double ringSeconds(Link link, double ranks, double bytes) {
  if (ranks <= 1)
    return 0;
  return bytes * (ranks - 1) / ranks / link.bandwidth +
         link.latency * std::ceil(std::log2(ranks));
}

double Group::scatterSeconds(double bytes) const {
  double perHost = ranks / hosts;
  return ringSeconds(link, perHost, bytes) +
         ringSeconds(network, hosts, bytes / perHost);
}

double Group::allToAllSeconds(double bytes) const {
  return ringSeconds(link, ranks / hosts, bytes / hosts) +
         ringSeconds(network, hosts, bytes);
}

llvm::Expected<DeviceMap> DeviceMap::of(Grid grid, const Cluster &cluster,
                                        const Config &config) {
  llvm::Expected<std::vector<Device>> taken = cluster.take(grid.ranks());
  if (!taken)
    return taken.takeError();
  std::vector<int64_t> placement = config.getIntegers("cluster.placement");
  DeviceMap map(std::move(grid), *taken);
  for (auto [device, index] : llvm::zip(map.devices, placement))
    if (index < std::ssize(*taken))
      device = (*taken)[index];
  return map;
}

SmallVector<const Device *> DeviceMap::stageDevices(int64_t replica,
                                                    int64_t stage) const {
  return llvm::to_vector_of<const Device *>(
      llvm::make_pointer_range(ArrayRef(devices).slice(
          grid.rankAt(replica, stage), grid.widths[stage])));
}

const Device &DeviceMap::pacerOf(int64_t replica, int64_t stage) const {
  return *std::ranges::min(stageDevices(replica, stage), {},
                           [](const Device *each) { return speedOf(*each); });
}

Group DeviceMap::ofReplicas(int64_t stage, int64_t count, int64_t step) const {
  SmallVector<const Device *> members;
  for (int64_t member = 0; member < count; ++member)
    members.push_back(&devices[grid.rankAt(member * step, stage)]);
  return Group(members);
}

int64_t DeviceMap::memoryOf(int64_t stage) const {
  int64_t least = INT64_MAX;
  for (int64_t replica = 0; replica < grid.replicas; ++replica)
    for (const Device *device : stageDevices(replica, stage))
      least = std::min(least, device->memory);
  return least;
}

std::string describeDevices(const DeviceMap &map) {
  std::map<std::string, int64_t> counts;
  for (const Device &device : map.devices)
    ++counts[device.isCpu()
                 ? (Twine(device.cores) +
                    (device.cores == 1 ? " core of " : " cores of ") +
                    device.name)
                       .str()
                 : device.name];
  std::string text;
  for (const auto &[name, count] : counts)
    text += (text.empty() ? "" : " + ") + std::to_string(count) + " x " + name;
  return text;
}

FailureOr<Cluster> clusterOf(const Config &config, Location loc) {
  llvm::Expected<Cluster> cluster = loadCluster(config.get("cluster.spec"));
  if (!cluster)
    return emitError(loc, toString(cluster.takeError()));
  return std::move(*cluster);
}

FailureOr<DeviceMap> devicesOf(ModelOp model, const Config &config) {
  FailureOr<Cluster> cluster = clusterOf(config, model.getLoc());
  if (failed(cluster))
    return failure();
  llvm::Expected<DeviceMap> map =
      DeviceMap::of(Grid::of(model), *cluster, config);
  if (!map)
    return emitError(model.getLoc(), toString(map.takeError()));
  return std::move(*map);
}

} // namespace epl
