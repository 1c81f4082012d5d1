// Runs the instructions of one function, again and again.

#ifndef EPL_RUNTIME_EXECUTION_EXECUTOR_H
#define EPL_RUNTIME_EXECUTION_EXECUTOR_H

#include "Collectives/Network.h"
#include "Execution/LaunchOrder.h"
#include "Execution/Profile.h"
#include "Execution/RowExchanger.h"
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
  /// Prepares the function of that name, in the stage of this rank. With
  /// `replays`, a GPU runs it as a CUDA graph, and it cannot be profiled.
  Executor(const Program &program, const std::string &name, Device &device,
           Network &network, bool replays = false);

  StepQueue &queue() const { return *steps; }

  /// Starts a run on the inputs that the queue was last given. It allocates
  /// nothing after the first. `profile` may be null.
  void submit(const StepValues &values, Profile *profile);
  /// Waits for that run.
  void finish();
  void run(const StepValues &values, Profile *profile) {
    submit(values, profile);
    finish();
  }

  /// An output of one element, as the last run left it.
  double readScalar(const Output &output) const;

private:
  struct RunningSend {
    Ticket ticket;
    /// None if it is from outside the frame.
    std::optional<int64_t> slot;
  };

  struct ScalarUse {
    const ScalarOp *op;
    int64_t microBatch;
  };

  /// With unequal shares, a replica leaves some micro-batches out.
  bool runs(int64_t microBatch) const;
  void prepare(const ScheduleEntry &entry);
  uint64_t bitsOf(const ScalarUse &use) const;
  void issue();
  void runEntry(const ScheduleEntry &entry);
  void execute(const Instruction &instruction, const ScheduleEntry &entry);
  Ticket startCollective(const CollectiveOp &op, int64_t slot);
  void startSend(const SendOp &op, int64_t slot);
  void startReceive(const ReceiveOp &op, int64_t slot);
  /// Launches the messages that are due at this position. With `keepsFrame`, it
  /// stops at one that might be received into the frame.
  void startPlanned(bool keepsFrame);
  void receive(const ReceiveOp &op, int64_t slot);
  /// Those from one slot, or all of them.
  void finishSends(std::optional<int64_t> slot);
  void wait(Transport &transport, Ticket ticket);
  std::byte *address(int64_t offset, int64_t slot) const;

  const Program &program;
  const Function &function;
  Device &device;
  /// Whether transfers run in the device's streams, as NCCL's do.
  bool hasStreams;
  Network &network;
  RowExchanger exchanger;
  StepQueue *steps = nullptr;
  /// By slot and instruction; null unless it is a kernel or a call that runs
  /// there.
  std::vector<std::vector<std::unique_ptr<Launch>>> launches;
  /// By slot, the micro-batch that was there last.
  std::vector<int64_t> occupants;
  /// By event.
  std::vector<Ticket> tickets;
  /// In the order in which a run stores them.
  std::vector<ScalarUse> scalarUses;
  std::vector<uint64_t> scalars;
  /// Only with streams; otherwise a message starts where it stands.
  std::vector<PlannedMessage> planned;
  /// By stage and tag, the pieces of the latest receive.
  std::map<std::pair<int, int>, std::vector<Ticket>> receives;

  // Of the run that is under way.
  StepValues values;
  Profile *profile = nullptr;
  int64_t position = 0;
  size_t nextScalar = 0, nextPlanned = 0;
  int runningCollectives = 0;
  std::vector<RunningSend> sends;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_EXECUTOR_H
