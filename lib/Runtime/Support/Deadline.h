// A limit on calls that block and cannot be asked to stop.

#ifndef EPL_RUNTIME_SUPPORT_DEADLINE_H
#define EPL_RUNTIME_SUPPORT_DEADLINE_H

#include "Support/Threads.h"

#include <condition_variable>

namespace epl::runtime {

/// Calls `onExpiry` on another thread, unless it is destroyed in time.
class Deadline {
public:
  Deadline(double seconds, std::function<void()> onExpiry)
      : thread(
            startHelperThread([this, seconds, onExpiry = std::move(onExpiry)] {
              // In ticks, so that the time for which the process is stopped
              // does not count.
              std::unique_lock lock(mutex);
              for (int64_t tick = 0; static_cast<double>(tick) < seconds * 10;
                   ++tick)
                if (changed.wait_for(lock, std::chrono::milliseconds(100),
                                     [&] { return isMet; }))
                  return;
              onExpiry();
            })) {}

  ~Deadline() {
    {
      std::lock_guard lock(mutex);
      isMet = true;
    }
    changed.notify_one();
    thread.join();
  }

private:
  std::mutex mutex;
  std::condition_variable changed;
  bool isMet = false;
  std::thread thread;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_DEADLINE_H
