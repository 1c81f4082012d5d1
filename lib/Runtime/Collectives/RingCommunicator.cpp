// Large collectives go round a ring, in which each of n ranks sends (n - 1) / n
// of the data for a reduce-scatter or a gather, and twice that for an
// all-reduce. Small ones take log n steps instead. The planner prices both so.

#include "Collectives/RingCommunicator.h"

#include "Collectives/Reducers.h"

#include <algorithm>
#include <array>
#include <deque>
#include <functional>

namespace epl::runtime {
namespace {

constexpr int64_t chunkBytes = 4 << 20;
/// Of all ranks together.
constexpr int64_t smallBytes = 64 << 10;

class RingCommunicator final : public Communicator {
public:
  RingCommunicator(Messenger &messenger, int tag, std::vector<int> members,
                   int index)
      : Communicator(index, static_cast<int>(members.size())),
        messenger(messenger), tag(tag), members(std::move(members)) {}

  Ticket startAllReduce(std::byte *data, int64_t count, ElementType type,
                        Reduction reduction) override {
    Reducer reducer = reducerFor(type, reduction);
    int64_t width = byteWidth(type);
    if (count * width * size() <= smallBytes)
      return gatherSmall(data, count * width, [=](Parts parts) {
        reducer(parts, count * width, data);
      });
    int64_t longest = chunkBytes / width * size();
    for (int64_t first = 0; first < count; first += longest) {
      int64_t length = std::min(longest, count - first);
      auto chunk = [&](int back) {
        int owner = around(-back);
        return std::span(data + (first + length * owner / size()) * width,
                         data +
                             (first + length * (owner + 1) / size()) * width);
      };
      for (int step = 1; step < size(); ++step)
        passAndReduce(chunk(step), scratch(0), chunk(step + 1),
                      chunk(step + 1).data(), reducer);
      for (int step = 0; step + 1 < size(); ++step)
        rounds.push_back({1, chunk(step), chunk(step + 1)});
    }
    return ticket();
  }

  Ticket startReduceScatter(const std::byte *source, int64_t count,
                            ElementType type, std::byte *target) override {
    int64_t bytes = count * byteWidth(type);
    for (int64_t first = 0; first < bytes; first += chunkBytes) {
      size_t length = std::min(chunkBytes, bytes - first);
      auto chunk = [&](int back) {
        return std::span(source + around(-back) * bytes + first, length);
      };
      std::span<const std::byte> sum = chunk(1);
      for (int step = 1; step < size(); ++step) {
        std::byte *taken = scratch(step % 2);
        passAndReduce(sum, taken, chunk(step + 1),
                      step + 1 == size() ? target + first : taken,
                      reducerFor(type, Reduction::Sum));
        sum = {taken, length};
      }
    }
    return ticket();
  }

  Ticket startAllGather(const std::byte *source, int64_t bytes,
                        std::byte *target) override {
    if (bytes * size() <= smallBytes)
      return gatherSmall(source, bytes, [=](Parts parts) {
        for (size_t giver = 0; giver < parts.size(); ++giver)
          std::copy_n(parts[giver], bytes, target + giver * bytes);
      });
    auto part = [&](int back) {
      return std::span(target + around(-back) * bytes, bytes);
    };
    copyLater(source, bytes, part(0).data());
    for (int step = 0; step + 1 < size(); ++step)
      rounds.push_back({1, part(step), part(step + 1)});
    return ticket();
  }

  Ticket startAllToAll(const std::byte *source, int64_t bytes,
                       std::byte *target) override {
    copyLater(source + rank() * bytes, bytes, target + rank() * bytes);
    for (int distance = 1; distance < size(); ++distance)
      rounds.push_back({distance,
                        std::span(source + around(distance) * bytes, bytes),
                        std::span(target + around(-distance) * bytes, bytes)});
    return ticket();
  }

  bool advance() override {
    if (rounds.empty())
      return false;
    const Round &round = rounds.front();
    if (!running) {
      running = {messenger.startReceive(members[around(-round.distance)], tag,
                                        round.taken),
                 messenger.startSend(members[around(round.distance)], tag,
                                     round.given)};
      return true;
    }
    if (!messenger.isDone(running->first) || !messenger.isDone(running->second))
      return messenger.advance();
    if (round.finish)
      round.finish();
    running.reset();
    rounds.pop_front();
    ++finished;
    return true;
  }

  bool isDone(Ticket awaited) const override { return finished >= awaited; }

private:
  using Parts = std::span<const std::byte *const>;

  /// All ranks give to the one `distance` ahead, and take from the one as far
  /// behind. A message without bytes is not sent.
  struct Round {
    int distance = 0;
    std::span<const std::byte> given;
    std::span<std::byte> taken;
    std::function<void()> finish;
  };

  Ticket ticket() const { return finished + rounds.size(); }
  int around(int distance) const {
    return (rank() + distance + size()) % size();
  }
  std::byte *scratch(int which) const { return &memory[which * chunkBytes]; }

  void copyLater(const std::byte *source, int64_t bytes, std::byte *target) {
    if (source != target)
      rounds.push_back({.finish = [=] { std::copy_n(source, bytes, target); }});
  }

  void passAndReduce(std::span<const std::byte> given, std::byte *taken,
                     std::span<const std::byte> own, std::byte *result,
                     Reducer reducer) {
    rounds.push_back({1, given, {taken, own.size()}, [=] {
                        reducer(
                            std::array<const std::byte *, 2>{taken, own.data()},
                            std::ssize(own), result);
                      }});
  }

  /// Bruck's gather: each round doubles the parts that a rank has, which are
  /// those of the ranks behind it. `use` gets them in rank order.
  Ticket gatherSmall(const std::byte *own, int64_t bytes,
                     std::function<void(Parts)> use) {
    if (bytes == 0)
      return ticket();
    copyLater(own, bytes, scratch(0));
    for (int held = 1; held < size(); held *= 2) {
      int64_t length = std::min(held, size() - held) * bytes;
      rounds.push_back({held, std::span(scratch(0), length),
                        std::span(scratch(0) + held * bytes, length)});
    }
    rounds.back().finish = [this, bytes, use = std::move(use)] {
      std::vector<const std::byte *> parts(size());
      for (int back = 0; back < size(); ++back)
        parts[around(-back)] = scratch(0) + back * bytes;
      use(parts);
    };
    return ticket();
  }

  Messenger &messenger;
  int tag;
  std::vector<int> members;
  std::unique_ptr<std::byte[]> memory =
      std::make_unique_for_overwrite<std::byte[]>(2 * chunkBytes);
  /// They run one at a time, and so can share that memory.
  std::deque<Round> rounds;
  std::optional<std::pair<Ticket, Ticket>> running;
  uint64_t finished = 0;
};

} // namespace

std::unique_ptr<Communicator> createRingCommunicator(Messenger &messenger,
                                                     int tag,
                                                     std::vector<int> members,
                                                     int rank) {
  if (members.size() == 1)
    return createSoloCommunicator();
  auto index =
      static_cast<int>(std::ranges::find(members, rank) - members.begin());
  return std::make_unique<RingCommunicator>(messenger, tag, std::move(members),
                                            index);
}

} // namespace epl::runtime
