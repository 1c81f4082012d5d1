// Runs the instructions of one function, again and again.

#ifndef EPL_RUNTIME_EXECUTION_EXECUTOR_H
#define EPL_RUNTIME_EXECUTION_EXECUTOR_H

#include "Collectives/Network.h"
#include "Execution/Profile.h"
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
  /// Prepares the function of that name, in the stage of this rank.
  Executor(const Program &program, const std::string &name, Device &device,
           Network &network);

  /// Allocates nothing after its first run. `profile` may be null.
  void run(const StepValues &values, Profile *profile);

  /// An output of one element, as the last run left it.
  double readScalar(const Output &output) const;

private:
  struct RunningSend {
    Ticket ticket;
    /// None if it is from outside the frame.
    std::optional<int64_t> slot;
  };

  void prepare(const ScheduleEntry &entry);
  void runEntry(const ScheduleEntry &entry, const StepValues &values,
                Profile *profile);
  void execute(const Instruction &instruction, const ScheduleEntry &entry,
               const StepValues &values);
  void storeScalar(const ScalarOp &op, const ScheduleEntry &entry,
                   const StepValues &values);
  Ticket startCollective(const CollectiveOp &op, int64_t slot);
  void startSend(const SendOp &op, int64_t slot);
  void receive(const ReceiveOp &op, int64_t slot);
  /// Those from one slot, or all of them.
  void finishSends(std::optional<int64_t> slot, Profile *profile);
  std::byte *address(int64_t offset, int64_t slot) const;

  const Program &program;
  const Function &function;
  Device &device;
  Network &network;
  /// By slot and instruction; null unless it is a kernel or a call that runs
  /// there.
  std::vector<std::vector<std::unique_ptr<Launch>>> launches;
  /// By slot, the micro-batch that was there last.
  std::vector<int64_t> occupants;
  /// By event.
  std::vector<Ticket> tickets;
  int runningCollectives = 0;
  std::vector<RunningSend> sends;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_EXECUTOR_H
