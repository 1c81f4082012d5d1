// The collectives that are made of messages, with a thread for each rank.

#include "Collectives/RingCommunicator.h"

#include <gmock/gmock.h>

#include <deque>
#include <mutex>
#include <numeric>
#include <thread>

namespace epl::runtime {
namespace {

/// Like a network without buffers: a message moves once both ends have begun.
struct Wires {
  struct Send {
    std::span<const std::byte> bytes;
    Ticket ticket;
  };
  std::mutex mutex;
  /// By giver and taker.
  std::map<std::pair<int, int>, std::deque<Send>> sends;
  std::vector<bool> isDone;
};

class CountingMessenger final : public Messenger {
public:
  CountingMessenger(Wires &wires, int own) : wires(wires), own(own) {}

  Ticket startSend(int rank, int, std::span<const std::byte> bytes) override {
    std::lock_guard lock(wires.mutex);
    sentBytes += std::ssize(bytes);
    if (!bytes.empty())
      wires.sends[{own, rank}].push_back({bytes, wires.isDone.size()});
    return open(bytes.empty());
  }

  Ticket startReceive(int rank, int, std::span<std::byte> bytes) override {
    std::lock_guard lock(wires.mutex);
    if (!bytes.empty())
      receives.push_back({rank, bytes, wires.isDone.size()});
    return open(bytes.empty());
  }

  bool advance() override {
    std::lock_guard lock(wires.mutex);
    if (receives.empty() || wires.sends[{receives.front().from, own}].empty())
      return false;
    auto [from, bytes, ticket] = receives.front();
    Wires::Send send = wires.sends[{from, own}].front();
    EXPECT_EQ(send.bytes.size(), bytes.size());
    std::memcpy(bytes.data(), send.bytes.data(), bytes.size());
    wires.isDone[ticket] = wires.isDone[send.ticket] = true;
    wires.sends[{from, own}].pop_front();
    receives.pop_front();
    return true;
  }

  bool isDone(Ticket ticket) const override {
    std::lock_guard lock(wires.mutex);
    return wires.isDone[ticket];
  }
  void flush() override {}

  int64_t sentBytes = 0;

private:
  struct Receive {
    int from;
    std::span<std::byte> bytes;
    Ticket ticket;
  };

  Ticket open(bool isEmpty) {
    wires.isDone.push_back(isEmpty);
    return wires.isDone.size() - 1;
  }

  Wires &wires;
  int own;
  std::deque<Receive> receives;
};

int32_t valueAt(int rank, int64_t index) {
  return static_cast<int32_t>((index * 31 + 7) % 10007) * (rank + 1) + rank;
}

/// Each of the collectives, with `count` elements for each rank.
void checkRank(Wires &wires, int ranks, int rank, int64_t count) {
  // The job's numbers are not the group's.
  std::vector<int> members(ranks);
  std::iota(members.rbegin(), members.rend(), 10);
  CountingMessenger messenger(wires, members[rank]);
  auto ring = createRingCommunicator(messenger, -1, members, members[rank]);
  auto bytes = [](std::vector<int32_t> &values) {
    return reinterpret_cast<std::byte *>(values.data());
  };

  std::vector<int32_t> own(ranks * count);
  for (int64_t i = 0; i < ranks * count; ++i)
    own[i] = valueAt(rank, i);
  // It does not divide evenly.
  std::vector<int32_t> sums(own.begin(), own.end() - (count > 0 ? 1 : 0));
  std::vector<int32_t> part(count), gathered(own.size()), dealt(own.size());
  ring->startAllReduce(bytes(sums), std::ssize(sums), ElementType::I32,
                       Reduction::Sum);
  ring->startReduceScatter(bytes(own), count, ElementType::I32, bytes(part));
  ring->startAllGather(bytes(own), 4 * count, bytes(gathered));
  for (Ticket last = ring->startAllToAll(bytes(own), 4 * count, bytes(dealt));
       !ring->isDone(last);)
    if (!ring->advance())
      std::this_thread::sleep_for(std::chrono::microseconds(100));

  int64_t wrong = 0;
  for (int64_t i = 0; i < ranks * count; ++i) {
    int32_t sum = 0;
    for (int giver = 0; giver < ranks; ++giver)
      sum += valueAt(giver, i);
    auto giver = static_cast<int>(i / count);
    wrong += (i < std::ssize(sums) && sums[i] != sum) ||
             (giver == rank && part[i % count] != sum) ||
             gathered[i] != valueAt(giver, i % count) ||
             dealt[i] != valueAt(giver, rank * count + i % count);
  }
  EXPECT_EQ(wrong, 0) << "rank " << rank << " of " << ranks << ", " << count;
  // The all-reduce sends two parts for each other rank, and the others one.
  if (count > 10000)
    EXPECT_NEAR(messenger.sentBytes, 5 * (ranks - 1) * 4 * count, 8 * ranks);
}

TEST(Ring, GivesEveryCollectiveAndSendsWhatThePlannerPrices) {
  // The last takes two chunks.
  for (auto [ranks, count] : {std::pair{2, 0},
                              {2, 1},
                              {5, 3},
                              {8, 100},
                              {2, 20000},
                              {5, 20001},
                              {3, 1100000}}) {
    Wires wires;
    std::vector<std::jthread> threads(ranks);
    for (int rank = 0; rank < ranks; ++rank)
      threads[rank] =
          std::jthread(checkRank, std::ref(wires), ranks, rank, count);
  }
}

} // namespace

} // namespace epl::runtime
