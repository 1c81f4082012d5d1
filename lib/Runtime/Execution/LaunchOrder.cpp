// Replays all stages with one transfer at a time, a message counting once for
// both its ends. That sequence is the launch order. The compiler's deadlock
// verifier makes the same replay, so this one reaches the end too.

#include "Execution/LaunchOrder.h"

#include "Support/Messages.h"

#include <algorithm>
#include <utility>

namespace epl::runtime {
namespace {

class StageReplay {
public:
  explicit StageReplay(const Function &function)
      : function(function), entry(function.schedule.begin()),
        occupants(function.slotCount) {}

  /// Moves to the next collective or receive, past sends, which become ready.
  /// Null at the end, or where it waits for a send.
  const Instruction *nextTransfer() {
    for (; entry != function.schedule.end(); ++entry, done = 0) {
      if (occupants[entry->slot] != entry->microBatch && slotHasSends())
        return nullptr;
      occupants[entry->slot] = entry->microBatch;
      for (; entry->begin + done < entry->end; ++done, ++position) {
        const Instruction &next = function.instructions[entry->begin + done];
        if (const auto *send = std::get_if<SendOp>(&next.op))
          ready.push_back({send, &*entry, position});
        else if (std::holds_alternative<ReceiveOp>(next.op) ||
                 std::holds_alternative<ExchangeRowsOp>(next.op) ||
                 std::holds_alternative<CollectiveOp>(next.op))
          return &next;
      }
    }
    return nullptr;
  }

  bool hasEnded() const {
    return entry == function.schedule.end() && ready.empty();
  }

  const PlannedSend *findSend(int stage, int tag) const {
    auto found = std::ranges::find_if(ready, [&](const PlannedSend &send) {
      return send.op->stage == stage && send.op->tag == tag;
    });
    return found == ready.end() ? nullptr : &*found;
  }

  /// By how many instructions the oldest ready send would be held up, if this
  /// send, or else the next transfer, were launched now.
  int64_t delayBy(const PlannedSend *send = nullptr) const {
    if (ready.empty())
      return 0;
    return (send != nullptr ? send->position : position) -
           ready.front().position;
  }

  void launchTransfer() {
    lastLaunch = position++;
    ++done;
  }

  void launchSend(const PlannedSend *send) {
    lastLaunch = std::max(lastLaunch, send->position);
    plan.push_back({send->op, send->entry, lastLaunch});
    ready.erase(ready.begin() + (send - ready.data()));
  }

  std::vector<PlannedSend> takePlan() { return std::move(plan); }

private:
  bool slotHasSends() const {
    return std::ranges::any_of(ready, [&](const PlannedSend &send) {
      return send.entry->slot == entry->slot &&
             function.frame.contains(send.op->offset);
    });
  }

  const Function &function;
  std::vector<ScheduleEntry>::const_iterator entry;
  /// Instructions of that entry.
  size_t done = 0;
  int64_t position = 0, lastLaunch = 0;
  /// By slot, the micro-batch that was there last.
  std::vector<int64_t> occupants;
  /// `ready` has the positions that the program gives.
  std::vector<PlannedSend> ready, plan;
};

struct Transfer {
  int64_t delay;
  StageReplay *stage;
  /// Null for a collective.
  StageReplay *sender = nullptr;
  const PlannedSend *send = nullptr;
};

/// Of the transfers that could come next, the one that holds sends up least.
std::optional<Transfer> chooseTransfer(std::vector<StageReplay> &stages) {
  for (StageReplay &stage : stages)
    stage.nextTransfer();
  std::optional<Transfer> best;
  for (int number = 0; number < std::ssize(stages); ++number) {
    StageReplay &stage = stages[number];
    const Instruction *next = stage.nextTransfer();
    if (next == nullptr)
      continue;
    Transfer transfer{stage.delayBy(), &stage};
    if (const auto *receive = std::get_if<ReceiveOp>(&next->op)) {
      transfer.sender = &stages[receive->stage];
      transfer.send = transfer.sender->findSend(number, receive->tag);
      if (transfer.send == nullptr)
        continue;
      transfer.delay =
          std::max(transfer.delay, transfer.sender->delayBy(transfer.send));
    }
    if (!best || transfer.delay < best->delay)
      best = transfer;
  }
  return best;
}

} // namespace

std::vector<std::vector<PlannedSend>> planSends(const Program &program,
                                                const std::string &function) {
  std::vector<StageReplay> stages;
  stages.reserve(program.stages.size());
  for (const Stage &stage : program.stages)
    stages.emplace_back(stage.functions.at(function));
  while (std::optional<Transfer> transfer = chooseTransfer(stages)) {
    transfer->stage->launchTransfer();
    if (transfer->sender != nullptr)
      transfer->sender->launchSend(transfer->send);
  }
  std::vector<std::vector<PlannedSend>> plans;
  for (StageReplay &stage : stages) {
    if (!stage.hasEnded())
      fail("stage ", plans.size(), " would never end ", quote(function),
           ": its messages have no order that all ranks could keep");
    plans.push_back(stage.takePlan());
  }
  return plans;
}

} // namespace epl::runtime
