// The command line of a compiled executable.

#include "Driver/Options.h"

#include "Support/Messages.h"

#include <CLI/CLI.hpp>

#include <charconv>
#include <limits>

namespace epl::runtime {
namespace {

/// CLI11's own conversion reads 010 as eight, and lets a NaN through a range.
template <typename T, typename Target>
CLI::Option *addNumber(CLI::App &command, const std::string &flag,
                       Target &target, T lowest, T highest,
                       const std::string &help) {
  auto convert = [=, &target](const std::string &text) {
    T value{};
    const char *end = text.data() + text.size();
    auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error != std::errc() || stop != end ||
        !(value >= lowest && value <= highest))
      fail(flag, " takes a ", std::is_integral_v<T> ? "whole " : "",
           "number from ", lowest, " to ", highest, ", not ", quote(text));
    target = value;
  };
  return command.add_option_function<std::string>(flag, convert, help)
      ->type_name(std::is_integral_v<T> ? "N" : "X");
}

void addFile(CLI::App &command, const std::string &flag,
             std::optional<std::string> &target, const std::string &help) {
  auto keep = [flag, &target](const std::string &path) {
    if (path.empty())
      fail(flag, " takes a file name, and got an empty one");
    target = path;
  };
  command.add_option_function<std::string>(flag, keep, help)->type_name("FILE");
}

std::string describeColumns(const Program &program, const std::string &name) {
  if (!program.stages.front().functions.contains(name))
    return "This model was compiled without this command.";
  std::string text = "Columns, with the type and shape of one example:";
  for (const Tensor &input : program.inputsOf(name))
    text += concat("\n  ", input.name, ": ", nameOf(input.type), " ",
                   toString(Shape(input.shape.begin() + 1, input.shape.end())));
  return text;
}

CLI::App &addCommand(CLI::App &app, const Program &program, Options &options,
                     Command kind, const std::string &name,
                     const std::string &help) {
  CLI::App &command = *app.add_subcommand(name, help);
  command.footer(describeColumns(program, name));
  command.callback([&options, kind, name] {
    options.command = kind;
    options.commandName = name;
  });
  command
      .add_option("--data", options.data,
                  "Safetensors files with one column for each model input, and "
                  "examples along the first axis")
      ->type_name("FILE")
      ->required();
  command
      .add_option("--weights", options.weights,
                  "Starting values, by name, each from the first file that has "
                  "it (default: the model's initialisers)")
      ->type_name("FILE");
  addFile(command, "--log", options.log, "Write a log in JSON Lines");
  addNumber<uint64_t>(
      command, "--seed", options.seed, 0, UINT64_MAX,
      "The seed of shuffling, dropout and initialisers (default: 0)");
  command.add_flag(
      "--no-shuffle", options.fileOrder,
      kind == Command::Train
          ? "Take the examples in file order"
          : "Take the examples in file order, as this command always does");
  addNumber(command, "--threads", options.threads, 1, 1024,
            "Threads per rank (default: the cores, divided among the ranks of "
            "the machine)");
  command.add_flag("--profile", options.profile,
                   "At the end, print the time of each kernel and routine");
  return command;
}

} // namespace

Options parseOptions(const Program &program,
                     const std::vector<std::string> &arguments) {
  Options options;
  std::string name = arguments.empty() ? "model" : arguments.front();
  CLI::App app(concat("A model compiled by EPL for ",
                      counted(program.ranks(), "rank"), " and batches of ",
                      counted(program.batchSize, "example"), "."),
               name);
  app.require_subcommand(0, 1);
  app.footer("For a command's flags: " + name + " COMMAND --help");

  CLI::App &train = addCommand(app, program, options, Command::Train, "train",
                               "Train the model");
  constexpr int64_t longestRun = 1'000'000'000'000;
  CLI::Option *steps = addNumber<int64_t>(
      train, "--steps", options.steps, 0, longestRun,
      "Train for N steps, passing over the data as often as that takes");
  addNumber<int64_t>(train, "--epochs", options.epochs, 0, longestRun,
                     "Train for N passes over the data (default: 1)")
      ->excludes(steps);
  addNumber<double>(
      train, "--learning-rate", options.learningRate, 0,
      std::numeric_limits<float>::max(),
      "Replace the base rate; other parameter groups keep their ratio to it");
  addFile(train, "--save", options.save,
          "Write the final weights as safetensors");

  addCommand(app, program, options, Command::Evaluate, "evaluate",
             "Print the loss and other metrics over all examples");

  CLI::App &predict =
      addCommand(app, program, options, Command::Predict, "predict",
                 "Write the model's outputs for all examples");
  addFile(predict, "--output", options.output, "The safetensors file to write");
  predict.get_option("--output")->required();
  predict
      .add_option("--keep-columns", options.keptColumns,
                  "Copy these columns of the data into the output")
      ->type_name("NAME");

  // CLI11 takes them last first.
  std::vector<std::string> reversed(
      arguments.rbegin(), arguments.rend() - (arguments.empty() ? 0 : 1));
  try {
    app.parse(reversed);
  } catch (const CLI::CallForHelp &) {
    options.help = app.help();
    return options;
  } catch (const CLI::ParseError &error) {
    fail(error.what(), "; see --help");
  }
  if (options.commandName.empty())
    fail("name a command: train, evaluate or predict; see --help");
  if (std::ranges::count(options.weights, "") > 0)
    fail("--weights takes a file name, and got an empty one");
  return options;
}

} // namespace epl::runtime
