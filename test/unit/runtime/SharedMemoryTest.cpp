// The shared-memory collectives, with a thread for each rank.

#include "Collectives/Network.h"
#include "Collectives/SharedMemoryCommunicator.h"
#include "Collectives/TwoLevelCommunicator.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>
#include <thread>

namespace epl::runtime {
namespace {

/// Both axes join all the ranks.
template <typename Body>
void onRanks(int ranks, Body body) {
  std::vector<std::vector<std::byte>> memory(
      ranks, std::vector<std::byte>(2 * stagingBytes()));
  std::vector<std::byte *> data(ranks);
  std::vector<std::byte *> split(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    data[rank] = memory[rank].data();
    split[rank] = data[rank] + stagingBytes();
  }
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    threads[rank] = std::jthread([&, rank] {
      Network network({}, createSharedMemoryCommunicator(rank, data),
                      createSharedMemoryCommunicator(rank, split), nullptr,
                      /*oversubscribed=*/true);
      body(network, network.along(Axis::Data));
    });
}

template <typename T>
std::byte *bytesOf(std::vector<T> &values) {
  return reinterpret_cast<std::byte *>(values.data());
}

/// Of such different sizes that the order of a sum shows.
float valueAt(int rank, size_t collective, int64_t index) {
  return static_cast<float>((index * 7919 +
                             static_cast<int64_t>(collective) * 31 +
                             int64_t{rank} * 104729) %
                                1009 -
                            504) *
         (rank % 2 == 0 ? 0.001F : 37.1F);
}

TEST(SharedMemory, OverlappingSumsAndGathersAreExactInRankOrder) {
  // Among them are an empty one, and one longer than the ring.
  const std::vector<int64_t> counts{1, 70001, 0, 17, 1200003, 65536, 5, 300000};
  for (int ranks : {2, 5}) {
    onRanks(ranks, [&](Network &network, Communicator &communicator) {
      int rank = communicator.rank();
      std::mt19937 random(rank);
      std::vector<std::vector<float>> buffers(counts.size());
      std::vector<Ticket> tickets;
      for (size_t k = 0; k < counts.size(); ++k) {
        bool isGather = k % 2 == 1;
        buffers[k].resize(counts[k] * (isGather ? ranks : 1));
        float *own = buffers[k].data() + (isGather ? rank * counts[k] : 0);
        for (int64_t i = 0; i < counts[k]; ++i)
          own[i] = valueAt(rank, k, i);
        tickets.push_back(isGather ? communicator.startAllGather(
                                         reinterpret_cast<std::byte *>(own),
                                         4 * counts[k], bytesOf(buffers[k]))
                                   : communicator.startAllReduce(
                                         bytesOf(buffers[k]), counts[k],
                                         ElementType::F32, Reduction::Sum));
        if (random() % 2 == 0)
          network.progress();
        if (random() % 4 == 0)
          network.wait(communicator, tickets[random() % tickets.size()]);
      }

      int64_t wrong = 0;
      for (size_t k = 0; k < counts.size(); ++k) {
        network.wait(communicator, tickets[k]);
        for (int64_t i = 0; i < counts[k]; ++i) {
          float sum = 0;
          for (int giver = 0; giver < ranks; ++giver) {
            float value = valueAt(giver, k, i);
            sum += value;
            wrong += k % 2 == 1 && buffers[k][giver * counts[k] + i] != value
                         ? 1
                         : 0;
          }
          wrong += k % 2 == 0 && buffers[k][i] != sum ? 1 : 0;
        }
      }
      EXPECT_EQ(wrong, 0) << "rank " << rank << " of " << ranks;
    });
  }
}

TEST(SharedMemory, ScattersAcrossManyChunks) {
  constexpr int ranks = 3;
  constexpr int64_t count = 400003;
  onRanks(ranks, [](Network &network, Communicator &communicator) {
    int rank = communicator.rank();
    std::vector<float> source(ranks * count);
    for (int64_t i = 0; i < ranks * count; ++i)
      source[i] = valueAt(rank, 0, i);
    std::vector<float> sums(count);
    std::vector<float> moved(ranks * count);
    Ticket first = communicator.startReduceScatter(
        bytesOf(source), count, ElementType::F32, bytesOf(sums));
    network.wait(communicator, communicator.startAllToAll(
                                   bytesOf(source), 4 * count, bytesOf(moved)));
    network.wait(communicator, first);
    int64_t wrong = 0;
    for (int64_t i = 0; i < count; ++i) {
      float sum = 0;
      for (int giver = 0; giver < ranks; ++giver) {
        float value = valueAt(giver, 0, rank * count + i);
        sum += value;
        wrong += moved[giver * count + i] != value ? 1 : 0;
      }
      wrong += sums[i] != sum ? 1 : 0;
    }
    EXPECT_EQ(wrong, 0);
  });
}

TEST(SharedMemory, OneAxisDoesNotQueueBehindTheOther) {
  onRanks(2, [](Network &network, Communicator &data) {
    // Rank 1 joins the large sum only after the small one, which rank 0 starts
    // second.
    std::vector<int32_t> large(1 << 21, 1);
    std::vector<int32_t> small{2};
    auto start = [](Communicator &group, std::vector<int32_t> &values) {
      return group.startAllReduce(bytesOf(values), std::ssize(values),
                                  ElementType::I32, Reduction::Sum);
    };
    Ticket ticket = data.rank() == 0 ? start(data, large) : 0;
    Communicator &split = network.along(Axis::Split);
    network.wait(split, start(split, small));
    network.wait(data, data.rank() == 0 ? ticket : start(data, large));
    EXPECT_EQ(small.front(), 4);
    EXPECT_EQ(large.back(), 2);
  });
}

TEST(SharedMemory, TwoLevelsSumLikeOne) {
  // Hosts of three and two ranks, and so two lanes.
  const std::vector<std::vector<int>> hosts{{0, 2, 3}, {1, 4}};
  const std::vector<std::vector<int>> lanes{{0, 1}, {2, 4}};
  constexpr int ranks = 5;
  // A reduce-scatter of this size takes two pieces.
  constexpr int count = 430001;
  std::vector<std::vector<std::byte>> memory(
      2 * ranks, std::vector<std::byte>(stagingBytes()));
  auto join = [&](const auto &groups, int rank,
                  int firstArea) -> std::unique_ptr<Communicator> {
    for (const std::vector<int> &members : groups) {
      std::vector<std::byte *> areas(members.size());
      for (size_t i = 0; i < members.size(); ++i)
        areas[i] = memory[firstArea + members[i]].data();
      if (auto own = std::ranges::find(members, rank); own != members.end())
        return createSharedMemoryCommunicator(own - members.begin(), areas);
    }
    return nullptr;
  };
  std::vector<std::vector<std::byte>> flatMemory(
      ranks, std::vector<std::byte>(stagingBytes()));
  std::vector<std::byte *> flat(ranks);
  std::ranges::transform(flatMemory, flat.begin(),
                         [](auto &area) { return area.data(); });

  onRanks(ranks, [&](Network &network, Communicator &plain) {
    int rank = plain.rank();
    auto group = createTwoLevelCommunicator(
        {createSharedMemoryCommunicator(rank, flat), join(hosts, rank, 0), 2,
         join(lanes, rank, ranks)});
    std::vector<int32_t> source(ranks * count);
    std::iota(source.begin(), source.end(), rank);
    std::vector<int32_t> sums(count);
    std::vector<float> largest{static_cast<float>(-1 - rank)};
    std::vector<int32_t> gathered(ranks, rank);
    for (Ticket ticket :
         {group->startReduceScatter(bytesOf(source), count, ElementType::I32,
                                    bytesOf(sums)),
          group->startAllGather(bytesOf(gathered) + 4 * rank, 4,
                                bytesOf(gathered)),
          group->startAllReduce(bytesOf(largest), 1, ElementType::F32,
                                Reduction::Max)})
      network.wait(*group, ticket);
    int wrong = 0;
    for (int i = 0; i < count; ++i)
      wrong += sums[i] != ranks * (rank * count + i) + 10 ? 1 : 0;
    EXPECT_EQ(wrong, 0);
    EXPECT_EQ(largest.front(), -1);
    EXPECT_THAT(gathered, testing::ElementsAre(0, 1, 2, 3, 4));
  });
}

TEST(SharedMemory, ReducesEveryType) {
  using testing::ElementsAre;
  onRanks(3, [](Network &network, Communicator &communicator) {
    int rank = communicator.rank();
    auto reduce = [&](auto values, ElementType type, Reduction reduction) {
      network.wait(communicator, communicator.startAllReduce(bytesOf(values),
                                                             std::ssize(values),
                                                             type, reduction));
      return values;
    };
    std::vector<float> floats{static_cast<float>(-rank), rank == 1 ? NAN : 1};
    std::vector<uint8_t> flags{static_cast<uint8_t>(rank > 0), 1, 0};
    EXPECT_THAT(reduce(floats, ElementType::F32, Reduction::Max),
                ElementsAre(0, testing::IsNan()));
    EXPECT_THAT(reduce(floats, ElementType::F32, Reduction::Min),
                ElementsAre(-2, testing::IsNan()));
    EXPECT_THAT(reduce(std::vector{int64_t{rank} << 40}, ElementType::I64,
                       Reduction::Sum),
                ElementsAre(int64_t{3} << 40));
    EXPECT_THAT(reduce(std::vector{rank - 1}, ElementType::I32, Reduction::Min),
                ElementsAre(-1));
    // 2048 + 1 + 1 is 2050 only if it is rounded once. The second overflows.
    std::vector<uint16_t> halves(3000, rank == 0 ? 0x6800 : 0x3c00);
    halves.back() = 0x7bff;
    halves = reduce(halves, ElementType::F16, Reduction::Sum);
    EXPECT_EQ(std::ranges::count(halves, 0x6801), 2999);
    EXPECT_EQ(halves.back(), 0x7c00);
    EXPECT_THAT(reduce(std::vector<uint16_t>{0x3f80}, ElementType::BF16,
                       Reduction::Sum),
                ElementsAre(0x4040));
    EXPECT_THAT(reduce(flags, ElementType::Bool, Reduction::Sum),
                ElementsAre(1, 1, 0));
    EXPECT_THAT(reduce(flags, ElementType::Bool, Reduction::Min),
                ElementsAre(0, 1, 0));
  });
}

} // namespace

} // namespace epl::runtime
