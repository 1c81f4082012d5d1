// Which device each rank of a model runs on, and the links between them.

#ifndef EPL_LIB_PLANNER_PLACEMENT_H
#define EPL_LIB_PLANNER_PLACEMENT_H

#include "Cluster.h"
#include "epl/Dialect/EPL/Ops.h"
#include "epl/Support/Config.h"

namespace epl {

/// A job's ranks, which count through a stage, then the stages, then the
/// replicas.
struct Grid {
  static Grid of(ModelOp model);
  int64_t stages() const { return std::ssize(widths); }
  int64_t rankAt(int64_t replica, int64_t stage, int64_t position = 0) const;
  int64_t ranks() const { return rankAt(replicas, 0); }

  int64_t replicas = 1;
  llvm::SmallVector<int64_t> widths{1};
};

/// Ranks that exchange data, as far as their hosts matter.
struct Group {
  explicit Group(llvm::ArrayRef<const Device *> members);

  /// For a reduce-scatter or an all-gather of a whole of so many bytes. Ranks
  /// of one host do their part first, so that less crosses the network.
  double scatterSeconds(double bytes) const;
  double allToAllSeconds(double bytes) const;

  double ranks, hosts;
  /// The slowest of each kind.
  Link link, network;
};

class DeviceMap {
public:
  /// Follows cluster.placement.
  static llvm::Expected<DeviceMap> of(Grid grid, const Cluster &cluster,
                                      const Config &config);
  DeviceMap(Grid grid, std::vector<Device> devices)
      : grid(std::move(grid)), devices(std::move(devices)) {}

  llvm::SmallVector<const Device *> stageDevices(int64_t replica,
                                                 int64_t stage) const;
  /// The slowest of those, which the others wait for.
  const Device &pacerOf(int64_t replica, int64_t stage) const;
  Group alongData(int64_t stage) const {
    return ofReplicas(stage, grid.replicas, 1);
  }
  /// So many replicas, `step` apart, from the first.
  Group ofReplicas(int64_t stage, int64_t count, int64_t step) const;
  /// The least that any device of a stage has.
  int64_t memoryOf(int64_t stage) const;

  Grid grid;
  /// By rank.
  std::vector<Device> devices;
};

/// What work is shared out by.
inline double speedOf(const Device &device) {
  return device.f32Flops * device.efficiency;
}

/// "8 x H100", or "2 x A100 80GB + 2 x A100 40GB"
std::string describeDevices(const DeviceMap &map);

/// The cluster of cluster.spec, or else this machine. Failures go to `loc`.
mlir::FailureOr<Cluster> clusterOf(const Config &config, mlir::Location loc);
mlir::FailureOr<DeviceMap> devicesOf(ModelOp model, const Config &config);

} // namespace epl

#endif // EPL_LIB_PLANNER_PLACEMENT_H
