// One rank's part of a job: its device, and the running of one batch.

#ifndef EPL_RUNTIME_DRIVER_SESSION_H
#define EPL_RUNTIME_DRIVER_SESSION_H

#include "Driver/Job.h"
#include "Execution/Executor.h"

namespace epl::runtime {

class Session {
public:
  /// Loads the state and prepares the job's function.
  Session(Job &job, Communicator &communicator);

  /// The first rank alone prints and writes.
  bool isLeader() const { return communicator.rank() == 0; }

  /// Runs the job's batch `index`, counted from 0 and across epochs.
  const StepValues &runBatch(int64_t index);

  /// Marks, for the profile, that the batch's outputs have been dealt with.
  void endBatch();

  /// A single-valued output of the last batch.
  struct Scalar {
    const Output *output;
    std::string logKey;
    double value = 0;
  };
  const std::vector<Scalar> &scalars() const { return lastScalars; }
  std::optional<double> loss() const;

  void printProfile() const;

  Job &job;
  Communicator &communicator;
  const std::unique_ptr<Device> device;

private:
  void chooseRows(int64_t index);
  void readScalars();

  Executor executor;
  std::unique_ptr<Profile> profile;
  StepValues values;
  std::vector<int64_t> rows;
  std::vector<std::byte> staging;
  std::vector<Scalar> lastScalars;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_SESSION_H
