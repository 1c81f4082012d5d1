// How a process of a job reacts to signals.

#ifndef EPL_RUNTIME_SUPPORT_SIGNALS_H
#define EPL_RUNTIME_SUPPORT_SIGNALS_H

#include <array>
#include <csignal>
#include <string>

namespace epl::runtime {

/// The signals that ask a job to end.
inline constexpr std::array stopSignals{SIGINT, SIGTERM, SIGHUP};

/// "SIGTERM", or "signal 34"
std::string signalName(int signal);

/// True for SIGHUP under nohup, for example.
bool isIgnored(int signal);

/// Makes the stop signals remove unfinished output before they end the process,
/// with a message if `announce`. Closed pipes and size limits become errors of
/// the write that meets them.
void handleSignals(bool announce);

/// Ends the process so that its parent sees which signal did it.
[[noreturn]] void dieBySignal(int signal);

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_SIGNALS_H
