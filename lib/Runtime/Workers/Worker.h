// One of several workers that a platform has started apart, and its ranks.

#ifndef EPL_RUNTIME_WORKERS_WORKER_H
#define EPL_RUNTIME_WORKERS_WORKER_H

#include "Collectives/World.h"
#include "Workers/Platform.h"

#include <atomic>

namespace epl::runtime {

class Worker {
public:
  /// Fails unless each worker gets a rank. It must come before any fork, as it
  /// maps the memory that this worker's ranks share.
  Worker(Platform platform, const Program &program);

  int rankCount() const {
    return firstProcessOf(own() + 1) - firstProcessOf(own());
  }

  /// Meets all other ranks, as this worker's `index`-th. They must have the
  /// same `executable` and `flags`.
  std::unique_ptr<World> join(int index, const WorldOptions &options,
                              const std::string &executable,
                              const std::string &flags) const;

  /// True for only one of this worker's ranks, so that a failure is told once.
  bool isFirstToFail() const { return !hasFailed->test_and_set(); }

private:
  friend class WorkerWorld;

  int own() const { return *platform.own; }
  /// The processes are numbered through the workers, of which the first may
  /// have one more than the others.
  int firstProcessOf(int worker) const;

  Platform platform;
  const Program &program;
  /// Mapped until the process ends.
  std::byte *window = nullptr;
  std::atomic_flag *hasFailed = nullptr;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_WORKERS_WORKER_H
