#include "Execution/RowExchanger.h"

#include <algorithm>

namespace epl::runtime {

/// No stage's message has it, since those never pass between replicas.
constexpr int rowsTag = 32766;

RowExchanger::RowExchanger(const Program &program, Device &device,
                           Network &network)
    : device(device), network(network),
      members(program.ranksAlong(Axis::Expert, network.place())),
      own(network.place().replica % program.expertDevices) {}

void RowExchanger::run(const ExchangeRowsOp &op, const Frame &frame,
                       int64_t slot) {
  auto size = static_cast<int>(members.size());
  int64_t table = frame.relocate(op.counts, slot), held = op.groups / size;
  std::vector<int64_t> &counts = tables[table];
  if (!op.isKnown) {
    counts.resize(size * op.groups);
    device.read(table, std::as_writable_bytes(std::span(counts)));
  }

  // Each group's rows from each rank are a piece, and so arrive sorted by
  // group.
  std::byte *next = nullptr;
  auto start = [&](std::vector<PeerBuffer> &pieces, bool isSource) {
    pieces.clear();
    pieces.reserve(op.groups);
    next =
        device.address(frame.relocate(isSource ? op.source : op.offset, slot));
  };
  auto add = [&](std::vector<PeerBuffer> &pieces, int64_t peer, int64_t rows) {
    if (rows > 0)
      pieces.push_back(
          {static_cast<int>(peer), std::span(next, rows * op.rowBytes)});
    next += rows * op.rowBytes;
  };
  start(routed, !op.isBack);
  for (int64_t group = 0; group < op.groups; ++group)
    add(routed, group / held, counts[own * op.groups + group]);
  start(served, op.isBack);
  for (int64_t group = own * held; group < (own + 1) * held; ++group)
    for (int peer = 0; peer < size; ++peer)
      add(served, peer, counts[peer * op.groups + group]);

  std::span sends(op.isBack ? served : routed),
      receives(op.isBack ? routed : served);
  if (std::optional<Ticket> event =
          network.along(Axis::Expert).startAllToAllV(sends, receives))
    device.streamWait(*event);
  else
    exchangeMessages(sends, receives);
}

void RowExchanger::exchangeMessages(std::span<const PeerBuffer> sends,
                                    std::span<const PeerBuffer> receives) {
  Messenger &messenger = network.messenger();
  tickets.clear();
  tickets.reserve(routed.capacity() + served.capacity());
  for (auto [peer, bytes] : receives)
    if (peer != own)
      tickets.push_back(messenger.startReceive(members[peer], rowsTag, bytes));
  for (auto [peer, bytes] : sends)
    if (peer != own)
      tickets.push_back(messenger.startSend(members[peer], rowsTag, bytes));
  auto target = receives.begin();
  for (auto [peer, bytes] : sends) {
    if (peer != own)
      continue;
    target = std::ranges::find(target, receives.end(), own, &PeerBuffer::peer);
    std::ranges::copy(bytes, (target++)->bytes.begin());
  }
  for (Ticket ticket : tickets)
    network.wait(messenger, ticket);
  messenger.flush();
}

} // namespace epl::runtime
