// How a process of a job reacts to signals.

#ifndef EPL_RUNTIME_SUPPORT_SIGNALS_H
#define EPL_RUNTIME_SUPPORT_SIGNALS_H

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <string>

namespace epl::runtime {

/// The signals that ask a job to end. mpirun passes only the last on to its
/// ranks.
inline constexpr std::array stopSignals{SIGINT, SIGTERM, SIGHUP, SIGUSR1};

/// Ends a rank at once, even one that defers the stop signals.
inline constexpr int abortSignal = SIGUSR2;

/// Tells a user who insists from a signal that arrives by two ways.
class StopRequests {
public:
  /// False for a second Ctrl-C. Handlers may call it on several threads at
  /// once.
  bool isPatient(int signal) {
    Time now = std::chrono::steady_clock::now(), earlier{};
    return first.compare_exchange_strong(earlier, now) || signal != SIGINT ||
           now - earlier < std::chrono::seconds(1);
  }

private:
  using Time = std::chrono::steady_clock::time_point;
  static_assert(std::atomic<Time>::is_always_lock_free);

  std::atomic<Time> first{};
};

/// "SIGTERM", or "signal 34"
std::string signalName(int signal);

/// True for SIGHUP under nohup, for example.
bool isIgnored(int signal);

/// Makes the stop signals remove unfinished output before they end the process,
/// with a message if `announce`. Closed pipes and size limits become errors of
/// the write that meets them.
void handleSignals(bool announce);

/// From now on a stop signal is only noted, for `deferredStopSignal` to return.
void deferStopSignals();
int deferredStopSignal();

/// Ends the process so that its parent sees which signal did it.
[[noreturn]] void dieBySignal(int signal);

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_SIGNALS_H
