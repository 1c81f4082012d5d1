// Waiting for child processes that may die or freeze.

#include "Launch/Children.h"

#include "Launch/FreezeWatch.h"
#include "Support/Messages.h"
#include "Support/Signals.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utility>

namespace epl::runtime {

Children::Children(double timeout) : patience(patienceFor(timeout)) {
  sigemptyset(&blocked);
  for (int signal : stopSignals)
    if (!isIgnored(signal))
      sigaddset(&blocked, signal);
  for (int signal : {SIGCHLD, SIGTSTP, SIGCONT})
    sigaddset(&blocked, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
}

bool Children::fork(int deathSignal) {
  pid_t parent = getpid();
  pid_t child = ::fork();
  if (child < 0)
    fail("cannot start the ranks: the system allows no more processes");
  if (child > 0) {
    children.push_back({child});
    return false;
  }
  prctl(PR_SET_PDEATHSIG, deathSignal);
  if (getppid() != parent)
    raise(deathSignal);
  return true;
}

Children::End Children::awaitAny() {
  RunningClock clock;
  for (double before = 0;;) {
    double now = clock.seconds();
    double passed = now - std::exchange(before, now);
    for (size_t index = 0; index < children.size(); ++index) {
      auto &[process, stoppedSeconds] = children[index];
      if (process == 0)
        continue;
      stoppedSeconds = isStopped(process) ? stoppedSeconds + passed : 0;
      bool isFrozen = stoppedSeconds >= patience;
      if (isFrozen)
        kill(process, SIGKILL);
      if (int status = 0;
          waitpid(process, &status, isFrozen ? 0 : WNOHANG) != 0) {
        process = 0;
        return {index, status, isFrozen};
      }
    }
    timespec tick{0, 200'000'000};
    int signal = sigtimedwait(&blocked, nullptr, &tick);
    if (signal > 0 && signal != SIGCHLD)
      signalAll(signal);
    if (signal == SIGTSTP)
      raise(SIGSTOP);
    if (std::ranges::count(stopSignals, signal) > 0) {
      hasRelayedStop = true;
      // A stopped process can save only if it is woken.
      signalAll(SIGCONT);
    }
  }
}

std::string Children::describe(const End &end, const std::string &what) const {
  return end.wasFrozen
             ? describeFreeze(what, patience)
             : what + " was killed by " + signalName(WTERMSIG(end.status));
}

void Children::signalAll(int signal) const {
  for (const Child &child : children)
    if (child.process != 0)
      kill(child.process, signal);
}

std::set<pid_t> currentChildren() {
  std::ifstream list(concat("/proc/self/task/", getpid(), "/children"));
  return {std::istream_iterator<pid_t>(list), {}};
}

void killChildren(const std::set<pid_t> &spared) {
  for (;;) {
    std::set<pid_t> left = currentChildren();
    std::erase_if(left, [&](pid_t child) { return spared.contains(child); });
    if (left.empty())
      return;
    for (pid_t child : left)
      kill(child, SIGKILL);
    for (pid_t child : left)
      waitpid(child, nullptr, 0);
  }
}

} // namespace epl::runtime
