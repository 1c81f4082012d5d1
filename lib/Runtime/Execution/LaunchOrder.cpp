// Replays all stages on one clock. Both ends launch a message at the first
// moment when it has been sent and has somewhere to go, so the replay's own
// sequence is the launch order. The compiler's deadlock verifier makes a replay
// in which no message is early, so this one reaches the end too.

#include "Execution/LaunchOrder.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <utility>

namespace epl::runtime {
namespace {

/// Roughly, as the bytes that a GPU could move meanwhile. An error here costs
/// overlap, never correctness.
double durationOf(const Instruction &instruction) {
  constexpr double launch = 1e7, flopsPerByte = 200;
  if (const auto *kernel = std::get_if<KernelOp>(&instruction.op))
    return launch + static_cast<double>(kernel->bytes);
  if (const auto *call = std::get_if<CallOp>(&instruction.op))
    return launch + call->attributes->value("flops", 0.0) / flopsPerByte;
  return 0;
}

/// The sending stage and the tag.
using Route = std::pair<int, int>;

class StageReplay {
public:
  explicit StageReplay(const Function &function)
      : function(function), entry(function.schedule.begin()),
        occupants(function.slotCount) {
    for (const Instruction &instruction : function.instructions) {
      durations.push_back(durationOf(instruction));
      if (const auto *receive = std::get_if<ReceiveOp>(&instruction.op))
        receives[{receive->stage, receive->tag}] = &instruction;
    }
  }

  bool canStep() {
    const Instruction *next = nextInstruction();
    if (next == nullptr)
      return false;
    const auto *receive = std::get_if<ReceiveOp>(&next->op);
    return receive == nullptr ||
           coming.contains({receive->stage, receive->tag});
  }

  /// Starts the next instruction at that time.
  void step(double now) {
    size_t index = entry->begin + done++;
    const Instruction &next = function.instructions[index];
    if (std::holds_alternative<SendOp>(next.op))
      ready.push_back({&next, entry->microBatch, entry->slot, 0});
    else if (const auto *receive = std::get_if<ReceiveOp>(&next.op))
      coming.erase({receive->stage, receive->tag});
    ++position;
    clock = now + durations[index];
  }

  /// Launches those of its sends that the receivers can take.
  void launchSends(int own, std::vector<StageReplay> &stages) {
    for (auto each = ready.begin(); each != ready.end();) {
      const auto &send = std::get<SendOp>(each->instruction->op);
      if (!stages[send.stage].tryReceive({own, send.tag}, each->microBatch)) {
        ++each;
        continue;
      }
      plan.emplace_back(*each).position = position;
      each = ready.erase(each);
    }
  }

  bool hasEnded() const {
    return entry == function.schedule.end() && ready.empty() && coming.empty();
  }

  /// When its latest instruction ends.
  double clock = 0;
  std::vector<PlannedMessage> plan;

private:
  /// Null at the end, or where a slot's sends have yet to be launched.
  const Instruction *nextInstruction() {
    for (; entry != function.schedule.end(); ++entry, done = 0) {
      if (occupants[entry->slot] != entry->microBatch && slotHasSends())
        return nullptr;
      occupants[entry->slot] = entry->microBatch;
      if (entry->begin + done < entry->end)
        return &function.instructions[entry->begin + done];
    }
    return nullptr;
  }

  bool slotHasSends() const {
    return std::ranges::any_of(ready, [&](const PlannedMessage &send) {
      return send.slot == entry->slot &&
             function.frame.contains(
                 std::get<SendOp>(send.instruction->op).offset);
    });
  }

  bool tryReceive(Route route, int64_t microBatch) {
    auto found = receives.find(route);
    if (found == receives.end() || coming.contains(route))
      return false;
    const Instruction *receive = found->second;
    bool isDue = nextInstruction() == receive;
    if (!isDue && !std::get<ReceiveOp>(receive->op).landing)
      return false;
    coming.insert(route);
    plan.push_back({receive, microBatch, isDue ? entry->slot : 0, position});
    return true;
  }

  const Function &function;
  std::vector<double> durations;
  std::map<Route, const Instruction *> receives;
  std::vector<ScheduleEntry>::const_iterator entry;
  /// Instructions of that entry.
  size_t done = 0;
  int64_t position = 0;
  /// By slot, the micro-batch that was there last.
  std::vector<int64_t> occupants;
  /// Sends that are not launched yet.
  std::vector<PlannedMessage> ready;
  /// Receives that are launched, and that the program has not reached.
  std::set<Route> coming;
};

} // namespace

std::vector<std::vector<PlannedMessage>>
planMessages(const Program &program, const std::string &function) {
  std::vector<StageReplay> stages;
  stages.reserve(program.stages.size());
  for (const Stage &stage : program.stages)
    stages.emplace_back(stage.functions.at(function));
  auto countLaunches = [&] {
    size_t count = 0;
    for (const StageReplay &stage : stages)
      count += stage.plan.size();
    return count;
  };

  double now = 0;
  for (bool moved = true; moved;) {
    size_t launched = countLaunches();
    for (int number = 0; number < std::ssize(stages); ++number)
      stages[number].launchSends(number, stages);
    StageReplay *earliest = nullptr;
    for (StageReplay &stage : stages)
      if (stage.canStep() &&
          (earliest == nullptr || stage.clock < earliest->clock))
        earliest = &stage;
    if (earliest != nullptr) {
      now = std::max(now, earliest->clock);
      earliest->step(now);
    }
    moved = earliest != nullptr || countLaunches() > launched;
  }

  std::vector<std::vector<PlannedMessage>> plans;
  for (StageReplay &stage : stages) {
    if (!stage.hasEnded())
      fail("stage ", plans.size(), " would never end ", quote(function),
           ": its messages have no order that all ranks could keep");
    plans.push_back(std::move(stage.plan));
  }
  return plans;
}

} // namespace epl::runtime
