// The chain is: this process, a supervisor, mpirun, the ranks. The first two
// each clean up when the other is killed, which mpirun alone does not.

#include "Launch/LocalLaunch.h"

#include "Collectives/Network.h"
#include "Launch/Children.h"
#include "Launch/Mpirun.h"
#include "Support/Messages.h"
#include "Support/Signals.h"

#include <algorithm>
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

void cleanUp(const LocalJob &job, const std::set<pid_t> &spared = {}) {
  killChildren(spared);
  std::error_code ignored;
  std::filesystem::remove_all(job.folder, ignored);
}

/// `path` is where this executable lay at its start. A compiler may have
/// replaced that file since.
std::string findExecutable(const LocalJob &job,
                           const std::filesystem::path &path) {
  namespace fs = std::filesystem;
  if (std::error_code error; fs::equivalent(path, "/proc/self/exe", error))
    return path;
  if (!job.hosts.empty()) {
    printNote(quote(path.string()) +
              " has been replaced, and the hosts can start only the new one");
    return path;
  }
  // In a folder of its own, as it may have any name.
  fs::path link = fs::path(job.folder) / "bin" / path.filename();
  fs::create_directory(link.parent_path());
  fs::create_symlink(concat("/proc/", getppid(), "/exe"), link);
  return link;
}

void noteRestart(const std::string &cause, int restarts) {
  printNote(concat(cause, "; restarting, with ",
                   counted(restarts - 1, "more restart"), " left"));
}

[[noreturn]] void runSupervisor(LocalJob job, sigset_t signals,
                                pid_t launcher) {
  // In a session of its own, it survives the killing of the process group.
  setsid();
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGTERM, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  Outcome outcome{1};
  try {
    if (getppid() == launcher) {
      job.executable = findExecutable(job, job.executable);
      outcome = job.hosts.empty() ? supervise(job, signals)
                                  : superviseHosts(job, signals);
    }
  } catch (const std::exception &error) {
    outcome.message = error.what();
  }
  if (outcome.status == lostRankStatus && job.restarts > 0)
    noteRestart(outcome.message, job.restarts);
  else if (!outcome.message.empty())
    printError(outcome.message);
  cleanUp(job);
  _exit(outcome.status);
}

bool isStopSignal(int status) {
  return WIFSIGNALED(status) &&
         std::ranges::count(stopSignals, WTERMSIG(status)) > 0;
}

bool forkRank(Children &children) {
  if (!children.fork(SIGKILL))
    return false;
  sigprocmask(SIG_UNBLOCK, &children.signals(), nullptr);
  return true;
}

} // namespace

int launchRanks(LocalJob job) {
  Children children(job.timeout);
  job.mpirun = findMpirun();
  job.executable = std::filesystem::read_symlink("/proc/self/exe");
  // A shell that became this process may have left it some.
  std::set<pid_t> inherited = currentChildren();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  pid_t launcher = getpid();
  for (;; --job.restarts) {
    job.folder = createJobFolder(job.hosts.empty() ? job.ranks : 1);
    try {
      if (children.fork(SIGTERM))
        runSupervisor(job, children.signals(), launcher);
    } catch (const std::runtime_error &) {
      cleanUp(job, inherited);
      throw;
    }
    Children::End end = children.awaitAny();
    bool restarts = job.restarts > 0 && !children.wasAskedToStop();
    if (WIFSIGNALED(end.status)) {
      cleanUp(job, inherited);
      std::string cause = children.describe(end, "the ranks' supervisor");
      if (!restarts)
        fail(cause);
      noteRestart(cause, job.restarts);
      continue;
    }
    int status = WEXITSTATUS(end.status);
    if (status > 128)
      dieBySignal(status - 128);
    if (status != lostRankStatus || !restarts)
      return std::min(status, 1);
  }
}

std::optional<int> forkUntilDone(int restarts, double timeout) {
  for (Children children(timeout);; --restarts) {
    if (forkRank(children))
      return std::nullopt;
    Children::End end = children.awaitAny();
    if (!WIFSIGNALED(end.status))
      return WEXITSTATUS(end.status);
    if (isStopSignal(end.status))
      dieBySignal(WTERMSIG(end.status));
    std::string cause = children.describe(end, "rank 0");
    if (restarts == 0 || children.wasAskedToStop())
      fail(cause);
    noteRestart(cause, restarts);
  }
}

std::optional<int> forkRanks(int count, double timeout, int &index) {
  Children children(timeout);
  for (index = 0; index < count; ++index)
    if (forkRank(children))
      return std::nullopt;
  bool hasFailed = false;
  int stopSignal = 0;
  for (int left = count; left > 0; --left) {
    Children::End end = children.awaitAny();
    if (isStopSignal(end.status)) {
      stopSignal = WTERMSIG(end.status);
    } else if (end.status != 0 && !std::exchange(hasFailed, true)) {
      if (WIFSIGNALED(end.status))
        printError(children.describe(end, "a rank of this worker"));
      children.signalAll(abortSignal);
      children.signalAll(SIGCONT);
    }
  }
  if (stopSignal == 0)
    return hasFailed ? 1 : 0;
  printError("stopped by " + signalName(stopSignal));
  dieBySignal(stopSignal);
}

} // namespace epl::runtime
