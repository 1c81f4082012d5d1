// A rank's NCCL channels: one for each mesh axis that it uses, and those to the
// ranks of other stages.

#ifndef EPL_RUNTIME_CUDA_LINKS_H
#define EPL_RUNTIME_CUDA_LINKS_H

#include "CUDA/Channel.h"
#include "CUDA/Watchdog.h"
#include "Collectives/Network.h"

namespace epl::runtime::cuda {

class Links {
public:
  /// All ranks construct it together, and `host` carries NCCL's ids. While it
  /// lives, the GPU's waits fail on NCCL's errors and after `timeoutSeconds`.
  Links(Gpu &gpu, const Program &program, Network &host, double timeoutSeconds);
  Links(const Links &) = delete;
  Links &operator=(const Links &) = delete;
  ~Links();

  Network &network() { return *connections; }

private:
  void abortAll();
  std::unique_ptr<Communicator> connectAxis(Axis axis);
  std::unique_ptr<Messenger> connectStages();
  std::unique_ptr<Channel> connectPair(int peer, bool sends);

  Gpu &gpu;
  const Program &program;
  Network &host;
  std::optional<Watchdog> watchdog;
  /// In the order of their making, on which all ranks agree.
  std::vector<Channel *> channels;
  std::unique_ptr<Network> connections;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_LINKS_H
