// Collectives through MPI's own non-blocking calls.

#include "Ranks/Backoff.h"
#include "Ranks/MpiLibrary.h"
#include "Support/Messages.h"

#include <algorithm>
#include <climits>

namespace epl::runtime {
namespace {

class MpiCommunicator final : public Communicator {
public:
  MpiCommunicator(const MpiLibrary &mpi, int rank, int size,
                  bool oversubscribed)
      : Communicator(rank, size), mpi(mpi), backoff(oversubscribed) {}

  Ticket startAllReduce(std::byte *data, int64_t count, ElementType type,
                        Reduction reduction) override {
    // The sum of bools is their "or".
    MPI_Op op = type == ElementType::Bool ? mpi.max : mpi.sum;
    if (reduction != Reduction::Sum)
      op = reduction == Reduction::Max ? mpi.max : mpi.min;
    // MPI counts in ints, and takes a temporary as large as the message.
    constexpr int64_t longest = 1 << 22;
    for (int64_t first = 0; first < count; first += longest)
      mpi.check(mpi.startAllReduce(
                    MPI_IN_PLACE, data + first * byteWidth(type),
                    static_cast<int>(std::min(longest, count - first)),
                    datatype(type), op, mpi.world, &requests.emplace_back()),
                "start an all-reduce");
    return retired + requests.size();
  }

  Ticket startAllGather(const std::byte *source, int64_t bytes,
                        std::byte *target) override {
    if (bytes > INT_MAX)
      fail("MPI cannot gather ", bytes, " bytes from each rank; its limit is ",
           INT_MAX);
    const void *own = source;
    if (source == target + rank() * bytes)
      own = MPI_IN_PLACE;
    auto count = static_cast<int>(bytes);
    mpi.check(mpi.startAllGather(own, count, mpi.u8, target, count, mpi.u8,
                                 mpi.world, &requests.emplace_back()),
              "start an all-gather");
    return retired + requests.size();
  }

  void progress() override {
    // Testing one request moves all of them along.
    for (; finished < requests.size(); ++finished) {
      int isDone = 0;
      mpi.check(mpi.test(&requests[finished], &isDone, MPI_STATUS_IGNORE),
                "finish a collective");
      if (isDone == 0)
        return;
    }
    retired += requests.size();
    requests.clear();
    finished = 0;
  }

  void wait(Ticket ticket) override {
    backoff.reset();
    for (progress(); retired + finished < ticket; progress())
      backoff.pause();
  }

private:
  MPI_Datatype datatype(ElementType type) const {
    switch (type) {
    case ElementType::F32:
      return mpi.f32;
    case ElementType::I64:
      return mpi.i64;
    case ElementType::I32:
      return mpi.i32;
    default:
      return mpi.u8;
    }
  }

  const MpiLibrary &mpi;
  Backoff backoff;
  std::vector<MPI_Request> requests;
  /// How many of `requests` have finished, and how many came before them.
  size_t finished = 0;
  uint64_t retired = 0;
};

} // namespace

std::unique_ptr<Communicator> createMpiCommunicator(const MpiLibrary &mpi,
                                                    int rank, int size,
                                                    bool oversubscribed) {
  return std::make_unique<MpiCommunicator>(mpi, rank, size, oversubscribed);
}

} // namespace epl::runtime
