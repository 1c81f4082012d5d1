// The command line of a compiled executable.

#ifndef EPL_RUNTIME_DRIVER_OPTIONS_H
#define EPL_RUNTIME_DRIVER_OPTIONS_H

#include "Data/Requests.h"
#include "Weights/State.h"

namespace epl::runtime {

enum class Command : uint8_t { Train, Evaluate, Predict, Check };

struct ScheduleOptions {
  enum class Kind : uint8_t { Constant, Linear, Cosine, Step };
  /// Without one, the model's own schedule holds.
  std::optional<Kind> kind;
  int64_t warmupSteps = 0;
  std::optional<int64_t> decaySteps;
  std::optional<double> decayFactor;
};

struct Options {
  Command command = Command::Train;
  /// Also the name of the function that it runs.
  std::string commandName;

  std::vector<std::string> weights;
  WeightRules weightRules;
  std::vector<std::string> data;
  /// A socket, in the place of `data`.
  std::optional<std::string> stream;
  ColumnOptions columns;
  /// The command serve is train, with a trainer's requests on that socket.
  bool serves = false;
  bool savesAtExit = false;
  TextOptions text;
  std::optional<int64_t> steps;
  int64_t epochs = 1;
  bool fileOrder = false;
  std::optional<uint64_t> seed;
  std::optional<double> learningRate;
  ScheduleOptions schedule;
  std::optional<int> threads;
  std::optional<std::string> save;
  std::optional<std::string> log;
  std::optional<std::string> output;
  std::vector<std::string> keptColumns;
  bool profile = false;
  /// Without it, a job of one rank replays its steps as CUDA graphs.
  std::optional<bool> cudaGraphs;
  std::optional<std::string> trace;
  std::optional<std::string> tensorboard;

  std::vector<std::string> evalData;
  std::optional<int64_t> evalEvery;
  std::optional<std::string> checkpointDir;
  int64_t checkpointEvery = 1000;
  int64_t keep = 3;

  std::optional<std::string> hosts;
  double timeout = 600;
  int maxRestarts = 0;

  /// The flags on which all ranks must agree, as one text.
  std::string sharedArguments;

  /// If not empty, the user asked for this text and for nothing else.
  std::string help;
};

/// `arguments` starts with the executable's name. Throws if they are wrong.
Options parseOptions(const Program &program,
                     const std::vector<std::string> &arguments);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_OPTIONS_H
