// Finding the ranks that have fallen silent.

#include "Collectives/LivenessCheck.h"

#include "Support/Messages.h"
#include "Support/Stopwatch.h"
#include "Support/Threads.h"

#include <algorithm>

namespace epl::runtime {
namespace {

enum Tag : uint8_t { Call, Working, Stuck };

class LivenessCheck final : public Watch {
public:
  LivenessCheck(JobMessenger &messenger, int rank, int size, double timeout,
                std::vector<std::string> hosts)
      : messenger(messenger), rank(rank), size(size), timeout(timeout),
        hosts(std::move(hosts)) {
    setPulse([this] {
      if (sinceListening.seconds() >= interval)
        listen(Working);
    });
  }
  ~LivenessCheck() override { setPulse(nullptr); }

  void whileWaiting(bool moved) override {
    if (moved) {
      waited = 0;
      stuckRounds = 0;
      answers.clear();
    }
    double passed = sinceListening.seconds();
    if (passed < interval)
      return;
    // The time for which this process was stopped, as by Ctrl-Z, does not
    // count.
    waited += moved ? 0 : std::min(passed, 10 * interval);
    listen(waited > timeout / 4 ? Stuck : Working);
    if (waited >= timeout)
      judge();
    if (waited >= timeout / 2 && answers.empty())
      callAll();
  }

private:
  void listen(Tag answer) {
    sinceListening.lap();
    while (std::optional<JobMessenger::Signal> heard = messenger.takeSignal()) {
      if (heard->value == Call)
        messenger.signal(heard->rank, answer);
      else if (!answers.empty())
        answers[heard->rank] = static_cast<Tag>(heard->value);
    }
  }

  void callAll() {
    answers.assign(size, Call);
    answers[rank] = Stuck;
    for (int other = 0; other < size; ++other)
      if (other != rank)
        messenger.signal(other, Call);
  }

  void judge() {
    if (auto silent = std::ranges::find(answers, Call);
        silent != answers.end()) {
      int64_t others = std::ranges::count(answers, Call) - 1;
      throw LostRank(concat(
          describeRank(static_cast<int>(silent - answers.begin()), hosts),
          others > 0 ? " and " + counted(others, "other") + " have" : " has",
          " not answered for ", timeout,
          " s: frozen, cut off, or slower than --timeout allows"));
    }
    stuckRounds =
        std::ranges::count(answers, Stuck) == size ? stuckRounds + 1 : 0;
    if (stuckRounds == 3)
      throw LostRank(concat("all ranks answer, but no transfer has ended for ",
                            2 * timeout,
                            " s; check the network, or raise --timeout"));
    waited = timeout / 2;
    answers.clear();
  }

  static constexpr double interval = 0.01;

  JobMessenger &messenger;
  int rank;
  int size;
  double timeout;
  std::vector<std::string> hosts;
  Stopwatch sinceListening;
  double waited = 0;
  /// By rank, with Call for none yet. Empty unless a call is out.
  std::vector<Tag> answers;
  int stuckRounds = 0;
};

} // namespace

std::unique_ptr<Watch> createLivenessCheck(JobMessenger &messenger, int rank,
                                           int size, double timeout,
                                           std::vector<std::string> hosts) {
  return std::make_unique<LivenessCheck>(messenger, rank, size, timeout,
                                         std::move(hosts));
}

} // namespace epl::runtime
