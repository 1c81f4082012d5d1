// Ends a rank that is stuck inside one of NVIDIA's libraries. That happens when
// NCCL waits to connect, or a stream's queue is full, and a peer never comes.
// The rank's own thread can then poll nothing.

#ifndef EPL_RUNTIME_CUDA_WATCHDOG_H
#define EPL_RUNTIME_CUDA_WATCHDOG_H

#include <future>
#include <string>
#include <thread>

namespace epl::runtime::cuda {

class Watchdog {
public:
  /// `rank` is its name, for the error.
  Watchdog(const std::string &rank, double seconds);
  Watchdog(const Watchdog &) = delete;
  Watchdog &operator=(const Watchdog &) = delete;
  ~Watchdog();

private:
  std::promise<void> stop;
  std::thread thread;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_WATCHDOG_H
