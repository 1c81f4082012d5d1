// Messages through MPI's non-blocking calls.

#include "Collectives/MpiLibrary.h"

#include <algorithm>

namespace epl::runtime {
namespace {

/// The unfinished requests of transfers, which may finish in any order.
class Requests {
public:
  explicit Requests(const MpiLibrary &mpi) : mpi(mpi) {
    // How many run at once depends on timing, so the first step cannot tell.
    constexpr size_t plenty = 4096;
    requests.reserve(plenty);
    tickets.reserve(plenty);
    finished.reserve(plenty);
  }

  /// Adds a request to the transfer that `close` ends.
  MPI_Request *add() {
    tickets.push_back(nextTicket);
    return &requests.emplace_back();
  }
  Ticket close() { return nextTicket++; }

  bool isDone(Ticket ticket) const {
    return !std::ranges::binary_search(tickets, ticket);
  }

  bool advance() {
    if (requests.empty())
      return false;
    finished.resize(requests.size());
    int count = 0;
    mpi.checkTransfer(mpi.testSome(static_cast<int>(requests.size()),
                                   requests.data(), &count, finished.data(),
                                   MPI_STATUSES_IGNORE));
    if (count == 0)
      return false;
    size_t kept = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      if (requests[i] != mpi.noRequest) {
        requests[kept] = requests[i];
        tickets[kept++] = tickets[i];
      }
    }
    requests.resize(kept);
    tickets.resize(kept);
    return true;
  }

private:
  const MpiLibrary &mpi;
  std::vector<MPI_Request> requests;
  std::vector<Ticket> tickets;
  std::vector<int> finished;
  Ticket nextTicket = 0;
};

/// MPI counts in ints, so this calls `visit(first, count)` for pieces of
/// `total`.
template <typename Visit>
void forEachPiece(int64_t total, int64_t longest, Visit visit) {
  for (int64_t first = 0; first < total; first += longest)
    visit(first, static_cast<int>(std::min(longest, total - first)));
}

class MpiMessenger final : public JobMessenger {
public:
  explicit MpiMessenger(const MpiLibrary &mpi) : mpi(mpi), requests(mpi) {
    for (MPI_Comm *copy : {&collectives, &signals})
      mpi.check(mpi.commSplit(mpi.world, 0, 0, copy), "group the ranks");
  }

  Ticket startSend(int rank, int tag,
                   std::span<const std::byte> bytes) override {
    hasSent = true;
    // A collective must have left when it is done, since the rank may then
    // block in another library.
    auto start = tag < 0 ? mpi.startSynchronousSend : mpi.startSend;
    forEachPiece(std::ssize(bytes), longest, [&](int64_t first, int count) {
      mpi.checkTransfer(start(&bytes[first], count, mpi.u8, rank, std::abs(tag),
                              groupOf(tag), requests.add()));
    });
    return requests.close();
  }

  Ticket startReceive(int rank, int tag, std::span<std::byte> bytes) override {
    forEachPiece(std::ssize(bytes), longest, [&](int64_t first, int count) {
      mpi.checkTransfer(mpi.startReceive(&bytes[first], count, mpi.u8, rank,
                                         std::abs(tag), groupOf(tag),
                                         requests.add()));
    });
    return requests.close();
  }

  /// The message is empty; its tag says it all.
  void signal(int rank, uint8_t value) override {
    MPI_Request request = nullptr;
    mpi.checkTransfer(
        mpi.startSend(nullptr, 0, mpi.u8, rank, value, signals, &request));
    mpi.freeRequest(&request);
  }

  std::optional<Signal> takeSignal() override {
    int found = 0;
    MPI_Status status{};
    mpi.checkTransfer(
        mpi.probe(MPI_ANY_SOURCE, MPI_ANY_TAG, signals, &found, &status));
    if (found == 0)
      return std::nullopt;
    mpi.checkTransfer(mpi.receive(nullptr, 0, mpi.u8, status.MPI_SOURCE,
                                  status.MPI_TAG, signals, MPI_STATUS_IGNORE));
    return Signal{status.MPI_SOURCE, static_cast<uint8_t>(status.MPI_TAG)};
  }

  bool advance() override { return requests.advance(); }
  bool isDone(Ticket ticket) const override { return requests.isDone(ticket); }

  void flush() override {
    // A probe that finds nothing runs MPI's progress engine, and no rank sends
    // to itself.
    int found = 0;
    if (hasSent)
      mpi.check(mpi.probe(0, MPI_ANY_TAG, mpi.self, &found, MPI_STATUS_IGNORE),
                "finish a send");
  }

private:
  static constexpr int64_t longest = 1 << 30;

  MPI_Comm groupOf(int tag) const { return tag < 0 ? collectives : mpi.world; }

  const MpiLibrary &mpi;
  MPI_Comm collectives = nullptr;
  MPI_Comm signals = nullptr;
  Requests requests;
  bool hasSent = false;
};

} // namespace

std::unique_ptr<JobMessenger> createMpiMessenger(const MpiLibrary &mpi) {
  return std::make_unique<MpiMessenger>(mpi);
}

} // namespace epl::runtime
