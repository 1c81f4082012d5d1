// Threads beside those that compute, and signs of life from long tasks.

#include "Support/Threads.h"

#include "Support/Processors.h"

#include <csignal>

namespace epl::runtime {
namespace {

const cpu_set_t startingCpus = allowedCpus();
thread_local std::function<void()> onPulse;

} // namespace

std::thread startHelperThread(std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread([body = std::move(body)] {
    sched_setaffinity(0, sizeof(startingCpus), &startingCpus);
    body();
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

void setPulse(std::function<void()> action) { onPulse = std::move(action); }

void pulse() {
  if (onPulse)
    onPulse();
}

} // namespace epl::runtime
