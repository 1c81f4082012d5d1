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

/// The ranks of one replica that send to each other, as senders and receivers.
std::set<std::pair<int, int>> routesOf(const Program &program, int replica) {
  std::set<std::pair<int, int>> routes;
  for (int from = 0; from < std::ssize(program.stages); ++from) {
    const Stage &stage = program.stages[from];
    auto addRoutes = [&](const SendOp &send) {
      for (int position = 0; position < stage.tensorParallelSize; ++position)
        for (Place place{replica, from, position};
             const MessagePiece &piece : program.piecesOf(send, place))
          routes.emplace(program.rankAt(place), piece.rank);
    };
    for (const auto &[name, function] : stage.functions)
      for (const Instruction &instruction : function.instructions)
        if (const auto *send = std::get_if<SendOp>(&instruction.op))
          addRoutes(*send);
  }
  return routes;
}

/// NCCL has no tags, and pairs sends with receives by their order. Both ends
/// keep the one of Execution/LaunchOrder.h.
class PairMessenger final : public Messenger {
public:
  explicit PairMessenger(const Gpu &gpu) : gpu(gpu) {}

  Ticket startSend(int rank, int /*tag*/,
                   std::span<const std::byte> bytes) override {
    NcclCommunicator &pair = *pairs.at(rank);
    return pair.startSend(1 - pair.rank(), bytes);
  }
  Ticket startReceive(int rank, int /*tag*/,
                      std::span<std::byte> bytes) override {
    NcclCommunicator &pair = *pairs.at(rank);
    return pair.startReceive(1 - pair.rank(), bytes);
  }
  void flush() override {}
  bool advance() override { return false; }
  bool isDone(Ticket ticket) const override { return gpu.hasReached(ticket); }

  /// By peer.
  std::map<int, std::unique_ptr<NcclCommunicator>> pairs;

private:
  const Gpu &gpu;
};

} // namespace

ProcessGroups::ProcessGroups(Gpu &gpu, const Program &program, Network &host,
                             double timeoutSeconds)
    : gpu(gpu), program(program), host(host) {
  // It waits longer, since a rank that can poll ends the job in better order.
  if (program.ranks() > 1)
    watchdog.emplace(host.describe(host.rank()), 2 * timeoutSeconds);
  gpu.watch = [this, timeoutSeconds](double seconds) {
    try {
      pulse();
      for (const NcclCommunicator *communicator : communicators)
        communicator->checkHealth();
      if (this->program.ranks() > 1 && seconds > timeoutSeconds)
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
  for (Axis axis :
       {Axis::Expert, Axis::ExpertData, Axis::Context, Axis::ContextData})
    connections->connect(axis, connectAxis(axis));
}

ProcessGroups::~ProcessGroups() {
  gpu.watch = nullptr;
  gpu.dropGraphs();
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
  gpu.dropGraphs();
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
      else if (axis == Axis::Expert &&
               std::holds_alternative<ExchangeRowsOp>(instruction.op))
        kinds.insert(CollectiveOp::Kind::AllToAll);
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
                                                             bool isFirst) {
  auto shareId = [&](std::span<std::byte> bytes) {
    Messenger &messenger = host.messenger();
    host.wait(messenger, isFirst ? messenger.startSend(peer, idTag, bytes)
                                 : messenger.startReceive(peer, idTag, bytes));
    // The host waits for NCCL next, so an answer must show that the id arrived.
    std::byte answer{};
    host.wait(messenger, isFirst
                             ? messenger.startReceive(peer, idTag, {&answer, 1})
                             : messenger.startSend(peer, idTag, {&answer, 1}));
    messenger.flush();
  };
  auto communicator = std::make_unique<NcclCommunicator>(
      gpu, isFirst ? 0 : 1, 2, shareId, NcclCommunicator::Use::Messages);
  communicators.push_back(communicator.get());
  return communicator;
}

std::unique_ptr<Messenger> ProcessGroups::connectStages() {
  auto messenger = std::make_unique<PairMessenger>(gpu);
  int own = program.rankAt(host.place());
  Memory memory = gpu.allocate(1);
  std::span byte(memory.get(), 1);
  for (auto [sender, receiver] : routesOf(program, host.place().replica)) {
    if (sender != own && receiver != own)
      continue;
    int peer = sender == own ? receiver : sender;
    if (!messenger->pairs.contains(peer))
      messenger->pairs[peer] = connectPair(peer, own < peer);
    // NCCL connects each direction, and takes its buffers, at the first
    // message.
    gpu.synchronize(sender == own ? messenger->startSend(peer, 0, byte)
                                  : messenger->startReceive(peer, 0, byte));
  }
  return messenger;
}

} // namespace epl::runtime::cuda
