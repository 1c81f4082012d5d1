// The command train.

#include "Driver/Commands.h"
#include "Driver/Progress.h"
#include "Driver/Rates.h"
#include "Driver/Settings.h"
#include "Driver/StepTaker.h"
#include "Support/Messages.h"
#include "Support/Signals.h"
#include "Weights/Save.h"

#include <algorithm>

namespace epl::runtime {
namespace {

/// Where this run starts: at the checkpoint's position, unless the data
/// differs.
TrainingPoint findStart(const Session &session) {
  const Job &job = session.job;
  TrainingPoint point{0, session.seed, job.task.dataset.rowCount(),
                      !job.options.fileOrder};
  if (!session.resumed)
    return point;
  const TrainingPoint &saved = *session.resumed;
  point.step = saved.step;
  point.position = saved.position;
  if (saved.examples == point.examples && saved.isShuffled == point.isShuffled)
    return point;
  if (session.isLeader() && saved.step > 0)
    printNote(
        "the data's size or order is not the checkpoint's, so a new epoch "
        "begins");
  if (point.position.taken > 0)
    point.position = {point.position.epoch + 1, 0};
  return point;
}

int64_t findLastStep(const Job &job, const TrainingPoint &start) {
  if (job.options.steps)
    return std::max(*job.options.steps, start.step);
  if (job.task.stream)
    return INT64_MAX;
  auto [epoch, taken] = start.position;
  if (epoch >= job.options.epochs)
    return start.step;
  int64_t batch = job.program.batchSize;
  int64_t later = 0;
  if (__builtin_mul_overflow(job.options.epochs - epoch - 1,
                             start.examples / batch, &later) ||
      later > INT64_MAX / 2)
    fail("--epochs ", job.options.epochs,
         " makes more steps than can be counted");
  return start.step + (start.examples - taken) / batch + later;
}

class Training {
public:
  Training(Session &session, Log &log)
      : session(session), job(session.job), options(job.options), log(log),
        point(findStart(session)), firstStep(point.step + 1),
        lastStep(findLastStep(job, point)),
        rates(job.program, options, job.task.stream ? point.step : lastStep),
        runner(session, job.task), accumulator(runner, {}),
        progress("step", job.task.stream ? 0 : lastStep, point.step),
        steps(session, point, session.resumed.has_value()) {
    if (job.evaluation)
      evaluator.emplace(session, *job.evaluation);
  }

  int run() {
    if (session.isLeader() && session.checkpoints)
      recordSettings(job, rates, session.resumed, point);
    if (session.isLeader())
      announce();
    if (session.checkpoints)
      deferStopSignals();
    runSteps();
    if (stopSignal == 0 && evaluatedStep != point.step)
      evaluate();
    if (!steps.isSaved())
      steps.saveCheckpoint(log);
    if (stopSignal != 0 && session.isLeader())
      printNote(concat("saved step ", point.step, " in ",
                       quote(*options.checkpointDir),
                       "; the same command resumes from there"));
    if (stopSignal == 0 && options.save) {
      steps.checkStateFinite();
      saveWeights(job.program, *session.device, session.network, *options.save);
    }
    runner.printProfile();
    return stopSignal;
  }

private:
  void announce() {
    int64_t batch = job.program.batchSize;
    if (int64_t leftOut = point.examples % batch; leftOut != 0)
      printNote(concat("each epoch leaves out ", leftOut, " of the ",
                       point.examples, " examples, too few for a batch of ",
                       batch));
    if (session.resumed && firstStep > lastStep)
      printNote(concat("training has reached step ", point.step,
                       " already; to go on, raise --steps or --epochs"));
    if (session.resumed)
      log.begin("resume", point.step).end();
    log.forgetFrom(firstStep);
  }

  void runSteps() {
    std::unique_ptr<BatchFeed> feed = job.task.openFeed(
        session.network.place(),
        {.batches = lastStep - point.step,
         .leavesOutShortBatch = true,
         .shuffleSeed =
             point.isShuffled ? std::optional(point.seed) : std::nullopt,
         .start = point.position,
         .batchesDone = point.step});
    runner.prefetchFrom(*feed);
    stopwatch.lap();
    while (const Batch *batch = feed->next()) {
      runStep(*batch);
      bool evaluates = isDue(options.evalEvery);
      bool saves = session.checkpoints && isDue(options.checkpointEvery);
      // A checkpoint follows its evaluation, which a resumed run would skip.
      if (evaluates)
        evaluate();
      if (saves)
        steps.saveCheckpoint(log);
      if (point.step < lastStep && isToStop())
        return;
      if (evaluates || saves)
        stopwatch.lap();
    }
  }

  bool isDue(std::optional<int64_t> every) const {
    return every && point.step % *every == 0;
  }

  /// Whether any rank has been asked to stop.
  bool isToStop() {
    if (session.checkpoints && stopSignal == 0)
      stopSignal = session.network.largest(deferredStopSignal());
    return stopSignal != 0;
  }

  void runStep(const Batch &batch) {
    point.position = batch.after;
    steps.take(job.task, runner, accumulator, batch, rates.at(point.step + 1),
               log, stopwatch);
    if (session.isLeader())
      progress.update(point.step,
                      (point.step - firstStep + 1) * job.program.batchSize,
                      accumulator.valueOf("loss"));
    runner.endBatch();
  }

  void evaluate() {
    if (!evaluator)
      return;
    evaluatedStep = point.step;
    std::optional<std::string> summary =
        evaluateAll(*evaluator, *job.evaluation, point.step, log,
                    [&](auto...) { return !isToStop(); });
    if (!summary || !session.isLeader())
      return;
    std::string line;
    for (char letter : *summary)
      line += letter == '\n' ? "  " : std::string(1, letter);
    printLine(concat("evaluation at step ", point.step, "  "),
              line.substr(0, line.size() - 2));
  }

  Session &session;
  Job &job;
  const Options &options;
  Log &log;
  TrainingPoint point;
  const int64_t firstStep;
  const int64_t lastStep;
  LearningRates rates;
  Runner runner;
  MetricAccumulator accumulator;
  std::optional<Runner> evaluator;
  Progress progress;
  StepTaker steps;
  Stopwatch stopwatch;
  std::optional<int64_t> evaluatedStep;
  int stopSignal = 0;
};

} // namespace

int train(Session &session, Log &log) { return Training(session, log).run(); }

} // namespace epl::runtime
