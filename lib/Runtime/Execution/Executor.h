// Runs the instructions of one function, again and again.

#ifndef EPL_RUNTIME_EXECUTION_EXECUTOR_H
#define EPL_RUNTIME_EXECUTION_EXECUTOR_H

#include "Execution/Profile.h"
#include "epl/Runtime/Communicator.h"
#include "epl/Runtime/Device.h"

namespace epl::runtime {

/// What `scalar` instructions store.
struct StepValues {
  /// From 1 in training, and 0 otherwise.
  int64_t step = 0;
  uint64_t seed = 0;
  int64_t validRows = 0;
  std::span<const double> learningRates;
  /// For messages outside training: where the batch starts.
  int64_t firstExample = 0;

  /// "step 3", or "examples 24 to 47"
  std::string describe() const;
};

class Executor {
public:
  Executor(const Function &function, Device &device,
           Communicator &communicator);

  /// Allocates nothing after its first run. `profile` may be null.
  void run(const StepValues &values, Profile *profile);

  /// An output of one element, as the last run left it.
  double readScalar(const Output &output) const;

private:
  void execute(size_t index, const StepValues &values);
  void storeScalar(const ScalarOp &op, const StepValues &values);

  const Function &function;
  Device &device;
  Communicator &communicator;
  /// By instruction; null unless it is a kernel or a call.
  std::vector<std::unique_ptr<Launch>> launches;
  /// By event.
  std::vector<Communicator::Ticket> tickets;
  int runningCollectives = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_EXECUTOR_H
