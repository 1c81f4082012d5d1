// Messages between ranks that have a TCP connection with each other.

#include "Workers/TcpMessenger.h"

#include "Collectives/Network.h"
#include "Support/Stopwatch.h"

#include <unistd.h>

namespace epl::runtime {

/// Any other text is a signal, of one byte.
constexpr std::string_view farewell = "farewell";

TcpMessenger::TcpMessenger(
    Sockets &sockets, std::vector<std::shared_ptr<Link>> given,
    std::vector<std::string> names,
    const std::function<void(const std::string &)> &giveUp)
    : sockets(sockets), links(std::move(given)), names(std::move(names)) {
  std::vector<Descriptor> watched(links.size());
  for (int rank = 0; rank < std::ssize(links); ++rank) {
    if (!links[rank])
      continue;
    links[rank]->peer = rank;
    watched[rank] = links[rank]->duplicate();
  }
  hangups.emplace(std::move(watched),
                  [this, giveUp](size_t rank) { giveUp(describeLoss(rank)); });
}

std::string TcpMessenger::describeLoss(size_t rank) const {
  return names[rank] + " has failed or was killed; see its output";
}

Ticket TcpMessenger::startSend(int rank, int tag,
                               std::span<const std::byte> bytes) {
  if (!bytes.empty())
    links[rank]->startSend(tag, bytes, nextTicket);
  return nextTicket++;
}

Ticket TcpMessenger::startReceive(int rank, int tag,
                                  std::span<std::byte> bytes) {
  if (!bytes.empty())
    links[rank]->startReceive(tag, bytes, nextTicket);
  return nextTicket++;
}

bool TcpMessenger::advance() {
  poll();
  return sockets.takeProgress();
}

void TcpMessenger::signal(int rank, uint8_t value) {
  links[rank]->sendText({static_cast<char>(value)});
}

std::optional<JobMessenger::Signal> TcpMessenger::takeSignal() {
  poll();
  if (signals.empty())
    return std::nullopt;
  Signal first = signals.front();
  signals.pop_front();
  return first;
}

void TcpMessenger::poll() {
  sockets.poll();
  while (std::optional<Sockets::Event> event = sockets.nextEvent()) {
    int rank = event->link->peer;
    bool isClosed = event->kind == Sockets::Event::Kind::Closed;
    if (rank < 0)
      continue;
    if (isClosed && !isLeaving && !departed.contains(rank))
      throw LostRank(describeLoss(rank));
    if (isClosed || event->text == farewell)
      departed.insert(rank);
    else if (event->text.size() == 1)
      signals.push_back({rank, static_cast<uint8_t>(event->text.front())});
  }
}

void TcpMessenger::sayFarewell(double timeout) {
  isLeaving = true;
  hangups.reset();
  for (const std::shared_ptr<Link> &link : links)
    if (link)
      link->sendText(std::string(farewell));
  for (RunningClock clock;
       departed.size() + 1 < links.size() && clock.seconds() < timeout;
       usleep(1000))
    poll();
}

} // namespace epl::runtime
