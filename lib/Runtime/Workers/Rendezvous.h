// How the processes of workers that start apart find each other.

#ifndef EPL_RUNTIME_WORKERS_RENDEZVOUS_H
#define EPL_RUNTIME_WORKERS_RENDEZVOUS_H

#include "Workers/Sockets.h"

#include <array>

namespace epl::runtime {

/// Digests of the run id, of the program and of the flags.
using JobIdentity = std::array<uint64_t, 3>;

/// What a process tells all others of itself.
struct Whereabouts {
  std::string hostName;
  /// A digest of the processors that it may use.
  uint32_t processors = 0;
};

struct Invitation {
  int process = 0;
  /// By process: its worker, for messages.
  std::vector<std::string> names;
  /// Where process 0 listens, and where this one does. Without the latter, it
  /// listens on the interface through which it reaches the first.
  Endpoint first;
  std::optional<Endpoint> own;
  JobIdentity identity{};
  Whereabouts whereabouts;
  double timeout = 0;
};

struct Peer {
  /// Null for this process itself.
  std::shared_ptr<Link> link;
  Whereabouts whereabouts;
};

/// Connects this process with each other one, by process, and then stops
/// listening. Throws LostRank, with their names, if some do not come in time.
std::vector<Peer> meetPeers(Sockets &sockets, const Invitation &invitation);

} // namespace epl::runtime

#endif // EPL_RUNTIME_WORKERS_RENDEZVOUS_H
