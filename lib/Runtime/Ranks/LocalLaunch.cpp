// The chain is: this process, a supervisor, mpirun, the ranks. The first two
// each clean up when the other is killed, which mpirun alone does not.

#include "Ranks/LocalLaunch.h"

#include "Ranks/Mpirun.h"
#include "Ranks/Supervisor.h"
#include "Support/Messages.h"
#include "Support/Signals.h"

#include <cstdlib>
#include <filesystem>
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

[[noreturn]] void runSupervisor(const LocalJob &job, sigset_t signals,
                                pid_t launcher) {
  // In a session of its own, it survives the killing of the process group.
  setsid();
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGTERM, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  int status = getppid() == launcher ? supervise(job, signals) : 1;
  cleanUp(job);
  _exit(status);
}

} // namespace

int launchLocalRanks(int ranks, const std::vector<std::string> &arguments) {
  sigset_t signals;
  sigemptyset(&signals);
  for (int signal : stopSignals)
    if (!isIgnored(signal))
      sigaddset(&signals, signal);
  for (int signal : {SIGCHLD, SIGTSTP, SIGCONT})
    sigaddset(&signals, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, nullptr);

  LocalJob job{findMpirun(), ranks, arguments, createJobFolder(ranks)};
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  pid_t launcher = getpid();
  pid_t supervisor = fork();
  if (supervisor == 0)
    runSupervisor(job, signals, launcher);
  if (supervisor < 0) {
    rmdir(job.folder.c_str());
    fail("cannot start the ranks: the system allows no more processes");
  }

  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    int signal = sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD)
      kill(supervisor, signal);
    if (signal == SIGTSTP)
      raise(SIGSTOP);
  }
  if (WIFSIGNALED(status)) {
    cleanUp(job);
    fail("the ranks' supervisor was killed by ", signalName(WTERMSIG(status)));
  }
  if (WEXITSTATUS(status) > 128)
    dieBySignal(WEXITSTATUS(status) - 128);
  return WEXITSTATUS(status);
}

} // namespace epl::runtime
