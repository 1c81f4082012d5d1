#include "CUDA/Watchdog.h"

#include "CUDA/Libraries.h"
#include "Support/Messages.h"
#include "Support/Threads.h"

#include <unistd.h>

namespace epl::runtime::cuda {

Watchdog::Watchdog(const std::string &rank, double seconds)
    : thread(startHelperThread([=, stopped = stop.get_future().share()] {
        // Counting naps, it is not misled when the whole job is suspended.
        constexpr std::chrono::duration<double> nap(0.25);
        uint64_t last = 0;
        double stuck = 0;
        while (stopped.wait_for(nap) == std::future_status::timeout) {
          uint64_t begun = InLibrary::begun;
          bool moves = begun != last || begun == InLibrary::ended;
          stuck = moves ? 0 : stuck + nap.count();
          last = begun;
          if (stuck < seconds)
            continue;
          printError(
              concat(rank, " has been inside a call of CUDA or NCCL for ",
                     seconds, " s; another rank or the network is stuck"));
          _exit(EXIT_FAILURE);
        }
      })) {}

Watchdog::~Watchdog() {
  stop.set_value();
  thread.join();
}

} // namespace epl::runtime::cuda
