// Watches over the mpirun of a job with --hosts. Its ranks cannot reach the
// supervisor's socket, so all goes through mpirun.

#include "Collectives/Network.h"
#include "Launch/FreezeWatch.h"
#include "Launch/Mpirun.h"
#include "Launch/Supervisor.h"
#include "Support/File.h"
#include "Support/Messages.h"
#include "Support/Signals.h"
#include "Support/Stopwatch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>

namespace epl::runtime {
namespace {

class HostsSupervisor {
public:
  HostsSupervisor(const LocalJob &job, const sigset_t &signals)
      : job(job), signalQueue(signalfd(-1, &signals, SFD_CLOEXEC)) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0)
      failWithErrno("cannot start", job.mpirun);
    errors = Descriptor(ends[0]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    mpirun = startMpirunOnHosts(job, Descriptor(ends[1]));
  }

  Outcome run() {
    // After a failure, mpirun may wait for ever for a host that is cut off.
    constexpr double graceSeconds = 5;
    while (!status && (!ending || ending->seconds() < graceSeconds)) {
      std::array<pollfd, 2> watched{
          {{errors.get(), POLLIN, 0}, {signalQueue.get(), POLLIN, 0}}};
      poll(watched.data(), watched.size(), 100);
      if (watched[1].revents != 0)
        takeSignal();
      relay();
      if (auto frozen = watch.findFrozen(mpirun);
          frozen && !ending && !status) {
        failure = {lostRankStatus, *frozen};
        endMpirun();
      }
    }
    if (!status)
      kill(mpirun, SIGKILL);
    return verdict();
  }

private:
  void endMpirun() {
    kill(mpirun, SIGTERM);
    kill(mpirun, SIGCONT);
    ending.emplace();
  }

  Outcome verdict() const {
    if (stopSignal != 0 && !failure && !isDone)
      return {128 + stopSignal, "stopped by " + signalName(stopSignal)};
    if (isDone)
      return {};
    if (failure)
      return *failure;
    int code = WEXITSTATUS(status.value_or(0));
    std::string cause =
        WIFSIGNALED(status.value_or(0))
            ? "mpirun was killed by " + signalName(WTERMSIG(*status))
        : code > 128 && code - 128 < NSIG
            ? "a rank was killed by " + signalName(code - 128)
            : "the ranks could not start, or a host was lost";
    std::istringstream text(mpiSays);
    return {lostRankStatus, cause + firstMessageOfMpi(text)};
  }

  void relay() {
    std::array<char, 4096> buffer;
    while (errors) {
      ssize_t count = read(errors.get(), buffer.data(), buffer.size());
      if (count < 0)
        break;
      if (count == 0)
        errors = Descriptor();
      pending.append(buffer.data(), count);
    }
    for (size_t end = 0; (end = pending.find('\n')) != std::string::npos;
         pending.erase(0, end + 1))
      hear(pending.substr(0, end));
  }

  void hear(const std::string &line) {
    size_t mark = line.find(reportMark);
    if (mark == std::string::npos) {
      if (!hasStarted || ending || line.starts_with("-----") ||
          !mpiSays.empty())
        mpiSays += mpiSays.size() < 1 << 16 ? line + '\n' : "";
      if (hasStarted && (mpiSays.empty() || line.starts_with("note: ")))
        printLine("", line);
      return;
    }
    std::string report = line.substr(mark + reportMark.size()) + ' ';
    std::string text = report.substr(1, report.size() - 2);
    auto kind = static_cast<Report>(report.front());
    int number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    if (kind == Report::Heartbeat)
      return watch.hear(number);
    if (kind == Report::Rank) {
      hasStarted = true;
      mpiSays.clear();
      return;
    }
    if (kind == Report::Done)
      isDone = true;
    else if (kind == Report::Stopped)
      stopSignal = stopSignal != 0 ? stopSignal : number;
    else if (!failure)
      failure = {kind == Report::Lost ? lostRankStatus : 1, text};
    if (!ending)
      ending.emplace();
  }

  void takeSignal() {
    signalfd_siginfo info{};
    if (read(signalQueue.get(), &info, sizeof(info)) != sizeof(info))
      return;
    auto signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGCHLD) {
      if (int code = 0; waitpid(mpirun, &code, WNOHANG) == mpirun)
        status = code;
    } else if (signal == SIGTSTP || signal == SIGCONT) {
      watch.setPaused(signal == SIGTSTP);
      kill(mpirun, signal);
    } else if (stopRequests.isPatient(signal) && job.savesOnStop &&
               hasStarted && getppid() == launcher) {
      stopSignal = signal;
      watch.hurry();
      kill(mpirun, SIGUSR1);
    } else if (!ending) {
      stopSignal = signal;
      endMpirun();
    }
  }

  const LocalJob &job;
  pid_t launcher = getppid();
  Descriptor signalQueue;
  /// mpirun's standard error, which is the ranks' too.
  Descriptor errors;
  pid_t mpirun = 0;
  FreezeWatch watch{job.ranks, job.timeout};
  std::string pending;
  std::string mpiSays;

  bool hasStarted = false;
  bool isDone = false;
  std::optional<Outcome> failure;
  std::optional<int> status;
  std::optional<Stopwatch> ending;
  StopRequests stopRequests;
  int stopSignal = 0;
};

} // namespace

Outcome superviseHosts(const LocalJob &job, const sigset_t &signals) {
  return HostsSupervisor(job, signals).run();
}

} // namespace epl::runtime
