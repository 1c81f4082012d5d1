// The ranks of a job, as one of them sees it.

#ifndef EPL_RUNTIME_COLLECTIVES_WORLD_H
#define EPL_RUNTIME_COLLECTIVES_WORLD_H

#include "Collectives/Network.h"
#include "Support/Processors.h"

namespace epl::runtime {

/// What the environment says of a launcher that started this process.
struct Launcher {
  enum class Kind : uint8_t {
    None,
    /// mpirun, or srun with PMIx.
    Joinable,
    /// Under it, Open MPI would make each process a job of its own.
    Foreign
  };
  Kind kind = Kind::None;
  int rank = 0;
  /// 0 if only MPI can tell.
  int size = 0;

  static Launcher detect();

  /// Fails unless its processes can be the `ranks` ranks of one job.
  void check(int ranks) const;
};

class World {
public:
  virtual ~World() = default;

  virtual Network &network() = 0;
  virtual const ThreadPlan &threadPlan() const = 0;

  /// What the user should know of how this host's ranks were placed.
  virtual std::vector<std::string> notes() const { return {}; }

  /// Waits for all ranks. A rank that fails exits without it.
  virtual void leave() = 0;
};

struct WorldOptions {
  std::optional<int> threads;
  double timeout = 0;
  /// Ends the process, from any thread, when its own thread cannot.
  std::function<void(const std::string &why)> giveUp;
};

/// Meets the other ranks, through MPI unless there are none.
std::unique_ptr<World> joinWorld(const Program &program,
                                 const WorldOptions &options);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_WORLD_H
