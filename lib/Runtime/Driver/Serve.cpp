#include "Driver/Serve.h"

#include "Driver/Rates.h"
#include "Driver/Settings.h"
#include "Driver/StepTaker.h"
#include "Execution/Images.h"
#include "Serve/Channel.h"
#include "Serve/Description.h"
#include "Serve/Variants.h"
#include "Support/Messages.h"
#include "Support/Signals.h"
#include "Support/Threads.h"
#include "Weights/Save.h"

#include <algorithm>
#include <sys/mman.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

using nlohmann::json;
using Role = StateTensor::Role;

constexpr int protocolVersion = 1;

/// A program whose weights are the chosen state of another, so that the code
/// for loading and saving weights serves that.
template <typename Choose>
Program asWeights(const Program &program, Choose choose) {
  Program view = program;
  view.stages.clear();
  view.basePrefix.clear();
  for (const Stage &stage : program.stages) {
    Stage &part = view.stages.emplace_back();
    part.tensorParallelSize = stage.tensorParallelSize;
    for (const StateTensor &tensor : stage.state) {
      if (!choose(tensor))
        continue;
      StateTensor &weight = part.state.emplace_back(tensor);
      weight.role = Role::Weight;
      weight.names = {tensor.name};
      weight.pretrained = {};
    }
  }
  return view;
}

/// Takes a tensor out of the arena. An arena in the host's memory gives up its
/// pages, so that the state is never held twice.
std::vector<std::byte> takeOut(const StateTensor &tensor, Device &device) {
  pulse();
  std::vector<std::byte> bytes(tensor.heldElements() * byteWidth(tensor.type));
  device.read(tensor.offset, bytes);
  void *start = device.address(tensor.offset);
  size_t size = bytes.size();
  if (size_t page = getpagesize();
      device.network() == nullptr && std::align(page, page, start, size))
    madvise(start, size / page * page, MADV_DONTNEED);
  return bytes;
}

class Server {
public:
  Server(Program &program, Job &job, Network &network, bool hasTrainer)
      : options(job.options), network(network), variants(program),
        session(job, network), channel(*options.stream, network, hasTrainer),
        rates(program, options, 0),
        point(session.resumed.value_or(
            TrainingPoint{0, session.seed, 0, !options.fileOrder})),
        steps(session, point, session.resumed.has_value()) {}

  int run() {
    if (session.isLeader()) {
      recordSettings(session.job, rates, session.resumed, point);
      if (!session.resumed && !options.weightRules.isPartial)
        std::ranges::for_each(session.job.state->notes(), printNote);
    }
    deferStopSignals();
    json hello = describe(variants[0]);
    hello.update({{"version", protocolVersion},
                  {"step", point.step},
                  {"state", describeState(variants[0])}});
    channel.reply(hello.dump());
    for (;;) {
      json request = channel.next();
      stopwatch.lap();
      if (request.at("op") != "gone") {
        answer(request);
        continue;
      }
      if (options.savesAtExit)
        saveCheckpoint();
      return request.at("signal");
    }
  }

private:
  /// A function of one variant, ready to run.
  struct Prepared {
    Prepared(Session &session, const Program &program, const std::string &name)
        : task(program, session.job.options, name, {}), runner(session, task) {}

    Task task;
    Runner runner;
  };

  void answer(const json &request) {
    std::string op = request.at("op");
    if (op == "train")
      return train(request);
    if (op == "predict")
      return predict(request);
    if (op == "add")
      return channel.reply(add(request).dump());
    if (op == "metrics")
      return reportEvaluation();
    if (op == "checkpoint")
      return channel.reply(tryCheckpoint().dump());
    if (op == "evaluate")
      evaluate(request);
    else if (op == "save")
      save(request);
    else if (op == "load")
      load(request);
    else
      fail("--socket gave the unknown request ", quote(op));
    channel.reply("{}");
  }

  /// Takes the request's batch, and makes its variant the one in the arena.
  Prepared &prepare(const json &request) {
    size_t index = request.at("variant");
    std::string name = request.at("op");
    const Program &program = variants[index];
    Prepared &function =
        prepared.try_emplace({index, name}, session, program, name)
            .first->second;
    channel.receiveBatch(program, name, batch);
    batch.firstExample = request.value("first", int64_t{0});
    batch.validRows = request.at("rows");
    if (batch.validRows < 1 || batch.validRows > program.batchSize)
      fail("--socket gave ", batch.validRows, " examples for a batch of ",
           program.batchSize);
    // What `setup` derives from the state lies in memory that all variants use.
    if (std::exchange(resident, index) != index &&
        program.stages.front().functions.contains("setup"))
      setups.try_emplace(index, program, "setup", *session.device, network)
          .first->second.run({}, nullptr);
    return function;
  }

  void train(const json &request) {
    Prepared &function = prepare(request);
    std::vector<double> stepRates;
    try {
      std::span compiled = rates.at(point.step + 1);
      stepRates.assign(compiled.begin(), compiled.end());
    } catch (const std::runtime_error &) {
      return channel.reply(
          json{{"refusal", concat("the lr_scheduler was recorded for ",
                                  counted(point.step, "step"),
                                  "; compile with a larger schedule_steps")}}
              .dump());
    }
    // A group with a compiled schedule has null.
    for (size_t group = 0; group < stepRates.size(); ++group)
      if (const json &given = request.at("rates").at(group); !given.is_null())
        stepRates[group] = given;
    MetricAccumulator accumulator(function.runner, {});
    steps.take(function.task, function.runner, accumulator, batch, stepRates,
               log, stopwatch);
    isSaved = false;
    channel.reply(log.lastRecord());
  }

  void evaluate(const json &request) {
    Prepared &function = prepare(request);
    function.runner.run(batch);
    const auto &totals = function.task.program.reporting.totals;
    if (request.at("first") == 0)
      evaluation.emplace(function.runner, totals);
    evaluation.value().switchTo(function.runner, totals);
    evaluation->add();
  }

  void reportEvaluation() {
    if (session.isLeader()) {
      log.begin("evaluate", point.step)
          .add("examples", evaluation.value().examples());
      evaluation->addTo(log);
      log.end();
    }
    channel.reply(log.lastRecord());
  }

  void predict(const json &request) {
    bool isGpu = session.device->network() != nullptr;
    if (!std::exchange(predicts, true) && isGpu)
      replaceDevice([] {});
    Runner &runner = prepare(request).runner;
    runner.run(batch);
    std::vector<std::byte> payload;
    for (const Output &output : runner.outputs()) {
      if (!output.perExample)
        continue;
      std::span rows = runner.gather(output).first(
          output.bytes() / output.shape.front() * batch.validRows);
      payload.insert(payload.end(), rows.begin(), rows.end());
    }
    channel.reply("{}", payload);
  }

  json add(const json &request) {
    Program program;
    network.together([&] { program = loadProgram(request.at("library")); });
    std::set<std::string> own = request.at("own_constants");
    if (!variants.canAdd(program, own))
      return {{"variant", nullptr}};

    size_t number = variants.size();
    replaceDevice([&] { variants.add(std::move(program), own); });
    if (!own.empty())
      loadFrom(
          request.at("constants"), variants[number],
          [&](const StateTensor &each) { return own.contains(each.name); });
    json reply = describe(variants[number]);
    reply["variant"] = number;
    return reply;
  }

  /// Carries the state over to an arena that suits the variants after `change`.
  void replaceDevice(const std::function<void()> &change) {
    steps.checkStateFinite();
    std::vector<std::vector<std::byte>> held;
    size_t known = variants.size();
    forEachHeld(known, [&](const StateTensor &tensor) {
      held.push_back(takeOut(tensor, *session.device));
    });
    prepared.clear();
    setups.clear();
    resident.reset();
    session.device.reset();

    change();
    merged = variants.merge();
    merged.predicts = predicts;
    session.device = createDevice(merged, network, options.timeout);
    Device &device = *session.device;
    auto next = held.begin();
    forEachHeld(known, [&](const StateTensor &tensor) {
      pulse();
      device.write(tensor.offset, std::exchange(*next++, {}));
    });
    for (size_t i = 0; i < variants.size(); ++i)
      loadConstantBlocks(variants[i].stages[network.place().stage], device);
    steps.watchState();
  }

  /// Visits this rank's state in the first `count` variants, each tensor once.
  template <typename Visit>
  void forEachHeld(size_t count, Visit visit) const {
    for (size_t i = 0; i < count; ++i)
      for (const StateTensor &tensor :
           variants[i].stages[network.place().stage].state)
        if (i == 0 || variants.ownConstantsOf(i).contains(tensor.name))
          visit(tensor);
  }

  template <typename Choose>
  void loadFrom(const std::string &path, const Program &program,
                Choose choose) {
    Program view = asWeights(program, choose);
    network.together([&] {
      StateLoader(view, {path})
          .load(*session.device, session.seed, network.place());
    });
  }

  void load(const json &request) {
    std::string path = request.at("path");
    std::vector<std::string> listed = SafetensorsReader(path).names();
    std::set<std::string> names(listed.begin(), listed.end());
    loadFrom(path, variants[0], [&](const StateTensor &tensor) {
      return names.contains(tensor.name);
    });
    point.step = request.value("step", point.step);
    resident.reset();
    isSaved = false;
    steps.watchState();
    if (session.checkpoints)
      session.checkpoints->noteFrozenWeights(*session.device);
  }

  void save(const json &request) {
    Role role =
        request.at("part") == "optimizer" ? Role::Optimizer : Role::Weight;
    // What several stages hold, they hold alike.
    std::set<std::string> seen;
    Program view = asWeights(variants[0], [&](const StateTensor &tensor) {
      return tensor.role == role && seen.insert(tensor.name).second;
    });
    steps.checkStateFinite();
    saveWeights(view, *session.device, network, request.at("path"));
  }

  void saveCheckpoint() {
    if (!isSaved)
      steps.saveCheckpoint(log);
    isSaved = true;
  }

  /// A full disk must not cost the state that the ranks hold.
  json tryCheckpoint() {
    steps.checkStateFinite();
    try {
      saveCheckpoint();
    } catch (const LostRank &) {
      throw;
    } catch (const std::runtime_error &error) {
      return {{"refusal", error.what()}};
    }
    return json::object();
  }

  const Options &options;
  Network &network;
  Variants variants;
  /// The device refers to it, once a variant has been added.
  Program merged;
  bool predicts = false;
  Session session;
  Channel channel;
  LearningRates rates;
  TrainingPoint point;
  StepTaker steps;
  std::map<std::pair<size_t, std::string>, Prepared> prepared;
  std::map<size_t, Executor> setups;
  /// The variant whose `setup` has run on the state as it is.
  std::optional<size_t> resident = 0;
  std::optional<MetricAccumulator> evaluation;
  bool isSaved = true;
  Batch batch;
  Log log;
  Stopwatch stopwatch;
};

} // namespace

int serve(Program &program, Job &job, Network &network, bool hasTrainer) {
  return Server(program, job, network, hasTrainer).run();
}

} // namespace epl::runtime
