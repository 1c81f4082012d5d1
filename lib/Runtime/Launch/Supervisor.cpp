// Watches over mpirun and the ranks of a local job.

#include "Launch/Supervisor.h"

#include "Collectives/Network.h"
#include "Launch/FreezeWatch.h"
#include "Launch/Mpirun.h"
#include "Support/Messages.h"
#include "Support/Signals.h"
#include "Support/Stopwatch.h"

#include <algorithm>
#include <fstream>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

class Supervisor {
public:
  Supervisor(const LocalJob &job, const sigset_t &signals)
      : job(job), signalQueue(signalfd(-1, &signals, SFD_CLOEXEC)),
        listener(RankLink::listen(job.folder, job.arguments)),
        mpirun(startMpirun(job)) {}

  Supervisor(const Supervisor &) = delete;
  Supervisor &operator=(const Supervisor &) = delete;

  /// The ranks die with mpirun, and those still starting find no socket.
  ~Supervisor() {
    if (!mpirunStatus)
      kill(mpirun, SIGKILL);
  }

  Outcome run() {
    while (!failure && !mustEnd && !lostRank && !mpirunStatus && !isDone()) {
      handleEvents(200);
      if (auto frozen = watch.findFrozen(mpirun); frozen && !failure)
        failure = {lostRankStatus, *frozen};
    }
    // Only mpirun knows what ended a rank, and it tells as it exits.
    if (lostRank)
      waitAtMost(3, [&] { return mpirunStatus || failure || mustEnd; });
    Outcome outcome = verdict();

    // A rank that joined now would miss the signal.
    listener = Descriptor();
    // Unlike SIGKILL, this lets a rank remove an unfinished file.
    if (!isDone()) {
      signalRanks(abortSignal);
      signalRanks(SIGCONT);
    }
    waitAtMost(2, [&] { return std::ranges::none_of(ranks, &Rank::isAlive); });
    return outcome;
  }

private:
  struct Rank {
    RankLink link;
    std::string name = "a rank";
    bool isDone = false;

    bool isAlive() const { return static_cast<bool>(link.socket); }
  };

  bool isDone() const {
    return std::ranges::count_if(ranks, &Rank::isDone) == job.ranks;
  }

  Outcome verdict() const {
    if (isDone() && !wasStopped)
      return {};
    if (failure)
      return *failure;
    if (stopSignal != 0)
      return {128 + stopSignal, getppid() == launcher
                                    ? "stopped by " + signalName(stopSignal)
                                    : "stopped, because the process that "
                                      "started the ranks was killed"};
    return {lostRankStatus, describeLoss()};
  }

  std::string describeLoss() const {
    int status = mpirunStatus.value_or(0);
    if (WIFSIGNALED(status))
      return "mpirun was killed by " + signalName(WTERMSIG(status));
    if (int signal = WEXITSTATUS(status) - 128; signal > 0 && signal < NSIG)
      return concat(
          lostRank.value_or("a rank"), " was killed by ", signalName(signal),
          signal == SIGKILL ? " (the system does that when memory runs out)"
                            : "");
    std::ifstream log(mpirunLog(job.folder));
    return (lostRank ? *lostRank + " ended early"
                     : "mpirun could not run the ranks") +
           firstMessageOfMpi(log);
  }

  template <typename Condition>
  void waitAtMost(double seconds, Condition isMet) {
    for (Stopwatch stopwatch; !isMet() && stopwatch.seconds() < seconds;)
      handleEvents(50);
  }

  void handleEvents(int timeoutMilliseconds) {
    std::vector<pollfd> watched;
    watched.reserve(ranks.size() + 2);
    for (const Rank &rank : ranks)
      watched.push_back({rank.link.socket.get(), POLLIN, 0});
    watched.push_back({listener.get(), POLLIN, 0});
    watched.push_back({signalQueue.get(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), timeoutMilliseconds) <= 0)
      return;

    for (size_t i = 0; i < ranks.size(); ++i)
      if (watched[i].revents != 0)
        hear(ranks[i]);
    if (watched[ranks.size()].revents != 0) {
      ranks.push_back({RankLink::accept(listener)});
      if (watch.isPaused())
        signalRanks(SIGSTOP);
    }
    if (watched.back().revents != 0)
      takeSignal();
  }

  void hear(Rank &rank) {
    std::string message = rank.link.receive();
    if (message.empty()) {
      rank.link.socket = Descriptor();
      if (!rank.isDone && !lostRank)
        lostRank = rank.name;
      return;
    }
    auto report = static_cast<Report>(message.front());
    std::string text = message.substr(1);
    if (report == Report::Rank) {
      rank.name = "rank " + text;
    } else if (report == Report::Heartbeat) {
      watch.hear(std::stoi(text));
    } else if (report == Report::Done || report == Report::Stopped) {
      rank.isDone = true;
      wasStopped = report == Report::Stopped;
      if (wasStopped && stopSignal == 0)
        stopSignal = std::stoi(text);
    } else if (!failure) {
      failure = {report == Report::Lost ? lostRankStatus : 1, text};
    }
  }

  void takeSignal() {
    signalfd_siginfo info{};
    if (read(signalQueue.get(), &info, sizeof(info)) != sizeof(info))
      return;
    auto signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGCHLD) {
      if (int status = 0;
          !mpirunStatus && waitpid(mpirun, &status, WNOHANG) == mpirun)
        mpirunStatus = status;
    } else if (signal == SIGTSTP || signal == SIGCONT) {
      watch.setPaused(signal == SIGTSTP);
      signalRanks(signal == SIGTSTP ? SIGSTOP : SIGCONT);
      if (signal == SIGCONT && !mpirunStatus)
        kill(mpirun, SIGCONT);
    } else {
      stopSignal = signal;
      watch.hurry();
      mustEnd = !stopRequests.isPatient(signal) || !job.savesOnStop ||
                std::ssize(ranks) < job.ranks || getppid() != launcher;
      // A rank that has not begun to train ends at once, with nothing to save.
      if (!mustEnd)
        signalRanks(SIGUSR1);
    }
  }

  void signalRanks(int signal) const {
    for (const Rank &rank : ranks)
      if (rank.isAlive())
        kill(rank.link.process, signal);
  }

  const LocalJob &job;
  pid_t launcher = getppid();
  Descriptor signalQueue;
  Descriptor listener;
  pid_t mpirun;
  std::vector<Rank> ranks;
  FreezeWatch watch{job.ranks, job.timeout};

  /// What the first rank to fail said.
  std::optional<Outcome> failure;
  /// The first rank to end before it was done.
  std::optional<std::string> lostRank;
  std::optional<int> mpirunStatus;
  StopRequests stopRequests;
  int stopSignal = 0;
  /// Without waiting for a checkpoint.
  bool mustEnd = false;
  bool wasStopped = false;
};

} // namespace

Outcome supervise(const LocalJob &job, const sigset_t &signals) {
  return Supervisor(job, signals).run();
}

} // namespace epl::runtime
