// One rank's part of a job: its device, and the running of one batch.

#ifndef EPL_RUNTIME_DRIVER_SESSION_H
#define EPL_RUNTIME_DRIVER_SESSION_H

#include "Driver/Job.h"
#include "Execution/Executor.h"

namespace epl::runtime {

class Session {
public:
  /// Loads the state and prepares the job's function.
  Session(Job &job, Network &network);

  /// The first rank alone prints and writes.
  bool isLeader() const { return job.program.rankAt(network.place()) == 0; }

  /// Runs the job's batch `index`, counted from 0 and across epochs.
  const StepValues &runBatch(int64_t index);

  /// Marks, for the profile, that the batch's outputs have been dealt with.
  void endBatch();

  /// A single-valued output of the last batch. Only stage 0 has any.
  struct Scalar {
    const Output *output;
    std::string logKey;
    double value = 0;
  };
  const std::vector<Scalar> &scalars() const { return lastScalars; }
  std::optional<double> loss() const;
  /// Whether loss scaling left the last step without an update.
  bool wasSkipped() const;

  void printProfile() const;

  Job &job;
  Network &network;
  /// The job's function in this rank's stage.
  const Function &function;
  const std::unique_ptr<Device> device;

private:
  void chooseRows(int64_t index);
  void readScalars();

  Executor executor;
  std::unique_ptr<Profile> profile;
  StepValues values;
  /// For each of the function's inputs, its column of the dataset.
  std::vector<size_t> columns;
  std::vector<int64_t> rows;
  std::vector<std::byte> staging;
  std::vector<Scalar> lastScalars;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_SESSION_H
