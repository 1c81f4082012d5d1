// One rank's part of a job: its device and state, and the running of a batch.

#ifndef EPL_RUNTIME_DRIVER_SESSION_H
#define EPL_RUNTIME_DRIVER_SESSION_H

#include "Checkpoint/Checkpoints.h"
#include "Driver/Job.h"
#include "Execution/Executor.h"

namespace epl::runtime {

struct Session {
  /// Loads the state: from the newest checkpoint, if there is one.
  Session(Job &job, Network &network);

  /// Recomputes what the program keeps beside its state, such as the weights'
  /// 16-bit copies. Whoever writes to the state must call it.
  void deriveFromState();

  /// The first rank alone prints and writes.
  bool isLeader() const { return network.rank() == 0; }

  Job &job;
  Network &network;
  std::unique_ptr<Device> device;
  std::optional<Checkpoints> checkpoints;
  /// Where the checkpoint left off.
  std::optional<TrainingPoint> resumed;
  uint64_t seed = 0;
};

/// Runs one function of the program on this rank.
class Runner {
public:
  /// `name` may differ from the task's, for a function with the same inputs.
  Runner(Session &session, const Task &task, const std::string &name);
  Runner(Session &session, const Task &task)
      : Runner(session, task, task.function) {}

  /// From now on, the batches come from this feed, and a device that can takes
  /// the next one during each run.
  void prefetchFrom(BatchFeed &source);

  /// `step` is 0 outside training.
  void run(const Batch &batch, int64_t step = 0,
           std::span<const double> learningRates = {});

  /// Marks, for the profile, that the batch's outputs have been dealt with.
  void endBatch();

  /// Those of stage 0 on its first rank in each replica, and otherwise none.
  std::span<const Output> outputs() const;

  double readScalar(const Output &output) const {
    return executor.readScalar(output);
  }

  /// The whole batch's rows of a per-example output. All ranks that have it in
  /// `outputs` must ask. Valid until the next call.
  std::span<const std::byte> gather(const Output &output);

  const StepValues &lastValues() const { return values; }
  void printProfile() const;

  Session &session;
  const Program &program;

private:
  void stage(const Batch &batch);

  const Function &function;
  Executor executor;
  std::unique_ptr<Profile> profile;
  StepValues values;
  /// For each of the function's inputs, its column of a batch.
  std::vector<size_t> columns;
  std::vector<StepQueue::Bytes> inputs;
  BatchFeed *feed = nullptr;
  /// The batch that the device has already, for the next run.
  const Batch *prefetched = nullptr;
  std::vector<std::byte> gathered;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_SESSION_H
