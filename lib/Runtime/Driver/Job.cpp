// What the user asked for, checked as far as it can be before anything runs.

#include "Driver/Job.h"

#include "Data/Save.h"
#include "Driver/Log.h"
#include "Support/Messages.h"

#include <algorithm>
#include <filesystem>
#include <set>

namespace epl::runtime {
namespace {

namespace fs = std::filesystem;

const Function &findFunction(const Program &program, const Options &options) {
  const auto &functions = program.stages.front().functions;
  if (auto found = functions.find(options.commandName);
      found != functions.end())
    return found->second;
  fail("this model was compiled without ", quote(options.commandName),
       options.command == Command::Predict
           ? ": it must return more than its loss"
           : "");
}

std::vector<Dataset::Request> neededColumns(const std::vector<Tensor> &inputs,
                                            const Options &options) {
  std::vector<Dataset::Request> columns;
  columns.reserve(inputs.size() + options.keptColumns.size());
  for (const Tensor &input : inputs)
    columns.push_back(
        {input.name, ColumnType{input.type, Shape(input.shape.begin() + 1,
                                                  input.shape.end())}});
  for (const std::string &name : options.keptColumns)
    columns.push_back({name, std::nullopt});
  return columns;
}

std::vector<double> scaledRates(std::vector<double> rates,
                                std::optional<double> wanted) {
  if (!wanted)
    return rates;
  if (rates.empty())
    fail("--learning-rate has nothing to replace: the model has no parameter "
         "group");
  double base = rates.front();
  for (double &rate : rates) {
    if (base == 0 && rate != 0)
      fail("--learning-rate cannot scale the other parameter groups, because "
           "the model's base rate is 0");
    rate = rate == base ? *wanted : *wanted * (rate / base);
  }
  return rates;
}

bool isSameFile(const fs::path &a, const fs::path &b) {
  std::error_code error;
  if (fs::exists(a, error))
    return fs::equivalent(a, b, error);
  fs::path place = fs::weakly_canonical(fs::absolute(a, error), error);
  return !error && place == fs::weakly_canonical(fs::absolute(b, error), error);
}

void checkApart(const char *flag, const std::optional<std::string> &path,
                const char *otherFlag,
                const std::optional<std::string> &other) {
  if (path && other && isSameFile(*path, *other))
    fail(flag, " would overwrite ", quote(*other), ", the file of ", otherFlag);
}

} // namespace

Job::Job(const Program &program, const Options &options)
    : program(program), options(options),
      outputs(findFunction(program, options).outputs),
      inputs(program.inputsOf(options.commandName)),
      dataset(options.data, neededColumns(inputs, options)),
      state(program, options.weights),
      learningRates(scaledRates(program.learningRates, options.learningRate)) {
  int64_t rows = dataset.rowCount();
  int64_t batch = program.batchSize;
  if (options.command == Command::Train) {
    batchesPerEpoch = rows / batch;
    if (batchesPerEpoch == 0)
      fail("the data has ", counted(rows, "example"),
           ", fewer than one batch of ", batch);
    if (options.steps)
      steps = *options.steps;
    else if (__builtin_mul_overflow(options.epochs, batchesPerEpoch, &steps))
      fail("--epochs ", options.epochs,
           " makes more steps than can be counted");
    return;
  }

  if (rows == 0)
    fail("the data has no examples");
  bool wholeBatches =
      std::ranges::any_of(program.stages, [&](const Stage &stage) {
        return stage.functions.at(options.commandName).wholeBatches;
      });
  if (wholeBatches && rows % batch != 0)
    fail("the data has ", counted(rows, "example"), ", but this model can ",
         options.commandName, " only whole batches of ", batch,
         ", because padding would change its results; give it a multiple of ",
         batch);
  steps = batchesPerEpoch = (rows + batch - 1) / batch;

  if (options.command == Command::Predict) {
    std::set<std::string> names;
    for (const SafetensorsWriter::Entry &entry : predictedEntries())
      if (!names.insert(entry.name).second)
        fail("--keep-columns would put ", quote(entry.name),
             " into the output twice");
    if (names.size() == options.keptColumns.size())
      fail("the model has no output with one row for each example, so there is "
           "nothing to predict");
  }
}

std::vector<SafetensorsWriter::Entry> Job::predictedEntries() const {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Output &output : outputs) {
    if (output.perExample) {
      entries.push_back({output.name, output.type, output.shape});
      entries.back().shape.front() = dataset.rowCount();
    }
  }
  for (size_t i = 0; i < options.keptColumns.size(); ++i) {
    auto [element, shape] = dataset.type(inputs.size() + i);
    shape.insert(shape.begin(), dataset.rowCount());
    entries.push_back({options.keptColumns[i], element, shape});
  }
  return entries;
}

void Job::checkOutputs() const {
  for (const std::string &data : options.data) {
    checkApart("--save", options.save, "--data", data);
    checkApart("--output", options.output, "--data", data);
    checkApart("--log", options.log, "--data", data);
  }
  // --save may replace --weights: that is how training goes on.
  for (const std::string &weights : options.weights) {
    checkApart("--output", options.output, "--weights", weights);
    checkApart("--log", options.log, "--weights", weights);
  }
  checkApart("--log", options.log, "--save", options.save);
  checkApart("--log", options.log, "--output", options.output);

  if (options.save)
    OutputFile::checkWritable(
        *options.save, SafetensorsWriter::dataBytes(savedEntries(program)));
  if (options.output)
    OutputFile::checkWritable(*options.output,
                              SafetensorsWriter::dataBytes(predictedEntries()));
  if (options.log)
    Log::checkWritable(*options.log);
}

} // namespace epl::runtime
