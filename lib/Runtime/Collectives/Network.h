// One rank's connections to the others, and waiting for them.

#ifndef EPL_RUNTIME_COLLECTIVES_NETWORK_H
#define EPL_RUNTIME_COLLECTIVES_NETWORK_H

#include "Collectives/Backoff.h"
#include "epl/Runtime/Communicator.h"

#include <functional>
#include <stdexcept>

namespace epl::runtime {

/// Another rank died or fell silent. Unlike other errors, a restart may mend
/// it.
struct LostRank : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// How a supervisor tells its launcher of a job that ended so.
inline constexpr int lostRankStatus = 75;

/// Sees to it that no wait lasts for ever.
class Watch {
public:
  virtual ~Watch() = default;

  /// Called again and again during a wait; `moved` if it has just begun, or has
  /// come further. Throws LostRank.
  virtual void whileWaiting(bool moved) = 0;
};

class Network {
public:
  /// That of a job of one rank.
  Network();
  Network(Place place, std::unique_ptr<Communicator> data,
          std::unique_ptr<Communicator> split,
          std::unique_ptr<Messenger> messenger, bool oversubscribed);

  /// The job as a whole.
  struct Everyone {
    std::unique_ptr<Communicator> communicator = createSoloCommunicator();
    /// By rank. Empty on a single host.
    std::vector<std::string> hosts;
    std::unique_ptr<Watch> watch;
  };
  void join(Everyone all) { everyone = std::move(all); }

  const Place &place() const { return ownPlace; }
  int rank() const { return everyone.communicator->rank(); }
  int size() const { return everyone.communicator->size(); }
  bool spansHosts() const { return !everyone.hosts.empty(); }
  const std::string &hostOf(int rank) const { return everyone.hosts.at(rank); }
  std::string describe(int rank) const;

  Communicator &along(Axis axis) { return *groups[static_cast<size_t>(axis)]; }
  /// Until then, the rank is alone on the axes that group replicas.
  void connect(Axis axis, std::unique_ptr<Communicator> group) {
    groups[static_cast<size_t>(axis)] = std::move(group);
  }
  /// A job of one rank has none.
  Messenger &messenger() { return *messages; }

  /// Does whatever can be done without waiting for another rank.
  void progress();

  /// Meanwhile it keeps the other transfers moving, as the rank that it waits
  /// for may need one of them first.
  void wait(Transport &transport, Ticket ticket);

  // All ranks of the job must call the rest.

  int32_t largest(int32_t own);

  /// Every rank's text, by rank.
  std::vector<std::string> gather(const std::string &own);

  /// Runs `action`, and returns what it threw on the lowest rank, if on any.
  /// That names the host, unless all ranks met it.
  std::string firstError(const std::function<void()> &action);

  /// If `action` fails on one rank, all fail.
  void together(const std::function<void()> &action);
  void onFirstRank(const std::function<void()> &action);

private:
  bool advance();

  Place ownPlace;
  std::array<std::unique_ptr<Communicator>, allAxes.size()> groups;
  std::unique_ptr<Messenger> messages;
  Everyone everyone;
  Backoff backoff;
};

/// "rank 3", or "rank 3 on host 'b'"
std::string describeRank(int rank, const std::vector<std::string> &hosts);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_NETWORK_H
