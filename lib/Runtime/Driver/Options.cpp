// The command line of a compiled executable.

#include "Driver/Options.h"

#include "Support/Messages.h"

#include <CLI/CLI.hpp>

#include <charconv>
#include <limits>

namespace epl::runtime {
namespace {

constexpr int64_t longestRun = 1'000'000'000'000;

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

CLI::Option *addFile(CLI::App &command, const std::string &flag,
                     std::optional<std::string> &target,
                     const std::string &help) {
  auto keep = [flag, &target](const std::string &path) {
    if (path.empty())
      fail(flag, " takes a file name, and got an empty one");
    target = path;
  };
  return command.add_option_function<std::string>(flag, keep, help)
      ->type_name("FILE");
}

void addCharacter(CLI::App &command, const std::string &flag,
                  std::optional<char> &target, const std::string &help) {
  auto keep = [flag, &target](const std::string &text) {
    target = text == "\\t" || text == "tab" ? '\t' : text[0];
    bool isValid = text.size() == 1 || target == '\t';
    if (text.size() > 1 && text[0] == '\\' && !isValid) {
      bool isHex = text[1] == 'x';
      const char *end = text.data() + text.size();
      auto [stop, error] =
          std::from_chars(&text[isHex ? 2 : 1], end, *target, isHex ? 16 : 8);
      isValid = error == std::errc() && stop == end;
    }
    if (!isValid ||
        std::string_view("\"\r\n").find(*target) != std::string::npos)
      fail(flag, R"( takes one character, \t, or a code such as \x01, not )",
           quote(text));
  };
  command.add_option_function<std::string>(flag, keep, help)->type_name("C");
}

void addColumnFlags(CLI::App &command, ColumnOptions &columns) {
  command.option_defaults()->group("Columns");
  command
      .add_option(
          "--column", columns.names,
          "Read that input from the column NAME, as in labels=input_ids")
      ->type_name("INPUT=NAME");
  command
      .add_option("--tokens", columns.tokens,
                  "Cut .bin files, flat runs of tokens of that type, into rows "
                  "of that input, as in input_ids=uint16")
      ->type_name("INPUT=TYPE");
  command
      .add_option("--pad", columns.padding,
                  "Fill that input's short rows with VALUE, at their end")
      ->type_name("INPUT=VALUE");
}

void addTextFlags(CLI::App &command, TextOptions &text) {
  command.option_defaults()->group("CSV and TSV");
  addCharacter(command, "--delimiter", text.delimiter,
               "What divides cells (default: found from the header)");
  addCharacter(
      command, "--list-separator", text.listSeparator,
      "What divides the values of a cell (default: found from the cell)");
  addCharacter(command, "--decimal-mark", text.decimalMark,
               "A point or a comma (default: found from the file)");
  command
      .add_option_function<std::string>(
          "--quotes",
          [&text](const std::string &role) {
            if (role != "enclose" && role != "text")
              fail("--quotes takes enclose or text, not ", quote(role));
            text.quotesEnclose = role == "enclose";
          },
          "Whether quotes enclose cells, or are text (default: they enclose, "
          "unless they would hide rows)")
      ->type_name("enclose|text");
  command
      .add_option("--column-names", text.columnNames,
                  "The columns of files without a header, in order")
      ->type_name("NAME")
      ->delimiter(',');
}

void addWeightFlags(CLI::App &command, Options &options) {
  command.option_defaults()->group("Starting values");
  CLI::Option *weights =
      command
          .add_option(
              "--weights", options.weights,
              "Starting values, by name, each from the first file or Hugging "
              "Face folder that has it (default: the model's initialisers)")
          ->type_name("PATH");
  command
      .add_flag("--partial-weights", options.weightRules.isPartial,
                "Take only what fits in name and shape, and list what was "
                "loaded, initialised and ignored")
      ->needs(weights);
  auto keepRenames = [&options](const std::vector<std::string> &rules) {
    for (const std::string &rule : rules) {
      size_t sign = rule.find('=');
      if (sign == std::string::npos)
        fail("--rename-weights takes OLD=NEW, not ", quote(rule));
      options.weightRules.renames.emplace_back(rule.substr(0, sign),
                                               rule.substr(sign + 1));
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--rename-weights", keepRenames,
          "Read names in those files that start with OLD as starting with "
          "NEW")
      ->type_name("OLD=NEW")
      ->needs(weights);
}

void addRankFlags(CLI::App &command, Options &options) {
  command.option_defaults()->group("Ranks");
  addNumber(command, "--threads", options.threads, 1, 1024,
            "Threads per rank (default: the cores, divided among the ranks of "
            "the machine)");
  command
      .add_option(
          "--hosts", options.hosts,
          "Start the ranks on these machines, through ssh: a,b or a:4,b:2")
      ->type_name("LIST");
  addNumber<double>(command, "--timeout", options.timeout, 0.1, 1e9,
                    "Seconds to wait for a silent rank (default: 600)");
}

void addScheduleFlags(CLI::App &train, Options &options) {
  train.option_defaults()->group("Learning rate");
  addNumber<double>(
      train, "--learning-rate", options.learningRate, 0,
      std::numeric_limits<float>::max(),
      "Replace the base rate; other parameter groups keep their ratio to it");
  ScheduleOptions &schedule = options.schedule;
  auto keepKind = [&schedule](const std::string &text) {
    constexpr std::array names{"constant", "linear", "cosine", "step"};
    const auto *found = std::ranges::find(names, lowerCase(text));
    if (found == names.end())
      fail("--lr-schedule takes constant, linear, cosine or step, not ",
           quote(text));
    schedule.kind = static_cast<ScheduleOptions::Kind>(found - names.begin());
  };
  train
      .add_option_function<std::string>(
          "--lr-schedule", keepKind,
          "Replace the model's schedule by constant, linear, cosine or step")
      ->type_name("NAME");
  addNumber<int64_t>(train, "--warmup-steps", schedule.warmupSteps, 0,
                     longestRun,
                     "Raise the rate from 0 over the first N steps");
  addNumber<int64_t>(train, "--decay-steps", schedule.decaySteps, 1, longestRun,
                     "The length of the decay (default: the rest of the run); "
                     "for step, of each stair");
  addNumber<double>(train, "--decay-factor", schedule.decayFactor, 0, 1,
                    "The share of the rate that is left after the decay "
                    "(default: 0), or after each stair (default: 0.1)");
}

void addLongRunFlags(CLI::App &train, Options &options) {
  train.option_defaults()->group("Long runs");
  CLI::Option *folder =
      train.get_option("--checkpoint-dir")->group("Long runs");
  addNumber<int64_t>(train, "--checkpoint-every", options.checkpointEvery, 1,
                     longestRun,
                     "Save every N steps, and at the end (default: 1000)")
      ->needs(folder);
  addNumber<int64_t>(train, "--keep", options.keep, 1, longestRun,
                     "Keep the N newest checkpoints (default: 3)")
      ->needs(folder);
  addNumber(train, "--max-restarts", options.maxRestarts, 0, 1'000'000,
            "When a rank dies or freezes, resume from the last checkpoint, up "
            "to N times")
      ->needs(folder);
  CLI::Option *data = train
                          .add_option("--eval-data", options.evalData,
                                      "Evaluate on these files at the end")
                          ->type_name("FILE");
  addNumber<int64_t>(train, "--eval-every", options.evalEvery, 1, longestRun,
                     "Also evaluate every N steps")
      ->needs(data);
}

void checkCombinations(const Options &options) {
  using enum ScheduleOptions::Kind;
  if (options.commandName.empty())
    fail("name a command: train, evaluate, predict or check; see --help");
  if (std::ranges::count(options.weights, "") > 0)
    fail("--weights takes a file name, and got an empty one");
  const ScheduleOptions &schedule = options.schedule;
  if (schedule.kind == Step && !schedule.decaySteps)
    fail("--lr-schedule step needs --decay-steps");
  if (schedule.kind.value_or(Constant) == Constant &&
      (schedule.decaySteps || schedule.decayFactor))
    fail("--decay-steps and --decay-factor need --lr-schedule linear, cosine "
         "or step");
  if (char mark = options.text.decimalMark.value_or('.');
      mark != '.' && mark != ',')
    fail("--decimal-mark takes a point or a comma");
}

/// A stream has no length and no position, and takes the predictions back.
void checkSource(const CLI::App &command, const Options &options) {
  if (!options.stream && options.data.empty())
    fail("--data is required; see --help");
  if (!options.stream && options.command == Command::Predict && !options.output)
    fail("--output is required; see --help");
  for (const char *flag : {"--data", "--epochs", "--lr-schedule", "--hosts",
                           "--max-restarts", "--output", "--keep-columns"})
    if (const CLI::Option *given = command.get_option_no_throw(flag);
        options.stream && given != nullptr && given->count() > 0)
      fail("--stream does not go with ", flag);
}

std::string describeSharedFlags(const CLI::App &command) {
  std::string text = command.get_name();
  for (const CLI::Option *option : command.get_options())
    for (const std::string &value : option->results())
      if (!option->check_lname("threads") && !option->check_lname("profile"))
        text += option->get_name() + '\0' + value + '\0';
  return text;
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
                  "Files or patterns, with a column for each model input: "
                  "safetensors, NumPy, Parquet, Arrow, JSON Lines, TFRecord, "
                  "CSV, TSV or flat tokens")
      ->type_name("FILE");
  addFile(command, "--stream", options.stream,
          "Take the batches from another process, through this socket")
      ->type_name("SOCKET");
  addFile(command, "--log", options.log, "Write a log in JSON Lines");
  addNumber<uint64_t>(
      command, "--seed", options.seed, 0, UINT64_MAX,
      "The seed of shuffling, dropout and initialisers (default: 0)");
  command.add_flag(
      "--no-shuffle", options.fileOrder,
      kind == Command::Train
          ? "Take the examples in file order"
          : "Take the examples in file order, as this command always does");
  addFile(command, "--checkpoint-dir", options.checkpointDir,
          kind == Command::Train
              ? "Save all state in this folder, and resume from its newest "
                "checkpoint"
              : "Take the weights of the newest checkpoint in this folder")
      ->type_name("DIR");
  if (kind != Command::Predict)
    addFile(command, "--tensorboard", options.tensorboard,
            "Write an event file for TensorBoard into this folder")
        ->type_name("DIR");
  addFile(command, "--trace", options.trace,
          "Write the first steps' timeline, for Perfetto");
  command.add_flag("--profile", options.profile,
                   "At the end, print the time of each kernel and routine");
  command.add_flag_function(
      "--cuda-graphs,!--no-cuda-graphs",
      [&options](int64_t count) { options.cudaGraphs = count > 0; },
      "On GPUs, replay each step as a CUDA graph (default: with one rank "
      "only)");
  std::string usualGroup = command.option_defaults()->get_group();
  addWeightFlags(command, options);
  addColumnFlags(command, options.columns);
  addTextFlags(command, options.text);
  addRankFlags(command, options);
  command.option_defaults()->group(usualGroup);
  return command;
}

void addServeCommand(CLI::App &app, Options &options) {
  CLI::App &serve = *app.add_subcommand(
      "serve", "Stay up, and do what Python's trainer asks");
  serve.callback([&options] {
    options.command = Command::Train;
    options.commandName = "train";
    options.serves = true;
  });
  addFile(serve, "--socket", options.stream, "Where the trainer listens")
      ->required();
  addFile(serve, "--checkpoint-dir", options.checkpointDir,
          "Save all state in this folder on request, and resume from it")
      ->type_name("DIR");
  addNumber<int64_t>(serve, "--keep", options.keep, 1, longestRun,
                     "Keep the N newest checkpoints (default: 3)");
  serve.add_flag("--save-at-exit", options.savesAtExit,
                 "Save a checkpoint once the trainer has gone");
  addNumber<uint64_t>(serve, "--seed", options.seed, 0, UINT64_MAX,
                      "The seed of dropout and initialisers (default: 0)");
  addWeightFlags(serve, options);
  addRankFlags(serve, options);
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
  CLI::Option *steps = addNumber<int64_t>(
      train, "--steps", options.steps, 0, longestRun,
      "Train until step N, passing over the data as often as that takes");
  addNumber<int64_t>(train, "--epochs", options.epochs, 0, longestRun,
                     "Train for N passes over the data (default: 1)")
      ->excludes(steps);
  addFile(train, "--save", options.save,
          "Write the final weights as safetensors");
  addScheduleFlags(train, options);
  addLongRunFlags(train, options);

  addCommand(app, program, options, Command::Evaluate, "evaluate",
             "Print the loss and other metrics over all examples");

  CLI::App &predict =
      addCommand(app, program, options, Command::Predict, "predict",
                 "Write the model's outputs for all examples");
  addFile(predict, "--output", options.output, "The safetensors file to write");
  predict
      .add_option("--keep-columns", options.keptColumns,
                  "Copy these columns of the data into the output")
      ->type_name("NAME");

  addServeCommand(app, options);

  app.add_subcommand("check", "Compare each library call with a plain "
                              "reference, on this machine's device")
      ->callback([&options] {
        options.command = Command::Check;
        options.commandName = "check";
      });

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
  checkCombinations(options);
  if (options.command == Command::Check)
    return options;
  if (!options.serves)
    checkSource(*app.get_subcommands().front(), options);
  options.sharedArguments = describeSharedFlags(*app.get_subcommands().front());
  return options;
}

} // namespace epl::runtime
