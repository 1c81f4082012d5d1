// Messages between ranks that have a TCP connection with each other.

#ifndef EPL_RUNTIME_WORKERS_TCPMESSENGER_H
#define EPL_RUNTIME_WORKERS_TCPMESSENGER_H

#include "Collectives/JobMessenger.h"
#include "Workers/HangupWatch.h"
#include "Workers/Sockets.h"

namespace epl::runtime {

class TcpMessenger final : public JobMessenger {
public:
  /// Both lists are by rank, and the names are for messages. `giveUp` ends the
  /// process, from another thread, if a peer dies while this rank is busy.
  TcpMessenger(Sockets &sockets, std::vector<std::shared_ptr<Link>> links,
               std::vector<std::string> names,
               const std::function<void(const std::string &)> &giveUp);

  Ticket startSend(int rank, int tag,
                   std::span<const std::byte> bytes) override;
  Ticket startReceive(int rank, int tag, std::span<std::byte> bytes) override;
  bool advance() override;
  bool isDone(Ticket ticket) const override { return sockets.isDone(ticket); }
  /// A send is done only once it has left.
  void flush() override {}

  void signal(int rank, uint8_t value) override;
  std::optional<Signal> takeSignal() override;

  /// Waits until the others have said farewell too, so that none takes a closed
  /// connection for a failure.
  void sayFarewell(double timeout);

private:
  /// Throws LostRank if a connection has ended.
  void poll();
  std::string describeLoss(size_t rank) const;

  Sockets &sockets;
  std::vector<std::shared_ptr<Link>> links;
  std::vector<std::string> names;
  Ticket nextTicket = 0;
  std::deque<Signal> signals;
  std::set<int> departed;
  bool isLeaving = false;
  std::optional<HangupWatch> hangups;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_WORKERS_TCPMESSENGER_H
