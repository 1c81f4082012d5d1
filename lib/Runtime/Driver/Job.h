// What the user asked for, checked as far as it can be before anything runs.

#ifndef EPL_RUNTIME_DRIVER_JOB_H
#define EPL_RUNTIME_DRIVER_JOB_H

#include "Collectives/Network.h"
#include "Data/BatchFeed.h"
#include "Driver/Options.h"
#include "Weights/State.h"

namespace epl::runtime {

/// A function of the program, and the data that it runs on.
struct Task {
  Task(const Program &program, const Options &options, std::string function,
       const std::vector<std::string> &patterns);

  /// This rank's batches. `plan` says how many, and in which order.
  std::unique_ptr<BatchFeed> openFeed(Place place, FeedPlan plan);

  /// Every example once, in order.
  std::unique_ptr<BatchFeed> openPass(Place place);
  int64_t batchesInPass() const;

  const Program &program;
  std::string function;
  /// Those of stage 0, which alone has any.
  const std::vector<Output> &outputs;
  /// What any stage reads.
  std::vector<Tensor> inputs;
  std::vector<std::string> paths;
  /// The socket that gives the batches, if no files do.
  std::optional<std::string> stream;
  size_t keptColumns;
  /// The inputs, then the kept columns.
  Dataset dataset;
};

struct Job {
  /// Opens the input files and checks them against the program.
  Job(const Program &program, const Options &options);

  /// Fails if an output could not be written, or would replace an input. Only
  /// the rank that writes needs to ask.
  void checkOutputs() const;

  /// What `predict` writes: the per-example outputs, then the kept columns.
  std::vector<SafetensorsWriter::Entry> predictedEntries() const;

  std::vector<std::string> notesOnData() const;

  /// The files of data and of weights.
  std::vector<std::string> inputPaths() const;

  const Program &program;
  const Options &options;
  Task task;
  /// During training.
  std::optional<Task> evaluation;
  /// None if the state is to come from a checkpoint alone.
  std::optional<StateLoader> state;
  /// With --checkpoint-dir.
  std::optional<ExportedConstants> constants;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_JOB_H
