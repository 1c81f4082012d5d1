// Replays a schedule's messages. The ranks of a stage run one program, so they
// meet in its collectives in one order, and one of them stands for all.
//
// A replay that ends also proves that NCCL's rule of one launch order can be
// kept: the sequence of its receives is such an order. The runtime finds one in
// the same way, in Execution/LaunchOrder.cpp.

#include "epl/Transforms/PipelineSchedule.h"

#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace mlir;

namespace epl {
namespace {

/// The sender, the receiver and the tag.
using Channel = std::tuple<int64_t, int64_t, int64_t>;

struct Wait {
  int64_t peer;
  std::string reason;
};

class Replay {
public:
  explicit Replay(const PipelineSchedule &stages)
      : stages(stages), states(stages.size()) {}

  std::vector<std::string> run() {
    std::vector<std::optional<Wait>> waits(stages.size());
    do {
      moved = false;
      for (auto [stage, wait] : llvm::enumerate(waits))
        wait = advance(stage);
    } while (moved);

    // Follows the waits from a stuck stage, until they close or end.
    int64_t stage =
        llvm::find_if(waits, [](auto &wait) { return wait.has_value(); }) -
        waits.begin();
    std::vector<int64_t> chain;
    std::vector<std::string> lines;
    while (stage < std::ssize(stages) && !llvm::is_contained(chain, stage)) {
      chain.push_back(stage);
      const std::optional<Wait> &wait = waits[stage];
      if (!wait) {
        lines.push_back(llvm::formatv("stage {0} has finished", stage));
        return lines;
      }
      lines.push_back(llvm::formatv("stage {0}, {1}, waits {2} stage {3}",
                                    stage, whereIs(stage), wait->reason,
                                    wait->peer));
      stage = wait->peer;
    }
    // Stages that only wait for the circle are not its cause.
    lines.erase(lines.begin(),
                lines.begin() + (llvm::find(chain, stage) - chain.begin()));
    return lines;
  }

private:
  struct Sent {
    Channel channel;
    int64_t number;
    int64_t microBatch;
  };
  struct State {
    size_t run = 0, message = 0;
    /// By the slot that they are sent from, or -1.
    std::map<int64_t, std::vector<Sent>> unconfirmed;
  };

  std::string whereIs(int64_t stage) const {
    size_t step = states[stage].run;
    if (step == stages[stage].entries.size())
      return "at the end";
    ScheduleEntry run = stages[stage].entries[step];
    const Section &section = stages[stage].sections[run.section];
    if (stages[stage].sections.size() == 1)
      return llvm::formatv("at message {0}", states[stage].message);
    return llvm::formatv("at step {0} ({1} of micro-batch {2})", step,
                         stringifyPhase(section.phase), run.microBatch);
  }

  /// The first of these sends that has not been received, but for those of one
  /// micro-batch.
  std::optional<Wait> awaitSends(std::vector<Sent> &sends,
                                 int64_t except = -1) {
    std::erase_if(sends, [&](const Sent &send) {
      return received[send.channel] > send.number;
    });
    for (const Sent &send : sends)
      if (send.microBatch != except)
        return Wait{std::get<1>(send.channel),
                    llvm::formatv("for tag {0} to be received by",
                                  std::get<2>(send.channel))};
    return std::nullopt;
  }

  /// Runs a stage until it blocks or ends.
  std::optional<Wait> advance(int64_t stage) {
    State &state = states[stage];
    const StagePlan &plan = stages[stage];
    for (; state.run < plan.entries.size(); ++state.run, state.message = 0) {
      ScheduleEntry run = plan.entries[state.run];
      const Section &section = plan.sections[run.section];
      bool inSlot = run.section > 0 && run.section + 1 < plan.sections.size();
      if (auto wait = awaitSends(state.unconfirmed[run.slot], run.microBatch))
        return wait;
      for (; state.message < section.messages.size(); ++state.message) {
        auto [isSend, peer, tag] = section.messages[state.message];
        Channel channel =
            isSend ? Channel(stage, peer, tag) : Channel(peer, stage, tag);
        if (isSend)
          state.unconfirmed[inSlot ? run.slot : -1].push_back(
              {channel, sent[channel]++, run.microBatch});
        else if (received[channel] < sent[channel])
          ++received[channel];
        else
          return Wait{peer, llvm::formatv("to receive tag {0} from", tag)};
        moved = true;
      }
    }
    for (std::vector<Sent> &sends : llvm::make_second_range(state.unconfirmed))
      if (auto wait = awaitSends(sends))
        return wait;
    return std::nullopt;
  }

  const PipelineSchedule &stages;
  std::vector<State> states;
  std::map<Channel, int64_t> sent, received;
  bool moved = false;
};

} // namespace

std::vector<std::string> findDeadlock(const PipelineSchedule &stages) {
  return Replay(stages).run();
}

} // namespace epl
