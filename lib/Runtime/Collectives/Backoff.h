// Waiting for another rank without keeping it from running.

#ifndef EPL_RUNTIME_COLLECTIVES_BACKOFF_H
#define EPL_RUNTIME_COLLECTIVES_BACKOFF_H

#include <ctime>
#include <sched.h>

namespace epl::runtime {

/// Spins, then yields, then sleeps. A rank without a core of its own skips the
/// spinning, since the rank it waits for may need that very core.
class Backoff {
public:
  explicit Backoff(bool oversubscribed)
      : spins(oversubscribed ? 0 : 4096), yields(oversubscribed ? 64 : 32768) {}

  void reset() { attempts = 0; }

  void pause() {
    if (attempts >= spins + yields) {
      timespec nap{0, 50'000};
      nanosleep(&nap, nullptr);
    } else if (++attempts > spins) {
      sched_yield();
    } else {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
  }

private:
  int spins;
  int yields;
  int attempts = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_BACKOFF_H
