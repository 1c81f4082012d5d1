// Collectives of a group that has several ranks on some of several hosts.

#include "Collectives/TwoLevelCommunicator.h"

#include <algorithm>
#include <deque>

namespace epl::runtime {
namespace {

/// Reductions run one piece after another, so that all ranks start the phases
/// in the same order. Their tickets are odd, and those of `flat` even.
class TwoLevelCommunicator final : public Communicator {
public:
  explicit TwoLevelCommunicator(Levels given)
      : Communicator(given.flat->rank(), given.flat->size()),
        levels(std::move(given)) {}

  Ticket startAllReduce(std::byte *data, int64_t count, ElementType type,
                        Reduction reduction) override {
    queue.push_back({nullptr, data, count, type, reduction});
    return 2 * (finished + queue.size()) - 1;
  }

  Ticket startReduceScatter(const std::byte *source, int64_t count,
                            ElementType type, std::byte *target) override {
    queue.push_back({source, target, count, type, Reduction::Sum});
    return 2 * (finished + queue.size()) - 1;
  }

  Ticket startAllGather(const std::byte *source, int64_t bytes,
                        std::byte *target) override {
    return 2 * levels.flat->startAllGather(source, bytes, target);
  }

  Ticket startAllToAll(const std::byte *source, int64_t bytes,
                       std::byte *target) override {
    return 2 * levels.flat->startAllToAll(source, bytes, target);
  }

  bool isDone(Ticket ticket) const override {
    return ticket % 2 == 0 ? levels.flat->isDone(ticket / 2)
                           : ticket / 2 < finished;
  }

  bool advance() override {
    if (levels.flat->advance())
      return true;
    if (queue.empty())
      return false;
    if (running != nullptr && !running->isDone(awaited))
      return running->advance();
    running = nullptr;
    startNextPhase(queue.front());
    return true;
  }

private:
  enum class Phase : uint8_t { WithinHost, AcrossHosts, Spread, Finish };

  struct Sum {
    /// Null in an all-reduce.
    const std::byte *source;
    std::byte *target;
    int64_t count;
    ElementType type;
    Reduction reduction;
    int64_t done = 0;
  };

  void startNextPhase(Sum &sum) {
    int64_t width = byteWidth(sum.type);
    auto start = [&](Communicator &group, std::span<std::byte> bytes,
                     ElementType type, Reduction reduction) {
      running = &group;
      awaited = group.startAllReduce(
          bytes.data(), std::ssize(bytes) / byteWidth(type), type, reduction);
    };
    switch (phase) {
    case Phase::WithinHost:
      takePiece(sum);
      start(*levels.local, piece, sum.type, sum.reduction);
      phase = Phase::AcrossHosts;
      break;
    case Phase::AcrossHosts: {
      auto edge = [&](int lane) {
        return std::ssize(piece) / width * std::min(lane, levels.lanes) /
               levels.lanes * width;
      };
      int lane = levels.local->rank();
      // With zeros in the other slices, a maximum of bytes spreads each as it
      // is.
      std::ranges::fill(piece.first(edge(lane)), std::byte{0});
      std::ranges::fill(piece.subspan(edge(lane + 1)), std::byte{0});
      if (levels.across)
        start(*levels.across,
              piece.subspan(edge(lane), edge(lane + 1) - edge(lane)), sum.type,
              sum.reduction);
      phase = Phase::Spread;
      break;
    }
    case Phase::Spread:
      start(*levels.local, piece, ElementType::U8, Reduction::Max);
      phase = Phase::Finish;
      break;
    case Phase::Finish:
      phase = Phase::WithinHost;
      finishPiece(sum);
    }
  }

  /// A reduce-scatter sums a copy of a piece for each rank, and keeps its own.
  void takePiece(const Sum &sum) {
    constexpr int64_t copyBytes = 8 << 20;
    int64_t width = byteWidth(sum.type);
    if (sum.source == nullptr) {
      pieceCount = sum.count;
      piece = {sum.target, static_cast<size_t>(sum.count * width)};
      return;
    }
    pieceCount = std::min(sum.count - sum.done, copyBytes / width / size());
    copy.resize(pieceCount * width * size());
    for (int taker = 0; taker < size(); ++taker)
      std::copy_n(sum.source + (taker * sum.count + sum.done) * width,
                  pieceCount * width,
                  copy.begin() + taker * pieceCount * width);
    piece = copy;
  }

  void finishPiece(Sum &sum) {
    int64_t width = byteWidth(sum.type);
    if (sum.source != nullptr)
      std::copy_n(copy.begin() + rank() * pieceCount * width,
                  pieceCount * width, sum.target + sum.done * width);
    sum.done += pieceCount;
    if (sum.done == sum.count) {
      queue.pop_front();
      ++finished;
    }
  }

  Levels levels;
  std::deque<Sum> queue;
  uint64_t finished = 0;
  Phase phase = Phase::WithinHost;
  Communicator *running = nullptr;
  Ticket awaited = 0;
  std::span<std::byte> piece;
  int64_t pieceCount = 0;
  std::vector<std::byte> copy;
};

} // namespace

std::unique_ptr<Communicator> createTwoLevelCommunicator(Levels levels) {
  return std::make_unique<TwoLevelCommunicator>(std::move(levels));
}

} // namespace epl::runtime
