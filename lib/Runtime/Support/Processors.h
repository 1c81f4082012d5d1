// This machine's processors: what they can run, and which thread goes where.

#ifndef EPL_RUNTIME_SUPPORT_PROCESSORS_H
#define EPL_RUNTIME_SUPPORT_PROCESSORS_H

#include <optional>
#include <sched.h>
#include <string>
#include <vector>

namespace epl::runtime {

/// Fails if this processor lacks one of the instruction sets that it can be
/// asked about.
void checkCpuFeatures(const std::string &cpu,
                      const std::vector<std::string> &features);

/// The processors that a rank may use, and the ranks that it shares them with.
struct CpuShare {
  /// Each core's hardware threads.
  std::vector<std::vector<int>> cores;
  /// How many cores' worth of time the container grants, if it has a limit.
  std::optional<int> quota;
  int sharers = 1;
  /// This rank's place among the sharers.
  int place = 0;
};

cpu_set_t allowedCpus();

/// Describes `allowedCpus` for a rank that has them to itself.
CpuShare discoverCpus();

struct ThreadPlan {
  int threads = 1;
  /// Each thread's processors. Empty if there are too few to go round.
  std::vector<std::vector<int>> bindings;

  bool isOversubscribed() const { return bindings.empty(); }
};

/// Deals all cores out to the threads of all sharers. A job of few threads thus
/// keeps them apart, yet does not crowd onto the first cores with other jobs.
ThreadPlan planThreads(const CpuShare &share, std::optional<int> requested);

/// Starts and binds the OpenMP threads, and makes them flush subnormals to
/// zero.
void startThreads(const ThreadPlan &plan);

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_PROCESSORS_H
