// One rank's part of a job: its device, and the running of one batch.

#include "Driver/Session.h"

#include "Data/Shuffle.h"
#include "Driver/Log.h"
#include "Support/Messages.h"

#include <cmath>
#include <cstdio>

namespace epl::runtime {

Session::Session(Job &job, Network &network)
    : job(job), network(network),
      function(job.program.stages[network.place().stage].functions.at(
          job.options.commandName)),
      device(createCpuDevice(
          job.program.stages[network.place().stage].arenaBytes)),
      executor(job.program, job.options.commandName, *device, network),
      rows(job.program.batchSize / job.program.replicas) {
  job.state.load(*device, job.options.seed, network.place());
  values.seed = job.options.seed;
  values.learningRates = job.learningRates;
  for (const Tensor &input : function.inputs) {
    columns.push_back(std::ranges::find(job.inputs, input.name, &Tensor::name) -
                      job.inputs.begin());
    staging.resize(std::max<size_t>(staging.size(), input.bytes()));
  }
  for (const Output &output : function.outputs)
    if (output.isScalar())
      lastScalars.push_back({&output, Log::keyFor(output.name)});
  if (job.options.profile && isLeader())
    profile = std::make_unique<Profile>(function);
}

const StepValues &Session::runBatch(int64_t index) {
  chooseRows(index);
  for (size_t i = 0; i < columns.size(); ++i) {
    const Tensor &input = function.inputs[i];
    job.dataset.gather(columns[i], rows, staging.data());
    device->write(input.offset, std::span(staging).first(input.bytes()));
  }
  if (profile)
    profile->charge(Profile::Phase::Input);
  executor.run(values, profile.get());
  readScalars();
  return values;
}

void Session::endBatch() {
  if (profile)
    profile->endStep();
}

void Session::chooseRows(int64_t index) {
  bool isTraining = job.options.command == Command::Train;
  int64_t total = job.dataset.rowCount();
  values.step = isTraining ? index + 1 : 0;
  values.firstExample = index % job.batchesPerEpoch * job.program.batchSize;
  values.validRows =
      std::min(job.program.batchSize, total - values.firstExample);

  bool isShuffled = isTraining && !job.options.fileOrder;
  Shuffle shuffle(total, job.options.seed, index / job.batchesPerEpoch);
  int64_t position =
      values.firstExample + network.place().replica * std::ssize(rows);
  // Padding repeats a real row, so that it passes the model's index checks.
  for (int64_t &row : rows) {
    row = isShuffled ? shuffle[position] : std::min(position, total - 1);
    ++position;
  }
}

void Session::readScalars() {
  for (Scalar &scalar : lastScalars)
    scalar.value = executor.readScalar(*scalar.output);
  if (wasSkipped())
    return;
  for (const Scalar &scalar : lastScalars) {
    const std::string &name = scalar.output->name;
    bool isTraining = values.step != 0;
    bool mustBeFinite = name == "loss" || (isTraining && name == "grad_norm");
    if (mustBeFinite && !std::isfinite(scalar.value))
      fail("the ", name == "loss" ? "loss" : "gradient norm",
           " is not finite (",
           std::isnan(scalar.value) ? "nan" : concat(scalar.value), ") in ",
           values.describe(),
           isTraining ? ", so nothing was saved; check the data, or lower "
                        "--learning-rate"
                      : "");
  }
}

std::optional<double> Session::loss() const {
  for (const Scalar &scalar : lastScalars)
    if (scalar.output->name == "loss")
      return scalar.value;
  return std::nullopt;
}

bool Session::wasSkipped() const {
  return values.step != 0 &&
         std::ranges::any_of(lastScalars, [](const Scalar &scalar) {
           return scalar.output->name == "skipped" && scalar.value != 0;
         });
}

void Session::printProfile() const {
  if (profile)
    std::fputs(profile->report().c_str(), stdout);
}

} // namespace epl::runtime
