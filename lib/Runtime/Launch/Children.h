// Waiting for child processes that may die or freeze.

#ifndef EPL_RUNTIME_LAUNCH_CHILDREN_H
#define EPL_RUNTIME_LAUNCH_CHILDREN_H

#include <csignal>
#include <set>
#include <string>
#include <sys/types.h>
#include <vector>

namespace epl::runtime {

/// From its construction on, this process takes the stop signals and those of
/// job control only to pass them on.
class Children {
public:
  explicit Children(double timeout);

  /// True in the child, in which `signals` are still blocked. It dies with this
  /// process, by `deathSignal`.
  bool fork(int deathSignal);
  const sigset_t &signals() const { return blocked; }

  struct End {
    /// How many children were started before it.
    size_t index;
    int status;
    /// If so, it has been killed for that.
    bool wasFrozen;
  };

  /// Passes signals on until a child ends.
  End awaitAny();

  /// For an end by a signal: "`what` was killed by SIGKILL", or that it froze.
  std::string describe(const End &end, const std::string &what) const;

  void signalAll(int signal) const;
  bool wasAskedToStop() const { return hasRelayedStop; }

private:
  struct Child {
    /// 0 once it has ended.
    pid_t process;
    double stoppedSeconds = 0;
  };

  double patience;
  sigset_t blocked{};
  std::vector<Child> children;
  bool hasRelayedStop = false;
};

std::set<pid_t> currentChildren();

/// Kills and waits for all children but `spared` and, in a subreaper, for their
/// orphans. They may be frozen, or wait for a host that is cut off.
void killChildren(const std::set<pid_t> &spared = {});

} // namespace epl::runtime

#endif // EPL_RUNTIME_LAUNCH_CHILDREN_H
