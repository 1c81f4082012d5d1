// What the user asked for, checked as far as it can be before anything runs.

#include "Driver/Job.h"

#include "Checkpoint/Folder.h"
#include "Checkpoint/Frozen.h"
#include "Data/StreamFeed.h"
#include "Driver/Log.h"
#include "Driver/Rates.h"
#include "Support/Messages.h"
#include "Weights/Save.h"

#include <algorithm>
#include <filesystem>
#include <set>

namespace epl::runtime {
namespace {

namespace fs = std::filesystem;

const Function &findFunction(const Program &program, const std::string &name) {
  const auto &functions = program.stages.front().functions;
  if (auto found = functions.find(name); found != functions.end())
    return found->second;
  fail("this model was compiled without ", quote(name),
       name == "predict" ? ": it must return more than its loss" : "");
}

void checkExampleCount(const Task &task, const char *subject) {
  int64_t rows = task.dataset.rowCount();
  int64_t batch = task.program.batchSize;
  if (task.function == "train") {
    if (rows < batch)
      fail(subject, " has ", counted(rows, "example"),
           ", fewer than one batch of ", batch);
    return;
  }
  if (rows == 0)
    fail(subject, " has no examples");
  bool wholeBatches =
      std::ranges::any_of(task.program.stages, [&](const Stage &stage) {
        return stage.functions.at(task.function).wholeBatches;
      });
  if (wholeBatches && rows % batch != 0)
    fail(subject, " has ", counted(rows, "example"), ", but this model can ",
         task.function, " only whole batches of ", batch,
         ", because padding would change its results; give it a multiple of ",
         batch);
}

void checkPredictions(const Job &job) {
  std::set<std::string> names;
  for (const SafetensorsWriter::Entry &entry : job.predictedEntries())
    if (!names.insert(entry.name).second)
      fail("--keep-columns would put ", quote(entry.name),
           " into the output twice");
  if (names.size() == job.options.keptColumns.size())
    fail("the model has no output with one row for each example, so there is "
         "nothing to predict");
}

fs::path resolve(const fs::path &path) {
  std::error_code error;
  fs::path place =
      fs::weakly_canonical(fs::absolute(followLinks(path), error), error);
  return error ? path : place;
}

bool isSameFile(const fs::path &a, const fs::path &b) {
  std::error_code error;
  return fs::exists(a, error) ? fs::equivalent(a, b, error)
                              : resolve(a) == resolve(b);
}

/// Going on from one's own weights is the one case in which an output replaces
/// an input. It must then lose no tensor.
void checkSaveKeepsAll(const Program &program, const std::string &path) {
  if (std::error_code error; !fs::exists(path, error))
    return;
  std::vector<std::string> lost = SafetensorsReader(path).names();
  for (const SafetensorsWriter::Entry &entry : savedEntries(program))
    std::erase(lost, entry.name);
  if (!lost.empty())
    fail("--save would overwrite ", quote(path),
         ", the file of --weights, and lose its ", quoteList(lost),
         "; name another file");
}

void checkNothingIsReplaced(const Job &job) {
  const Options &options = job.options;
  std::vector<std::pair<std::string_view, std::string>> taken;
  auto take = [&](const char *flag, const std::vector<std::string> &paths) {
    for (const std::string &path : paths)
      taken.emplace_back(flag, path);
  };
  take("--data", job.task.paths);
  if (job.evaluation)
    take("--eval-data", job.evaluation->paths);
  take("--weights", WeightSet::filesOf(options.weights));
  for (const auto &[flag, path] :
       {std::pair{std::string_view("--save"), options.save},
        {"--output", options.output},
        {"--trace", options.trace},
        {"--log", options.log}}) {
    if (!path)
      continue;
    if (isSameFile(*path, "/proc/self/exe"))
      fail(flag, " would overwrite ", quote(*path), ", this executable");
    if (options.checkpointDir &&
        CheckpointFolder(resolve(*options.checkpointDir)).owns(resolve(*path)))
      fail(flag, " would write ", quote(*path),
           " into a checkpoint, which --keep may remove; name another place");
    for (const auto &[otherFlag, other] : taken) {
      if (!isSameFile(*path, other))
        continue;
      if (flag != "--save" || otherFlag != "--weights")
        fail(flag, " would overwrite ", quote(other), ", the file of ",
             otherFlag);
      checkSaveKeepsAll(job.program, other);
    }
    taken.emplace_back(flag, *path);
  }
}

} // namespace

Task::Task(const Program &program, const Options &options, std::string function,
           const std::vector<std::string> &patterns)
    : program(program), function(std::move(function)),
      outputs(findFunction(program, this->function).outputs),
      inputs(program.inputsOf(this->function)), paths(expandGlobs(patterns)),
      stream(patterns.empty() ? options.stream : std::nullopt),
      keptColumns(options.keptColumns.size()),
      dataset(
          paths,
          requestColumns(program, inputs, options.columns, options.keptColumns),
          options.text) {}

std::unique_ptr<BatchFeed> Task::openFeed(Place place, FeedPlan plan) {
  plan.batchSize = program.batchSize;
  plan.replicas = program.batchShards();
  plan.replica = program.batchShardOf(place);
  plan.columnCount = inputs.size() + keptColumns;
  for (const Tensor &input :
       program.stages[place.stage].functions.at(function).inputs)
    plan.ownColumns.push_back(
        std::ranges::find(inputs, input.name, &Tensor::name) - inputs.begin());
  for (size_t i = 0; i < keptColumns && program.rankAt(place) == 0; ++i)
    plan.wholeColumns.push_back(inputs.size() + i);
  if (stream)
    return createStreamFeed(*stream, program, function, std::move(plan));
  return createDatasetFeed(dataset, std::move(plan));
}

std::unique_ptr<BatchFeed> Task::openPass(Place place) {
  return openFeed(place, {.batches = stream ? INT64_MAX : batchesInPass()});
}

int64_t Task::batchesInPass() const {
  return (dataset.rowCount() + program.batchSize - 1) / program.batchSize;
}

Job::Job(const Program &program, const Options &options)
    : program(program), options(options),
      task(program, options, options.commandName, options.data) {
  if (!options.evalData.empty())
    evaluation.emplace(program, options, "evaluate", options.evalData);
  bool isTraining = options.command == Command::Train;
  if (options.checkpointDir) {
    if (isTraining)
      CheckpointFolder(*options.checkpointDir).refuseFolderOfOneStep();
    constants.emplace(program, options.weights);
  }
  if (!options.checkpointDir ||
      CheckpointFolder(*options.checkpointDir).steps().empty()) {
    if (options.checkpointDir && !isTraining && !task.stream)
      fail(quote(*options.checkpointDir), " has no checkpoint");
    state.emplace(program, options.weights, options.weightRules);
  } else if (hasFrozenWeights(program)) {
    state.emplace(program, options.weights, options.weightRules);
  }
  if (isTraining)
    LearningRates(program, options, options.steps.value_or(0));
  if (!task.stream)
    checkExampleCount(task, "the data");
  if (evaluation)
    checkExampleCount(*evaluation, "--eval-data");
  if (options.command == Command::Predict)
    checkPredictions(*this);
}

std::vector<SafetensorsWriter::Entry> Job::predictedEntries() const {
  std::vector<SafetensorsWriter::Entry> entries;
  int64_t rows = task.dataset.rowCount();
  for (const Output &output : task.outputs) {
    if (output.perExample) {
      entries.push_back({output.name, output.type, output.shape});
      entries.back().shape.front() = rows;
    }
  }
  for (size_t i = 0; i < options.keptColumns.size(); ++i) {
    auto [element, shape, padding] = task.dataset.type(task.inputs.size() + i);
    shape.insert(shape.begin(), rows);
    entries.push_back({options.keptColumns[i], element, shape});
  }
  return entries;
}

std::vector<std::string> Job::notesOnData() const {
  std::vector<std::string> lines = task.dataset.notes();
  if (evaluation)
    for (const std::string &line : evaluation->dataset.notes())
      if (std::ranges::count(lines, line) == 0)
        lines.push_back(line);
  return lines;
}

std::vector<std::string> Job::inputPaths() const {
  std::vector<std::string> paths = task.paths;
  if (evaluation)
    paths.insert(paths.end(), evaluation->paths.begin(),
                 evaluation->paths.end());
  std::vector<std::string> weights =
      state ? WeightSet::filesOf(options.weights) : constants->paths();
  paths.insert(paths.end(), weights.begin(), weights.end());
  return paths;
}

void Job::checkOutputs() const {
  checkNothingIsReplaced(*this);
  // The other outputs may lie in these.
  for (const auto &folder : {options.checkpointDir, options.tensorboard})
    if (std::error_code error;
        folder && (fs::create_directories(*folder, error), error))
      fail("cannot create ", quote(*folder), ": ", error.message());
  if (options.save)
    OutputFile::checkWritable(
        *options.save, SafetensorsWriter::dataBytes(savedEntries(program)));
  if (options.output)
    OutputFile::checkWritable(*options.output,
                              SafetensorsWriter::dataBytes(predictedEntries()));
  if (options.trace)
    OutputFile::checkWritable(*options.trace, 0);
  if (options.log)
    Log::checkWritable(*options.log);
}

} // namespace epl::runtime
