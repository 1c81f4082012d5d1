// Sends rows to the ranks that hold their experts, and back. Only real rows
// travel, so the host has to read how many there are.

#ifndef EPL_RUNTIME_EXECUTION_ROWEXCHANGER_H
#define EPL_RUNTIME_EXECUTION_ROWEXCHANGER_H

#include "Collectives/Network.h"
#include "epl/Runtime/Device.h"

namespace epl::runtime {

class RowExchanger {
public:
  /// `network` is the one that carries transfers between the devices.
  RowExchanger(const Program &program, Device &device, Network &network);

  /// Later work sees the rows that have arrived.
  void run(const ExchangeRowsOp &op, const Frame &frame, int64_t slot);

private:
  void exchangeMessages(std::span<const PeerBuffer> sends,
                        std::span<const PeerBuffer> receives);

  Device &device;
  Network &network;
  /// The ranks along the expert axis, and this one's place among them.
  std::vector<int> members;
  int own;
  /// Each table of counts as it was last read, by its offset.
  std::map<int64_t, std::vector<int64_t>> tables;
  /// The pieces of this rank's own rows, and of those that its experts take.
  std::vector<PeerBuffer> routed, served;
  std::vector<Ticket> tickets;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_ROWEXCHANGER_H
