// A rank's NCCL communicators: one for each mesh axis that it uses, and one
// for each rank of another stage with which it exchanges messages.

#ifndef EPL_RUNTIME_CUDA_PROCESSGROUPS_H
#define EPL_RUNTIME_CUDA_PROCESSGROUPS_H

#include "CUDA/NcclCommunicator.h"
#include "CUDA/Watchdog.h"
#include "Collectives/Network.h"

namespace epl::runtime::cuda {

class ProcessGroups {
public:
  /// All ranks construct it together, and `host` carries NCCL's ids. While it
  /// lives, the GPU's waits fail on NCCL's errors and after `timeoutSeconds`.
  ProcessGroups(Gpu &gpu, const Program &program, Network &host,
                double timeoutSeconds);
  ProcessGroups(const ProcessGroups &) = delete;
  ProcessGroups &operator=(const ProcessGroups &) = delete;
  ~ProcessGroups();

  Network &network() { return *connections; }

private:
  void abortAll();
  std::unique_ptr<Communicator> connectAxis(Axis axis);
  std::unique_ptr<Messenger> connectStages();
  std::unique_ptr<NcclCommunicator> connectPair(int peer, bool isFirst);

  Gpu &gpu;
  const Program &program;
  Network &host;
  std::optional<Watchdog> watchdog;
  /// In the order of their making, on which all ranks agree.
  std::vector<NcclCommunicator *> communicators;
  std::unique_ptr<Network> connections;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_PROCESSGROUPS_H
