// What the user asked for, checked as far as it can be before anything runs.

#ifndef EPL_RUNTIME_DRIVER_JOB_H
#define EPL_RUNTIME_DRIVER_JOB_H

#include "Data/Dataset.h"
#include "Data/State.h"
#include "Driver/Options.h"

namespace epl::runtime {

struct Job {
  /// Opens the input files and checks them against the program.
  Job(const Program &program, const Options &options);

  /// Fails if an output could not be written, or would replace an input. Only
  /// the rank that writes needs to ask.
  void checkOutputs() const;

  /// What `predict` writes: the per-example outputs, then the kept columns.
  std::vector<SafetensorsWriter::Entry> predictedEntries() const;

  const Program &program;
  const Options &options;
  /// Those of stage 0, which alone has any.
  const std::vector<Output> &outputs;
  /// What any stage reads.
  std::vector<Tensor> inputs;
  /// The inputs, then the kept columns.
  Dataset dataset;
  StateLoader state;
  std::vector<double> learningRates;
  /// Training leaves out a short last batch; the other commands pad it.
  int64_t batchesPerEpoch = 0;
  /// How many batches run in all.
  int64_t steps = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_JOB_H
