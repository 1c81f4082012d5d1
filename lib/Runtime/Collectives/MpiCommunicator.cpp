// Collectives and messages through MPI's own non-blocking calls.

#include "Collectives/MpiLibrary.h"
#include "Collectives/Reducers.h"
#include "Support/Messages.h"

#include <algorithm>
#include <array>
#include <climits>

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

int countForEachRank(int64_t count) {
  if (count > INT_MAX)
    fail("MPI cannot exchange ", count,
         " elements with each rank; its limit is ", INT_MAX);
  return static_cast<int>(count);
}

/// MPI has no floats of 16 bits.
template <ElementType Type, Reduction Kind>
void reduceHalves(void *in, void *inOut, int *count, MPI_Datatype *) {
  std::array<const std::byte *, 2> parts{static_cast<std::byte *>(in),
                                         static_cast<std::byte *>(inOut)};
  reducerFor(Type, Kind)(parts, *count * byteWidth(Type),
                         static_cast<std::byte *>(inOut));
}

template <ElementType Type>
MPI_Op operationOnHalves(const MpiLibrary &mpi, Reduction reduction) {
  constexpr std::array functions{reduceHalves<Type, Reduction::Sum>,
                                 reduceHalves<Type, Reduction::Max>,
                                 reduceHalves<Type, Reduction::Min>};
  static std::array<MPI_Op, functions.size()> operations{};
  auto index = static_cast<size_t>(reduction);
  if (operations[index] == nullptr)
    mpi.check(mpi.createOperation(functions[index], /*commutes=*/1,
                                  &operations[index]),
              "define a reduction");
  return operations[index];
}

class MpiCommunicator final : public Communicator {
public:
  MpiCommunicator(const MpiLibrary &mpi, MPI_Comm group, int rank, int size)
      : Communicator(rank, size), mpi(mpi), group(group), requests(mpi) {}

  Ticket startAllReduce(std::byte *data, int64_t count, ElementType type,
                        Reduction reduction) override {
    // MPI takes a temporary as large as the piece.
    forEachPiece(count, 1 << 22, [&](int64_t first, int length) {
      mpi.check(mpi.startAllReduce(MPI_IN_PLACE, data + first * byteWidth(type),
                                   length, datatype(type),
                                   operation(type, reduction), group,
                                   requests.add()),
                "start an all-reduce");
    });
    return requests.close();
  }

  Ticket startAllGather(const std::byte *source, int64_t bytes,
                        std::byte *target) override {
    const void *own = source;
    if (source == target + rank() * bytes)
      own = MPI_IN_PLACE;
    int count = countForEachRank(bytes);
    mpi.check(mpi.startAllGather(own, count, mpi.u8, target, count, mpi.u8,
                                 group, requests.add()),
              "start an all-gather");
    return requests.close();
  }

  Ticket startReduceScatter(const std::byte *source, int64_t count,
                            ElementType type, std::byte *target) override {
    mpi.check(mpi.startReduceScatter(
                  source, target, countForEachRank(count), datatype(type),
                  operation(type, Reduction::Sum), group, requests.add()),
              "start a reduce-scatter");
    return requests.close();
  }

  Ticket startAllToAll(const std::byte *source, int64_t bytes,
                       std::byte *target) override {
    int count = countForEachRank(bytes);
    mpi.check(mpi.startAllToAll(source, count, mpi.u8, target, count, mpi.u8,
                                group, requests.add()),
              "start an all-to-all");
    return requests.close();
  }

  bool advance() override { return requests.advance(); }
  bool isDone(Ticket ticket) const override { return requests.isDone(ticket); }

private:
  MPI_Datatype datatype(ElementType type) const {
    switch (type) {
    case ElementType::F32:
      return mpi.f32;
    case ElementType::I64:
      return mpi.i64;
    case ElementType::I32:
      return mpi.i32;
    case ElementType::F16:
    case ElementType::BF16:
      return mpi.u16;
    default:
      return mpi.u8;
    }
  }

  MPI_Op operation(ElementType type, Reduction reduction) const {
    if (type == ElementType::F16)
      return operationOnHalves<ElementType::F16>(mpi, reduction);
    if (type == ElementType::BF16)
      return operationOnHalves<ElementType::BF16>(mpi, reduction);
    if (reduction == Reduction::Min)
      return mpi.min;
    // The sum of bools is their "or".
    return reduction == Reduction::Max || type == ElementType::Bool ? mpi.max
                                                                    : mpi.sum;
  }

  const MpiLibrary &mpi;
  MPI_Comm group;
  Requests requests;
};

class MpiMessenger final : public Messenger {
public:
  explicit MpiMessenger(const MpiLibrary &mpi) : mpi(mpi), requests(mpi) {}

  Ticket startSend(int rank, int tag,
                   std::span<const std::byte> bytes) override {
    hasSent = true;
    forEachPiece(std::ssize(bytes), longest, [&](int64_t first, int count) {
      mpi.check(mpi.startSend(&bytes[first], count, mpi.u8, rank, tag,
                              mpi.world, requests.add()),
                "start a send");
    });
    return requests.close();
  }

  Ticket startReceive(int rank, int tag, std::span<std::byte> bytes) override {
    forEachPiece(std::ssize(bytes), longest, [&](int64_t first, int count) {
      mpi.check(mpi.startReceive(&bytes[first], count, mpi.u8, rank, tag,
                                 mpi.world, requests.add()),
                "start a receive");
    });
    return requests.close();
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

  const MpiLibrary &mpi;
  Requests requests;
  bool hasSent = false;
};

} // namespace

std::unique_ptr<Communicator> createMpiCommunicator(const MpiLibrary &mpi,
                                                    MPI_Comm group) {
  int rank = 0;
  int size = 0;
  mpi.commRank(group, &rank);
  mpi.commSize(group, &size);
  return std::make_unique<MpiCommunicator>(mpi, group, rank, size);
}

std::unique_ptr<Messenger> createMpiMessenger(const MpiLibrary &mpi) {
  return std::make_unique<MpiMessenger>(mpi);
}

} // namespace epl::runtime
