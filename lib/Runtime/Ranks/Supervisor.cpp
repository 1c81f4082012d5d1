// Watches over mpirun and the ranks of a local job.

#include "Ranks/Supervisor.h"

#include "Ranks/Mpirun.h"
#include "Ranks/SupervisorLink.h"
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
        mpirun(startMpirun(job.mpirun, job.ranks, job.folder)) {}

  Supervisor(const Supervisor &) = delete;
  Supervisor &operator=(const Supervisor &) = delete;

  /// The ranks die with mpirun, and those still starting find no socket.
  ~Supervisor() {
    if (!mpirunStatus)
      kill(mpirun, SIGKILL);
  }

  int run() {
    while (!failure && stopSignal == 0 && !lostRank && !mpirunStatus &&
           !isDone())
      handleEvents(-1);
    // Only mpirun knows what ended a rank, and it tells as it exits.
    if (lostRank)
      waitAtMost(3, [&] { return mpirunStatus || failure || stopSignal != 0; });
    std::optional<std::string> message = verdict();

    // A rank that joined now would miss the signal.
    listener = Descriptor();
    // SIGTERM lets rank 0 remove an unfinished file.
    if (message) {
      signalRanks(SIGTERM);
      signalRanks(SIGCONT);
    }
    waitAtMost(2, [&] { return std::ranges::none_of(ranks, &Rank::isAlive); });
    if (!message)
      return 0;
    printError(*message);
    return stopSignal != 0 ? 128 + stopSignal : 1;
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

  std::optional<std::string> verdict() const {
    if (isDone())
      return std::nullopt;
    if (failure)
      return failure;
    if (stopSignal != 0)
      return getppid() == launcher ? "stopped by " + signalName(stopSignal)
                                   : "stopped, because the process that "
                                     "started the ranks was killed";
    int status = mpirunStatus.value_or(0);
    if (WIFSIGNALED(status))
      return "mpirun was killed by " + signalName(WTERMSIG(status));
    if (int signal = WEXITSTATUS(status) - 128; signal > 0 && signal < NSIG)
      return concat(
          lostRank.value_or("a rank"), " was killed by ", signalName(signal),
          signal == SIGKILL ? " (the system does that when memory runs out)"
                            : "");
    return (lostRank ? *lostRank + " ended early"
                     : "mpirun could not run the ranks") +
           startOfLog();
  }

  /// The first message in mpirun's log, on one line. Rulers enclose each.
  std::string startOfLog() const {
    constexpr size_t longest = 600;
    std::ifstream log(mpirunLog(job.folder));
    std::string text;
    for (std::string word; text.size() < longest && log >> word;) {
      if (word.find("----") == std::string::npos)
        text += " " + word;
      else if (!text.empty())
        break;
    }
    return text.empty() ? text : "; Open MPI says:" + text;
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
    if (watched[ranks.size()].revents != 0)
      ranks.push_back({RankLink::accept(listener)});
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
    if (report == Report::Rank)
      rank.name = "rank " + message.substr(1);
    else if (report == Report::Done)
      rank.isDone = true;
    else if (!failure)
      failure = message.substr(1);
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
      signalRanks(signal == SIGTSTP ? SIGSTOP : SIGCONT);
    } else {
      stopSignal = signal;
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

  /// What the first rank to fail said.
  std::optional<std::string> failure;
  /// The first rank to end before it was done.
  std::optional<std::string> lostRank;
  std::optional<int> mpirunStatus;
  int stopSignal = 0;
};

} // namespace

int supervise(const LocalJob &job, const sigset_t &signals) {
  try {
    return Supervisor(job, signals).run();
  } catch (const std::exception &error) {
    printError(error.what());
    return 1;
  }
}

} // namespace epl::runtime
