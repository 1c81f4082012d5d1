// Collectives travel in chunks through a ring of slots that stays in the cache.
// The arena itself is private, because shared memory gets no huge pages.
//
// Chunks are numbered alike on all ranks. Each passes three phases, and a rank
// takes it to the next when all ranks have finished the one before:
//
//            all-reduce                           all-gather
//   post     offer the parts that others reduce   offer the chunk
//   combine  reduce the own part, and offer it    copy everyone's chunk
//   collect  copy the parts that others reduced   nothing
//
// A reduce-scatter or all-to-all posts a piece for each other rank, and
// combines the pieces that are meant for this one.

#include "Collectives/SharedMemoryCommunicator.h"

#include "Collectives/Reducers.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>

namespace epl::runtime {
namespace {

constexpr int64_t cacheLine = 64;
constexpr int64_t slotBytes = 256 << 10;
constexpr uint64_t slotCount = 16;

enum Phase : uint8_t { Post, Combine, Collect, PhaseCount };

struct Area {
  /// How many chunks have passed each phase on this rank.
  alignas(cacheLine) std::array<std::atomic<uint64_t>, PhaseCount> passed;
  alignas(
      cacheLine) std::array<std::array<std::byte, slotBytes>, slotCount> slots;
};
static_assert(std::atomic<uint64_t>::is_always_lock_free);

struct Collective {
  CollectiveOp::Kind kind;
  const std::byte *source;
  std::byte *target;
  /// In all but an all-reduce, of one rank's part.
  int64_t bytes;
  /// How many of them each chunk takes.
  int64_t chunkBytes;
  /// Null unless it reduces.
  Reducer reducer;
  uint64_t firstChunk;
  uint64_t endChunk;
};

class SharedMemoryCommunicator final : public Communicator {
public:
  SharedMemoryCommunicator(int rank, const std::vector<std::byte *> &memory)
      : Communicator(rank, static_cast<int>(memory.size())),
        parts(memory.size()) {
    for (std::byte *start : memory)
      areas.push_back(reinterpret_cast<Area *>(
          start + -reinterpret_cast<uintptr_t>(start) % cacheLine));
  }

  Ticket startAllReduce(std::byte *data, int64_t count, ElementType type,
                        Reduction reduction) override {
    return start(Kind::AllReduce, data, data, count * byteWidth(type),
                 reducerFor(type, reduction));
  }

  Ticket startAllGather(const std::byte *source, int64_t bytes,
                        std::byte *target) override {
    return start(Kind::AllGather, source, target, bytes, nullptr);
  }

  Ticket startReduceScatter(const std::byte *source, int64_t count,
                            ElementType type, std::byte *target) override {
    return start(Kind::ReduceScatter, source, target, count * byteWidth(type),
                 reducerFor(type, Reduction::Sum));
  }

  Ticket startAllToAll(const std::byte *source, int64_t bytes,
                       std::byte *target) override {
    return start(Kind::AllToAll, source, target, bytes, nullptr);
  }

  /// Takes one chunk one phase further. Older chunks go first, while they are
  /// still in the cache.
  bool advance() override {
    if (isDone(endChunk))
      return false;
    for (Phase phase : {Collect, Combine, Post}) {
      if (!isReady(phase))
        continue;
      work(phase, passed[phase]);
      areas[rank()]->passed[phase].store(++passed[phase],
                                         std::memory_order_release);
      return true;
    }
    return false;
  }

  bool isDone(Ticket ticket) const override {
    return passed[Collect] >= ticket;
  }

private:
  using Kind = CollectiveOp::Kind;

  Ticket start(Kind kind, const std::byte *source, std::byte *target,
               int64_t bytes, Reducer reducer) {
    if (isDone(endChunk))
      queue.clear();
    bool scatters = kind == Kind::ReduceScatter || kind == Kind::AllToAll;
    int64_t chunkBytes =
        scatters ? slotBytes / cacheLine / size() * cacheLine : slotBytes;
    uint64_t firstChunk = endChunk;
    endChunk += (bytes + chunkBytes - 1) / chunkBytes;
    queue.push_back({kind, source, target, bytes, chunkBytes, reducer,
                     firstChunk, endChunk});
    return endChunk;
  }

  bool allHavePassed(Phase phase, uint64_t chunk) const {
    return std::ranges::all_of(areas, [&](const Area *area) {
      return area->passed[phase].load(std::memory_order_acquire) > chunk;
    });
  }

  bool isReady(Phase phase) const {
    uint64_t chunk = passed[phase];
    if (phase != Post)
      return allHavePassed(static_cast<Phase>(phase - 1), chunk);
    return chunk < endChunk &&
           (chunk < slotCount || allHavePassed(Collect, chunk - slotCount));
  }

  void work(Phase phase, uint64_t chunk) {
    const Collective &collective =
        *std::ranges::upper_bound(queue, chunk, {}, &Collective::endChunk);
    int64_t offset = static_cast<int64_t>(chunk - collective.firstChunk) *
                     collective.chunkBytes;
    int64_t bytes = std::min(collective.chunkBytes, collective.bytes - offset);
    if (collective.kind == Kind::AllReduce)
      reduceChunk(phase, chunk, collective.target + offset, bytes,
                  collective.reducer);
    else if (collective.kind == Kind::AllGather)
      gatherChunk(phase, chunk, collective, offset, bytes);
    else
      scatterChunk(phase, chunk, collective, offset, bytes);
  }

  std::byte *slot(int owner, uint64_t chunk) const {
    return areas[owner]->slots[chunk % slotCount].data();
  }

  void reduceChunk(Phase phase, uint64_t chunk, std::byte *data, int64_t bytes,
                   Reducer reducer) {
    int64_t lines = (bytes + cacheLine - 1) / cacheLine;
    auto partStart = [&](int owner) {
      return std::min(bytes, lines * owner / size() * cacheLine);
    };
    for (int owner = 0; owner < size(); ++owner) {
      int64_t start = partStart(owner);
      int64_t length = partStart(owner + 1) - start;
      if (phase == Post && owner != rank()) {
        std::memcpy(slot(rank(), chunk) + start, data + start, length);
      } else if (phase == Combine && owner == rank()) {
        for (int giver = 0; giver < size(); ++giver)
          parts[giver] = (giver == owner ? data : slot(giver, chunk)) + start;
        reducer(parts, length, slot(owner, chunk) + start);
        std::memcpy(data + start, slot(owner, chunk) + start, length);
      } else if (phase == Collect && owner != rank()) {
        std::memcpy(data + start, slot(owner, chunk) + start, length);
      }
    }
  }

  void gatherChunk(Phase phase, uint64_t chunk, const Collective &gather,
                   int64_t offset, int64_t bytes) {
    auto placeOf = [&](int giver) {
      return gather.target + giver * gather.bytes + offset;
    };
    if (phase == Post) {
      std::memcpy(slot(rank(), chunk), gather.source + offset, bytes);
      if (gather.source + offset != placeOf(rank()))
        std::memcpy(placeOf(rank()), gather.source + offset, bytes);
    }
    if (phase == Combine)
      for (int giver = 0; giver < size(); ++giver)
        if (giver != rank())
          std::memcpy(placeOf(giver), slot(giver, chunk), bytes);
  }

  void scatterChunk(Phase phase, uint64_t chunk, const Collective &scatter,
                    int64_t offset, int64_t bytes) {
    auto ownPieceFor = [&](int taker) {
      return scatter.source + taker * scatter.bytes + offset;
    };
    if (phase == Post)
      for (int taker = 0; taker < size(); ++taker)
        if (taker != rank())
          std::memcpy(slot(rank(), chunk) + taker * scatter.chunkBytes,
                      ownPieceFor(taker), bytes);
    if (phase != Combine)
      return;
    for (int giver = 0; giver < size(); ++giver)
      parts[giver] = giver == rank()
                         ? ownPieceFor(giver)
                         : slot(giver, chunk) + rank() * scatter.chunkBytes;
    if (scatter.reducer != nullptr)
      return scatter.reducer(parts, bytes, scatter.target + offset);
    for (int giver = 0; giver < size(); ++giver)
      std::memcpy(scatter.target + giver * scatter.bytes + offset, parts[giver],
                  bytes);
  }

  std::vector<Area *> areas;
  std::vector<const std::byte *> parts;
  std::vector<Collective> queue;
  /// This rank's counters, where reading them disturbs no other rank.
  std::array<uint64_t, PhaseCount> passed{};
  uint64_t endChunk = 0;
};

} // namespace

size_t stagingBytes() { return sizeof(Area) + cacheLine; }

std::unique_ptr<Communicator>
createSharedMemoryCommunicator(int rank,
                               const std::vector<std::byte *> &areas) {
  if (areas.size() == 1)
    return createSoloCommunicator();
  return std::make_unique<SharedMemoryCommunicator>(rank, areas);
}

} // namespace epl::runtime
