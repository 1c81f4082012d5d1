// How a process of a job reacts to signals.

#include "Support/Signals.h"

#include "Support/File.h"
#include "Support/Messages.h"

#include <atomic>
#include <unistd.h>

namespace epl::runtime {
namespace {

std::string_view knownName(int signal) {
  switch (signal) {
  case SIGHUP:
    return "SIGHUP";
  case SIGINT:
    return "SIGINT";
  case SIGILL:
    return "SIGILL";
  case SIGABRT:
    return "SIGABRT";
  case SIGBUS:
    return "SIGBUS";
  case SIGFPE:
    return "SIGFPE";
  case SIGKILL:
    return "SIGKILL";
  case SIGSEGV:
    return "SIGSEGV";
  case SIGTERM:
    return "SIGTERM";
  case SIGUSR1:
    return "SIGUSR1";
  default:
    return {};
  }
}

void stopQuietly(int signal) {
  OutputFile::abandon();
  dieBySignal(signal);
}

std::atomic<bool> isDeferring = false;
std::atomic<int> deferred = 0;
StopRequests requests;

template <bool Announces>
void stop(int signal) {
  if (isDeferring && requests.isPatient(signal)) {
    deferred = signal;
    return;
  }
  if (Announces)
    printLine("error: stopped by ", knownName(signal));
  stopQuietly(signal);
}

} // namespace

std::string signalName(int signal) {
  std::string_view name = knownName(signal);
  return name.empty() ? concat("signal ", signal) : std::string(name);
}

bool isIgnored(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

void handleSignals(bool announce) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  for (int signal : stopSignals)
    if (!isIgnored(signal))
      std::signal(signal, announce ? stop<true> : stop<false>);
  std::signal(abortSignal, stopQuietly);
}

void deferStopSignals() { isDeferring = true; }

int deferredStopSignal() { return deferred; }

void dieBySignal(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  // A container's first process is immune to its own signals.
  _exit(128 + signal);
}

} // namespace epl::runtime
