#include "Simulator.h"

#include "Costs.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Dialect/EPL/Context.h"
#include "llvm/ADT/TypeSwitch.h"

#include <deque>

using namespace mlir;

namespace epl {
namespace {

struct Instruction {
  Operation *op;
  Work work;
  /// Live here: outside the frame, and in the running micro-batch's slot.
  int64_t bytes = 0, frameBytes = 0;
  bool isLastOnly = false;
};

/// A stage's instructions, by section.
struct Script {
  std::vector<std::vector<Instruction>> sections;
  ArrayRef<int64_t> schedule;
  int64_t lastMicroBatch = 0;
};

Script readScript(exec::FunctionOp function, SymbolTable &symbols) {
  int64_t lasting = 0;
  for (auto state : function.getParentOp().getOps<exec::StateOp>())
    if (state.getStage() == function.getStage() &&
        !exec::isOnHost(state.getType()))
      lasting += exec::bytesOf(state.getType());
  for (auto cache : function.getParentOp().getOps<exec::CacheOp>())
    if (cache.getStage() == function.getStage())
      lasting += exec::bytesOf(cache.getType());
  std::vector<std::array<int64_t, 2>> changes(
      llvm::range_size(function.getOps()) + 3);
  for (auto [buffer, first, last, inFrame] : codegen::lifetimesOf(function)) {
    int64_t bytes =
        exec::isOnHost(buffer.getType()) ? 0 : exec::bytesOf(buffer.getType());
    changes[first][inFrame ? 1 : 0] += bytes;
    changes[last + 1][inFrame ? 1 : 0] -= bytes;
  }

  static constexpr std::array<int64_t, 3> once{};
  Script script{{}, function.getSchedule().value_or(once)};
  for (size_t at = 1; at < script.schedule.size(); at += 3)
    script.lastMicroBatch =
        std::max(script.lastMicroBatch, script.schedule[at]);
  Instruction next{nullptr, {}, lasting + changes[0][0], changes[0][1]};
  for (auto [index, op] : llvm::enumerate(function.getOps())) {
    next = {&op,
            {},
            next.bytes + changes[index + 1][0],
            next.frameBytes + changes[index + 1][1],
            op.hasAttr(codegen::lastOnlyAttrName)};
    if (script.sections.empty() || isa<exec::SectionOp>(op))
      script.sections.emplace_back();
    if (auto launch = dyn_cast<exec::LaunchOp>(op))
      next.work = workOf(launch, symbols);
    if (auto call = dyn_cast<exec::LibraryCall>(op))
      next.work = workOf(call);
    if (!isa<exec::BufferOp, exec::GlobalOp, exec::ViewOp>(op))
      script.sections.back().push_back(next);
  }
  script.sections.resize(std::max<size_t>(script.sections.size(), 1));
  return script;
}

/// A collective or a copy. It runs once all its ranks have started it.
struct Transfer {
  double lastStart = 0, end = 0;
  size_t missing;
  double seconds;
};

/// Transfers that take their turns on one link.
struct Queue {
  std::deque<Transfer> transfers;
  double freeAt = 0;
};

/// Stands for a stage's ranks in all replicas of one kind.
struct Actor : RankForecast {
  const Device *device;
  Group alongSplit;
  int64_t share;
  size_t entry = 0, position = 0, dataTransfers = 0;
  double clock = 0, sendsDoneAt = 0;
  int64_t inputBytes = 0;
  bool isSpanOpen = false;
  Queue split, copies;
  std::map<Operation *, const Transfer *> started;
  /// When each message will have arrived, by its tag.
  std::map<uint64_t, std::deque<double>> inbox;
  std::vector<int64_t> slotBytes;
};

class Simulator {
public:
  Simulator(exec::ProgramOp program, const DeviceMap &map,
            ArrayRef<int64_t> shares)
      : stages(map.grid.stages()), scripts(stages), dataQueues(stages) {
    SymbolTable symbols(program);
    for (exec::FunctionOp function : program.getOps<exec::FunctionOp>())
      if (function.getPurpose() == exec::Purpose::Train)
        scripts[function.getStage()] = readScript(function, symbols);
    for (int64_t stage = 0; stage < stages; ++stage) {
      acrossReplicas[dataAxis].push_back(map.alongData(stage));
      for (auto [within, across] : {std::pair(expertAxis, expertDataAxis),
                                    std::pair(contextAxis, contextDataAxis)}) {
        int64_t size = program.getMesh().getSize(within);
        acrossReplicas[within].push_back(map.ofReplicas(stage, size, 1));
        acrossReplicas[across].push_back(
            map.ofReplicas(stage, map.grid.replicas / size, size));
      }
    }

    std::set<std::vector<double>> kinds;
    for (int64_t replica = 0; replica < map.grid.replicas; ++replica) {
      int64_t share = shares.empty() ? INT64_MAX : shares[replica];
      std::vector<double> kind{static_cast<double>(share)};
      for (int64_t stage = 0; stage < stages; ++stage) {
        const Device &pacer = map.pacerOf(replica, stage);
        kind.insert(
            kind.end(),
            {speedOf(pacer), pacer.memoryBandwidth,
             Group(map.stageDevices(replica, stage)).hosts,
             pacer.host == map.pacerOf(replica, (stage + 1) % stages).host
                 ? 0.0
                 : 1.0});
      }
      if (kinds.insert(kind).second)
        for (int64_t stage = 0; stage < stages; ++stage)
          actors.push_back({{replica, stage},
                            &map.pacerOf(replica, stage),
                            Group(map.stageDevices(replica, stage)),
                            share});
    }
  }

  /// The deadlock verifier has passed, so every actor reaches its end.
  Forecast run() {
    for (bool moved = true; std::exchange(moved, false);)
      for (size_t index = 0; index < actors.size(); ++index)
        while (advance(index))
          moved = true;
    Forecast forecast;
    // The host gathers the next batch while the device runs this one.
    for (const Actor &actor : actors)
      forecast.seconds = std::max(
          {forecast.seconds, actor.clock, actor.sendsDoneAt,
           inputSeconds(*actor.device, static_cast<double>(actor.inputBytes))});
    for (Actor &actor : actors) {
      actor.idle += forecast.seconds - actor.clock;
      forecast.ranks.push_back(std::move(actor));
    }
    return forecast;
  }

private:
  /// False if the actor is blocked or done.
  bool advance(size_t index) {
    Actor &actor = actors[index];
    const Script &script = scripts[actor.stage];
    if (actor.entry == script.schedule.size())
      return false;
    ArrayRef<int64_t> entry = script.schedule.slice(actor.entry, 3);
    ArrayRef<Instruction> section = script.sections[entry[0]];
    if (entry[1] >= actor.share || actor.position == section.size()) {
      actor.entry += 3;
      actor.position = 0;
      return true;
    }
    const Instruction &next = section[actor.position];
    if (next.isLastOnly && entry[1] != script.lastMicroBatch) {
      ++actor.position;
      return true;
    }
    double before = actor.clock;
    if (!execute(index, next))
      return false;
    if (actor.position++ == 0)
      actor.isSpanOpen = false;
    // A span starts with its first work, not with the wait for its input.
    if (isa<exec::LaunchOp, exec::LibraryCall>(next.op)) {
      if (!std::exchange(actor.isSpanOpen, true))
        actor.spans.push_back(
            {static_cast<size_t>(entry[0]), entry[1], before});
      actor.spans.back().end = actor.clock;
    }
    noteMemory(actor, next, entry[2]);
    return true;
  }

  static void noteMemory(Actor &actor, const Instruction &at, size_t slot) {
    actor.slotBytes.resize(std::max(actor.slotBytes.size(), slot + 1));
    actor.slotBytes[slot] = at.frameBytes;
    int64_t bytes =
        std::reduce(actor.slotBytes.begin(), actor.slotBytes.end(), at.bytes);
    if (actor.memory.empty() || actor.memory.back().second != bytes)
      actor.memory.emplace_back(actor.clock, bytes);
  }

  bool execute(size_t index, const Instruction &instruction) {
    Actor &actor = actors[index];
    return llvm::TypeSwitch<Operation *, bool>(instruction.op)
        .Case<exec::LaunchOp, exec::LibraryCall>([&](auto) {
          double seconds = instruction.work.secondsOn(*actor.device);
          actor.clock += seconds;
          actor.computing += seconds;
          return true;
        })
        .Case<exec::AllReduceOp, exec::AllGatherOp, exec::ReduceScatterOp,
              exec::AllToAllOp, exec::CopyOp>([&](auto op) {
          start(actor, op);
          return true;
        })
        .Case([&](exec::ExchangeRowsOp op) {
          Value own = op.getBack() ? op.getMemory() : op.getSource();
          double seconds =
              acrossReplicas.at(expertAxis)[actor.stage].allToAllSeconds(
                  static_cast<double>(exec::bytesOf(own.getType())));
          waitUntil(actor, actor.clock + seconds, actor.communicating);
          return true;
        })
        .Case([&](exec::InputOp op) {
          actor.inputBytes += exec::bytesOf(op.getMemory().getType());
          return true;
        })
        .Case([&](exec::WaitOp op) { return await(actor, op); })
        .Case([&](exec::SendOp op) {
          send(actor, actors[index - actor.stage + op.getPeer()], op);
          return true;
        })
        .Case([&](exec::ReceiveOp op) { return receive(actor, op); })
        .Default(true);
  }

  static double secondsOf(Operation *op, const Group &group,
                          const Device &device) {
    double bytes = 0;
    for (Type memory : op->getOperandTypes())
      bytes = std::max(bytes, static_cast<double>(exec::bytesOf(memory)));
    if (isa<exec::CopyOp>(op))
      return bytes / device.hostBandwidth;
    if (isa<exec::AllToAllOp>(op))
      return group.allToAllSeconds(bytes);
    return group.scatterSeconds(bytes) * (isa<exec::AllReduceOp>(op) ? 2 : 1);
  }

  void start(Actor &actor, Operation *op) {
    auto axis = op->getAttrOfType<StringAttr>("axis");
    bool isShared = axis && isReplicaAxis(axis);
    Queue &queue = isShared ? dataQueues[actor.stage]
                   : axis   ? actor.split
                            : actor.copies;
    size_t number = isShared ? actor.dataTransfers++ : queue.transfers.size();
    double seconds = secondsOf(op,
                               axis && axis != splitAxis
                                   ? acrossReplicas.at(axis)[actor.stage]
                                   : actor.alongSplit,
                               *actor.device);
    // A CPU moves the bytes itself, so nothing hides them.
    if (actor.device->isCpu()) {
      actor.clock += seconds;
      actor.communicating += std::exchange(seconds, 0);
    }
    if (number == queue.transfers.size())
      queue.transfers.push_back(
          {0, 0, isShared ? actors.size() / stages : 1, seconds});
    Transfer &transfer = queue.transfers[number];
    transfer.lastStart = std::max(transfer.lastStart, actor.clock);
    if (--transfer.missing == 0)
      queue.freeAt = transfer.end =
          std::max(queue.freeAt, transfer.lastStart) + transfer.seconds;
    actor.started[op] = &transfer;
  }

  static bool await(Actor &actor, exec::WaitOp wait) {
    const Transfer &transfer =
        *actor.started.at(wait.getEvent().getDefiningOp());
    if (transfer.missing > 0)
      return false;
    waitUntil(actor, transfer.lastStart, actor.idle);
    waitUntil(actor, transfer.end, actor.communicating);
    return true;
  }

  static void waitUntil(Actor &actor, double time, double &account) {
    account += std::max(0.0, time - actor.clock);
    actor.clock = std::max(actor.clock, time);
  }

  static void send(Actor &from, Actor &to, exec::SendOp op) {
    Link link = from.device->host == to.device->host ? from.device->link
                                                     : from.device->network;
    auto bytes = static_cast<double>(exec::bytesOf(op.getMemory().getType()));
    // The shards of several senders share one receiver's link.
    if (op.getSharded())
      bytes *= std::max(1.0, static_cast<double>(from.alongSplit.ranks) /
                                 static_cast<double>(to.alongSplit.ranks));
    from.sendsDoneAt =
        std::max(from.sendsDoneAt, from.clock) + bytes / link.bandwidth;
    to.inbox[op.getTag()].push_back(from.sendsDoneAt + link.latency);
  }

  static bool receive(Actor &actor, exec::ReceiveOp op) {
    std::deque<double> &arrivals = actor.inbox[op.getTag()];
    if (arrivals.empty())
      return false;
    waitUntil(actor, arrivals.front(), actor.idle);
    arrivals.pop_front();
    return true;
  }

  int64_t stages;
  std::vector<Script> scripts;
  /// By axis and stage.
  llvm::StringMap<std::vector<Group>> acrossReplicas;
  std::vector<Queue> dataQueues;
  /// Each kind of replica has its stages side by side.
  std::deque<Actor> actors;
};

} // namespace

Forecast simulate(exec::ProgramOp program, const DeviceMap &map,
                  ArrayRef<int64_t> shares) {
  return Simulator(program, map, shares).run();
}

} // namespace epl
