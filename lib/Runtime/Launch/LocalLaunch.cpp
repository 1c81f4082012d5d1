// The chain is: this process, a supervisor, mpirun, the ranks. The first two
// each clean up when the other is killed, which mpirun alone does not.

#include "Launch/LocalLaunch.h"

#include "Collectives/Network.h"
#include "Launch/Mpirun.h"
#include "Support/Messages.h"
#include "Support/Signals.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

std::string createJobFolder(int ranks) {
  // For MPI's segments and the staging window.
  uintmax_t needed = (uintmax_t{32} << 20) * ranks;
  const char *temporary = std::getenv("TMPDIR");
  for (const char *parent :
       {"/dev/shm", "/tmp", temporary != nullptr ? temporary : "/var/tmp"}) {
    std::error_code error;
    auto space = std::filesystem::space(parent, error);
    std::string folder = concat(parent, "/epl-XXXXXX");
    if (!error && space.available >= needed &&
        mkdtemp(folder.data()) != nullptr)
      return folder;
  }
  fail("the ranks need ", needed >> 20,
       " MiB in /dev/shm, /tmp or TMPDIR, and none of them can take it");
}

/// Waits for the children and, being a subreaper, for their orphans.
void cleanUp(const LocalJob &job) {
  while (wait(nullptr) > 0) {
  }
  std::error_code ignored;
  std::filesystem::remove_all(job.folder, ignored);
}

/// mpirun leaves its ssh behind, which waits long for a host that is cut off.
void killOrphans() {
  do {
    std::ifstream children(concat("/proc/self/task/", getpid(), "/children"));
    for (pid_t child = 0; children >> child;)
      kill(child, SIGKILL);
  } while (wait(nullptr) > 0);
}

void noteRestart(const std::string &cause, int restarts) {
  printNote(concat(cause, "; restarting, with ",
                   counted(restarts - 1, "more restart"), " left"));
}

[[noreturn]] void runSupervisor(const LocalJob &job, sigset_t signals,
                                pid_t launcher) {
  // In a session of its own, it survives the killing of the process group.
  setsid();
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGTERM, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  Outcome outcome{1};
  try {
    if (getppid() == launcher)
      outcome = job.hosts.empty() ? supervise(job, signals)
                                  : superviseHosts(job, signals);
  } catch (const std::exception &error) {
    outcome.message = error.what();
  }
  if (outcome.status == lostRankStatus && job.restarts > 0)
    noteRestart(outcome.message, job.restarts);
  else if (!outcome.message.empty())
    printError(outcome.message);
  if (!job.hosts.empty())
    killOrphans();
  cleanUp(job);
  _exit(outcome.status);
}

sigset_t blockSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (int signal : stopSignals)
    if (!isIgnored(signal))
      sigaddset(&signals, signal);
  for (int signal : {SIGCHLD, SIGTSTP, SIGCONT})
    sigaddset(&signals, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

/// Passes signals on to the child until it ends, and returns its status. After
/// a stop signal, no restarts are left.
int relaySignals(pid_t child, const sigset_t &signals, int &restarts) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    int signal = sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD)
      kill(child, signal);
    if (signal == SIGTSTP)
      raise(SIGSTOP);
    if (std::ranges::count(stopSignals, signal) > 0)
      restarts = 0;
  }
  return status;
}

} // namespace

int launchRanks(LocalJob job) {
  sigset_t signals = blockSignals();
  job.mpirun = findMpirun();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  pid_t launcher = getpid();
  for (;; --job.restarts) {
    job.folder = createJobFolder(job.hosts.empty() ? job.ranks : 1);
    pid_t supervisor = fork();
    if (supervisor == 0)
      runSupervisor(job, signals, launcher);
    if (supervisor < 0) {
      rmdir(job.folder.c_str());
      fail("cannot start the ranks: the system allows no more processes");
    }
    int status = relaySignals(supervisor, signals, job.restarts);
    if (WIFSIGNALED(status)) {
      cleanUp(job);
      fail("the ranks' supervisor was killed by ",
           signalName(WTERMSIG(status)));
    }
    if (WEXITSTATUS(status) > 128)
      dieBySignal(WEXITSTATUS(status) - 128);
    if (WEXITSTATUS(status) != lostRankStatus || job.restarts == 0)
      return std::min(WEXITSTATUS(status), 1);
  }
}

std::optional<int> forkUntilDone(int restarts) {
  sigset_t signals = blockSignals();
  pid_t launcher = getpid();
  for (;; --restarts) {
    pid_t rank = fork();
    if (rank < 0)
      fail("cannot start the rank: the system allows no more processes");
    if (rank == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      sigprocmask(SIG_UNBLOCK, &signals, nullptr);
      return getppid() == launcher ? std::nullopt : std::optional(1);
    }
    int status = relaySignals(rank, signals, restarts);
    if (!WIFSIGNALED(status))
      return WEXITSTATUS(status);
    if (std::ranges::count(stopSignals, WTERMSIG(status)) > 0)
      dieBySignal(WTERMSIG(status));
    std::string cause = "rank 0 was killed by " + signalName(WTERMSIG(status));
    if (restarts == 0)
      fail(cause);
    noteRestart(cause, restarts);
  }
}

} // namespace epl::runtime
