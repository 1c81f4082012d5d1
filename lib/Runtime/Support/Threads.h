// Threads beside those that compute, and signs of life from long tasks.

#ifndef EPL_RUNTIME_SUPPORT_THREADS_H
#define EPL_RUNTIME_SUPPORT_THREADS_H

#include <functional>
#include <thread>

namespace epl::runtime {

/// The thread takes no signals, and may run on any processor that the process
/// had at its start.
std::thread startHelperThread(std::function<void()> body);

/// What `pulse` does on this thread. It may be empty.
void setPulse(std::function<void()> action);

/// Long tasks call this, so that the other ranks do not take theirs for frozen.
void pulse();

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_THREADS_H
