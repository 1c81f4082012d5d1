// One rank's part of a job: its device and state, and the running of a batch.

#include "Driver/Session.h"

#include "Driver/Trace.h"
#include "Support/Messages.h"
#include "Support/Threads.h"

#include <algorithm>
#include <cstdio>

namespace epl::runtime {

static bool replaysSteps(const Job &job) {
  const Options &options = job.options;
  // NCCL inside a graph has not yet run on a real GPU.
  return options.cudaGraphs.value_or(job.program.ranks() == 1) &&
         !options.profile && !options.trace;
}

Session::Session(Job &job, Network &network)
    : job(job), network(network),
      device(createDevice(job.program, network, job.options.timeout)) {
  const Options &options = job.options;
  bool isTraining = options.command == Command::Train;
  if (options.checkpointDir)
    resumed =
        checkpoints
            .emplace(job.program, network, *options.checkpointDir, isTraining)
            .restore(*device, job.constants, job.state ? &*job.state : nullptr);
  seed = options.seed.value_or(resumed ? resumed->seed : 0);
  if (resumed && isTraining && seed != resumed->seed)
    fail("the checkpoints in ", quote(*options.checkpointDir),
         " are of a run with --seed ", resumed->seed, ", not ", seed,
         "; leave out --seed, or name another folder");
  if (!resumed && !job.state)
    fail("the checkpoints in ", quote(*options.checkpointDir),
         " were removed while the job started");
  if (!resumed)
    job.state->load(*device, seed, network.place());
  if (!resumed && checkpoints)
    checkpoints->noteFrozenWeights(*device);
  deriveFromState();
}

void Session::deriveFromState() {
  if (job.program.stages[network.place().stage].functions.contains("setup"))
    Executor(job.program, "setup", *device, network).run({}, nullptr);
}

Runner::Runner(Session &session, const Task &task, const std::string &name)
    : session(session), program(task.program),
      function(task.program.stages[session.network.place().stage].functions.at(
          name)),
      executor(task.program, name, *session.device, session.network,
               replaysSteps(session.job)) {
  values.seed = session.seed;
  for (const Tensor &input : function.inputs)
    columns.push_back(
        std::ranges::find(task.inputs, input.name, &Tensor::name) -
        task.inputs.begin());
  const Options &options = session.job.options;
  // Bounds a trace for jobs of any length and size.
  constexpr size_t eventsInAll = 400'000;
  bool isTimed = options.trace || (options.profile && session.isLeader());
  if (isTimed && name == options.commandName)
    profile = std::make_unique<Profile>(
        function, options.trace ? eventsInAll / session.network.size() : 0);
}

void Runner::prefetchFrom(BatchFeed &source) {
  feed = executor.queue().takesInputsEarly() ? &source : nullptr;
  prefetched = nullptr;
}

void Runner::stage(const Batch &batch) {
  inputs.clear();
  for (size_t column : columns)
    inputs.emplace_back(batch.columns[column]);
  executor.queue().stageInputs(inputs);
}

void Runner::run(const Batch &batch, int64_t step,
                 std::span<const double> learningRates) {
  values.step = step;
  values.learningRates =
      step != 0 ? learningRates : session.job.program.learningRates;
  values.firstExample = batch.firstExample;
  values.validRows = batch.validRows;
  if (&batch != prefetched)
    stage(batch);
  pulse();
  if (profile)
    profile->charge(Profile::Phase::Input);
  executor.submit(values, profile.get());
  prefetched = feed != nullptr ? feed->peek() : nullptr;
  if (prefetched != nullptr)
    stage(*prefetched);
  executor.finish();
}

void Runner::endBatch() {
  if (profile)
    profile->endStep();
}

std::span<const Output> Runner::outputs() const {
  if (session.network.place().position != 0)
    return {};
  return function.outputs;
}

std::span<const std::byte> Runner::gather(const Output &output) {
  Communicator &replicas = session.network.along(
      session.job.program.contextDevices > 1 ? Axis::ContextData : Axis::Data);
  int64_t bytes = output.bytes();
  gathered.resize(bytes * replicas.size());
  std::span own = std::span(gathered).subspan(bytes * replicas.rank(), bytes);
  session.device->read(output.offset, own);
  session.network.wait(
      replicas, replicas.startAllGather(own.data(), bytes, gathered.data()));
  return gathered;
}

void Runner::printProfile() const {
  const Options &options = session.job.options;
  if (profile && options.profile && session.isLeader())
    std::fputs(profile->report().c_str(), stdout);
  if (profile && options.trace)
    writeTrace(*profile, session.network, *options.trace);
}

} // namespace epl::runtime
