#include "CUDA/ProcessGroups.h"

#include "Support/Messages.h"
#include "Support/Threads.h"

#include <algorithm>
#include <set>
#include <utility>

namespace epl::runtime::cuda {
namespace {

/// The highest that every MPI allows.
constexpr int idTag = 32767;

using Tags = std::set<int>;

/// The tags of a stage's sends to a peer, or of its receives, in their order.
template <typename Op>
std::vector<int> tagsOf(const Stage &stage, int peer) {
  std::vector<int> tags;
  for (const auto &[name, function] : stage.functions)
    for (const ScheduleEntry &entry : function.schedule)
      for (size_t i = entry.begin; i < entry.end; ++i)
        if (const auto *op = std::get_if<Op>(&function.instructions[i].op);
            op != nullptr && op->stage == peer)
          tags.push_back(op->tag);
  return tags;
}

/// NCCL has no tags: it pairs sends and receives by their order. So the tags
/// from one stage to another are divided into lanes, within each of which both
/// ends keep the same order. Most pipelines need one lane each way.
std::vector<Tags> lanesOf(const Program &program, int from, int to) {
  std::vector<int> sent = tagsOf<SendOp>(program.stages[from], to);
  std::vector<int> received = tagsOf<ReceiveOp>(program.stages[to], from);
  std::vector<Tags> lanes;
  for (int tag : Tags(sent.begin(), sent.end())) {
    auto lane = std::ranges::find_if(lanes, [&](const Tags &others) {
      auto within = [&](std::vector<int> tags) {
        std::erase_if(tags, [&](int each) {
          return each != tag && !others.contains(each);
        });
        return tags;
      };
      return within(sent) == within(received);
    });
    (lane == lanes.end() ? lanes.emplace_back() : *lane).insert(tag);
  }
  return lanes;
}

/// Each lane between two ranks is a communicator, in which the sender comes
/// first. A send holds its stream until it is received, and so holds up no
/// other lane.
class LaneMessenger final : public Messenger {
public:
  explicit LaneMessenger(Gpu &gpu) : gpu(gpu) {}

  void add(int peer, const Tags &tags,
           std::unique_ptr<NcclCommunicator> communicator) {
    for (int tag : tags)
      (communicator->rank() == 0 ? outgoing : incoming)[{peer, tag}] =
          communicator.get();
    owned.push_back(std::move(communicator));
  }

  Ticket startSend(int rank, int tag,
                   std::span<const std::byte> bytes) override {
    return outgoing.at({rank, tag})->startSend(1, bytes);
  }
  Ticket startReceive(int rank, int tag, std::span<std::byte> bytes) override {
    return incoming.at({rank, tag})->startReceive(0, bytes);
  }
  void flush() override {}
  bool advance() override { return false; }
  bool isDone(Ticket ticket) const override {
    gpu.streamWait(gpu.compute(), ticket);
    return true;
  }

private:
  Gpu &gpu;
  std::vector<std::unique_ptr<NcclCommunicator>> owned;
  /// By peer and tag.
  std::map<std::pair<int, int>, NcclCommunicator *> outgoing, incoming;
};

} // namespace

ProcessGroups::ProcessGroups(Gpu &gpu, const Program &program, Network &host,
                             double timeoutSeconds)
    : gpu(gpu), program(program), host(host) {
  // It waits longer, since a rank that can poll ends the job in better order.
  if (program.ranks() > 1)
    watchdog.emplace(host.describe(host.rank()), 2 * timeoutSeconds);
  gpu.watch = [this, timeoutSeconds](double seconds) {
    pulse();
    try {
      for (const NcclCommunicator *communicator : communicators)
        communicator->checkHealth();
      if (!communicators.empty() && seconds > timeoutSeconds)
        throw LostRank(concat(this->host.describe(this->host.rank()),
                              " has waited ", timeoutSeconds,
                              " s for its GPU, so its NCCL transfers are "
                              "aborted; another rank is "
                              "stuck, or a step needs a longer --timeout"));
    } catch (...) {
      // Before the unwinding frees memory, which waits for the whole GPU.
      abortAll();
      throw;
    }
  };
  auto data = connectAxis(Axis::Data);
  auto split = connectAxis(Axis::Split);
  connections =
      std::make_unique<Network>(host.place(), std::move(data), std::move(split),
                                connectStages(), /*oversubscribed=*/false);
}

ProcessGroups::~ProcessGroups() {
  gpu.watch = nullptr;
  // After a failure the other ranks may never come.
  if (std::uncaught_exceptions() > 0) {
    abortAll();
    return;
  }
  try {
    // NCCL may wait for the other ranks, and MPI would stand still meanwhile.
    host.largest(0);
    for (NcclCommunicator *communicator : communicators)
      communicator->close();
  } catch (const std::exception &error) {
    printNote(error.what());
  }
}

// All at once, since each abort waits for the other communicators' kernels too.
void ProcessGroups::abortAll() {
  std::vector<std::jthread> threads;
  for (NcclCommunicator *communicator : std::exchange(communicators, {}))
    threads.emplace_back(&NcclCommunicator::abort, communicator);
}

std::unique_ptr<Communicator> ProcessGroups::connectAxis(Axis axis) {
  std::set<CollectiveOp::Kind> kinds;
  for (const auto &[name, function] :
       program.stages[host.place().stage].functions)
    for (const Instruction &instruction : function.instructions)
      if (const auto *op = std::get_if<CollectiveOp>(&instruction.op);
          op != nullptr && op->axis == axis)
        kinds.insert(op->kind);
  if (kinds.empty())
    return createSoloCommunicator();

  Communicator &members = host.along(axis);
  auto communicator = std::make_unique<NcclCommunicator>(
      gpu, members.rank(), members.size(),
      [&members, this](std::span<std::byte> bytes) {
        std::vector<std::byte> all(bytes.size() * members.size());
        host.wait(members, members.startAllGather(
                               bytes.data(), std::ssize(bytes), all.data()));
        std::copy_n(all.begin(), bytes.size(), bytes.begin());
      });
  communicators.push_back(communicator.get());
  if (kinds.contains(CollectiveOp::Kind::AllToAll)) {
    Memory memory = gpu.allocate(2 * int64_t{members.size()});
    gpu.synchronize(communicator->startAllToAll(memory.get(), 1,
                                                memory.get() + members.size()));
  }
  return communicator;
}

std::unique_ptr<NcclCommunicator> ProcessGroups::connectPair(int peer,
                                                             bool sends) {
  auto communicator = std::make_unique<NcclCommunicator>(
      gpu, sends ? 0 : 1, 2, [this, peer, sends](std::span<std::byte> bytes) {
        Messenger &messenger = host.messenger();
        host.wait(messenger, sends
                                 ? messenger.startSend(peer, idTag, bytes)
                                 : messenger.startReceive(peer, idTag, bytes));
        // NCCL holds the host next, so an answer must show that the id arrived.
        std::byte answer{};
        host.wait(messenger,
                  sends ? messenger.startReceive(peer, idTag, {&answer, 1})
                        : messenger.startSend(peer, idTag, {&answer, 1}));
        messenger.flush();
      });
  communicators.push_back(communicator.get());
  // NCCL connects two ranks at their first message, and holds the host until
  // both are there. Within a step, that could deadlock.
  Memory memory = gpu.allocate(1);
  std::span byte(memory.get(), 1);
  gpu.synchronize(sends ? communicator->startSend(1, byte)
                        : communicator->startReceive(0, byte));
  return communicator;
}

std::unique_ptr<Messenger> ProcessGroups::connectStages() {
  auto messenger = std::make_unique<LaneMessenger>(gpu);
  auto [replica, stage, position] = host.place();
  int own = program.rankAt(host.place());
  for (int from = 0; from < std::ssize(program.stages); ++from) {
    for (int to = 0; to < std::ssize(program.stages); ++to) {
      if (from != stage && to != stage)
        continue;
      for (const Tags &lane : lanesOf(program, from, to)) {
        for (int place = 0; place < program.stages[to].tensorParallelSize;
             ++place) {
          int taker = program.rankAt({replica, to, place});
          int giver = program.rankAt(
              {replica, from, place % program.stages[from].tensorParallelSize});
          int peer = giver == own ? taker : giver;
          if (giver == own || taker == own)
            messenger->add(peer, lane, connectPair(peer, giver == own));
        }
      }
    }
  }
  return messenger;
}

} // namespace epl::runtime::cuda
