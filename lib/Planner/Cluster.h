// The machines that a job is planned for.

#ifndef EPL_LIB_PLANNER_CLUSTER_H
#define EPL_LIB_PLANNER_CLUSTER_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace epl {

struct Link {
  double bandwidth = 0, latency = 0;
};

struct Device {
  bool isCpu() const { return cores > 0; }
  /// Multiplies every rate.
  void scale(double factor);

  std::string name;
  int64_t host = 0, cores = 0, memory = 0;
  /// The data sheet's, by the factors' type.
  double f32Flops = 0, f16Flops = 0, bf16Flops = 0;
  double efficiency = 1;
  /// These are what real work reaches. The first two may be 0 for "as
  /// matmuls".
  double convolutionFlops = 0, attentionFlops = 0, vectorOps = 0;
  double memoryBandwidth = 0, hostBandwidth = 0, launchSeconds = 0;
  /// To the host's other devices, and this device's share of the network.
  Link link, network;
};

struct Cluster {
  /// The devices of a job, in the order of its ranks. A CPU is divided among
  /// the ranks that share it.
  llvm::Expected<std::vector<Device>> take(int64_t ranks) const;

  std::vector<Device> devices;
  /// A preset has as many hosts as a job needs.
  bool isElastic = false;
  /// What `loadCluster` takes to give the same again, without any file.
  std::string spec;
};

/// `spec` is a preset's name, a file, the text of one, or empty for this
/// machine.
llvm::Expected<Cluster> loadCluster(llvm::StringRef spec);

/// The spec of this machine, from a cache or else from a run of epl-probe.
llvm::Expected<std::string> probeThisMachine(bool usesCache = true);

} // namespace epl

#endif // EPL_LIB_PLANNER_CLUSTER_H
