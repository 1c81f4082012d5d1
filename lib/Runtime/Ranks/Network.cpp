// One rank's connections to the others, and waiting for them.

#include "Ranks/Network.h"

namespace epl::runtime {

Network::Network()
    : Network({}, createSoloCommunicator(), createSoloCommunicator(), nullptr,
              /*oversubscribed=*/false) {}

Network::Network(Place place, std::unique_ptr<Communicator> data,
                 std::unique_ptr<Communicator> split,
                 std::unique_ptr<Messenger> messenger, bool oversubscribed)
    : ownPlace(place), data(std::move(data)), split(std::move(split)),
      messages(std::move(messenger)), backoff(oversubscribed) {}

// The data axis goes last: its gradients are large, and needed only at the end.
bool Network::advance() {
  return split->advance() || (messages && messages->advance()) ||
         data->advance();
}

void Network::progress() {
  while (advance()) {
  }
}

void Network::wait(Transport &transport, Ticket ticket) {
  backoff.reset();
  while (!transport.isDone(ticket)) {
    if (transport.advance() || advance()) {
      backoff.reset();
      continue;
    }
    if (messages)
      messages->flush();
    backoff.pause();
  }
}

} // namespace epl::runtime
