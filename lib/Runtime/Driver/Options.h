// The command line of a compiled executable.

#ifndef EPL_RUNTIME_DRIVER_OPTIONS_H
#define EPL_RUNTIME_DRIVER_OPTIONS_H

#include "epl/Runtime/Program.h"

namespace epl::runtime {

enum class Command : uint8_t { Train, Evaluate, Predict };

struct Options {
  Command command = Command::Train;
  /// Also the name of the function that it runs.
  std::string commandName;

  std::vector<std::string> weights;
  std::vector<std::string> data;
  std::optional<int64_t> steps;
  int64_t epochs = 1;
  bool fileOrder = false;
  uint64_t seed = 0;
  std::optional<double> learningRate;
  std::optional<int> threads;
  std::optional<std::string> save;
  std::optional<std::string> log;
  std::optional<std::string> output;
  std::vector<std::string> keptColumns;
  bool profile = false;

  /// If not empty, the user asked for this text and for nothing else.
  std::string help;
};

/// `arguments` starts with the executable's name. Throws if they are wrong.
Options parseOptions(const Program &program,
                     const std::vector<std::string> &arguments);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_OPTIONS_H
