// One rank's connections to the others, and waiting for them.

#ifndef EPL_RUNTIME_RANKS_NETWORK_H
#define EPL_RUNTIME_RANKS_NETWORK_H

#include "Ranks/Backoff.h"
#include "epl/Runtime/Communicator.h"

namespace epl::runtime {

class Network {
public:
  /// That of a job of one rank.
  Network();
  Network(Place place, std::unique_ptr<Communicator> data,
          std::unique_ptr<Communicator> split,
          std::unique_ptr<Messenger> messenger, bool oversubscribed);

  const Place &place() const { return ownPlace; }
  Communicator &along(Axis axis) { return axis == Axis::Data ? *data : *split; }
  /// A job of one rank has none.
  Messenger &messenger() { return *messages; }

  /// Does whatever can be done without waiting for another rank.
  void progress();

  /// Meanwhile it keeps the other transfers moving, as the rank that it waits
  /// for may need one of them first.
  void wait(Transport &transport, Ticket ticket);

private:
  bool advance();

  Place ownPlace;
  std::unique_ptr<Communicator> data;
  std::unique_ptr<Communicator> split;
  std::unique_ptr<Messenger> messages;
  Backoff backoff;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_RANKS_NETWORK_H
