#include "Driver/StepTaker.h"

#include "Driver/GradientCheck.h"
#include "Support/Messages.h"

#include <cmath>

namespace epl::runtime {

constexpr int maxSkippedInARow = 100;

StepTaker::StepTaker(Session &session, TrainingPoint &point, bool isSaved)
    : session(session), point(point), firstStep(point.step + 1),
      checkedStep(point.step) {
  watchState();
  if (isSaved)
    savedStep = point.step;
}

void StepTaker::watchState() {
  finiteCheck.emplace(session.job.program.stages[session.network.place().stage],
                      *session.device);
  hasScales = false;
}

bool StepTaker::lacksScales() {
  if (std::exchange(hasScales, true))
    return false;
  float least = 0;
  for (const StateTensor &tensor :
       session.job.program.stages[session.network.place().stage].state) {
    if (!tensor.name.starts_with("amp.fp8."))
      continue;
    // A history begins with its newest maximum, and starts out negative.
    float newest = 0;
    session.device->read(tensor.offset,
                         std::as_writable_bytes(std::span(&newest, 1)));
    least = std::min(least, newest);
  }
  return session.network.largest(least < 0 ? 1 : 0) > 0;
}

void StepTaker::take(const Task &task, Runner &runner,
                     MetricAccumulator &accumulator, const Batch &batch,
                     std::span<const double> rates, Log &log,
                     Stopwatch &stopwatch) {
  const auto &functions = task.program.stages.front().functions;
  if (!functions.contains("calibrate") || !lacksScales())
    return run(task, runner, accumulator, batch, rates, log, stopwatch);
  Runner inBF16(session, task, "calibrate");
  accumulator.switchTo(inBF16, {});
  run(task, inBF16, accumulator, batch, rates, log, stopwatch);
  accumulator.switchTo(runner, {});
  if (functions.contains("setup"))
    Executor(task.program, "setup", *session.device, session.network)
        .run({}, nullptr);
}

void StepTaker::run(const Task &task, Runner &runner,
                    MetricAccumulator &accumulator, const Batch &batch,
                    std::span<const double> rates, Log &log,
                    Stopwatch &stopwatch) {
  ++point.step;
  std::optional<GradientCheck> check;
  if (point.step == firstStep &&
      task.program.stages.front().functions.contains("check"))
    check.emplace(session, task, batch, point.step, rates);
  runner.run(batch, point.step, rates);
  accumulator.reset();
  accumulator.add();
  if (!session.isLeader())
    return;
  bool isSkipped = accumulator.valueOf("skipped").value_or(0) != 0;
  if (!isSkipped)
    checkFinite(accumulator);
  if (check && isSkipped)
    printNote("the first step overflowed, so its gradients are not "
              "checked; lower amp.loss_scale");
  else if (check)
    check->compare(runner);
  log.begin("step", point.step);
  accumulator.addTo(log);
  if (!rates.empty())
    log.add("learning_rate", rates.front());
  log.add("seconds", stopwatch.lap()).end();
  countSkipped(isSkipped);
}

template <typename... Parts>
void StepTaker::failAsNotFinite(const Parts &...parts) const {
  fail(parts..., " step ", point.step, ", so nothing ",
       savedStep ? "more " : "",
       "was saved; check the data, or lower --learning-rate");
}

void StepTaker::checkFinite(const MetricAccumulator &accumulator) {
  double loss = accumulator.valueOf("loss").value_or(0);
  double norm = accumulator.valueOf("grad_norm").value_or(0);
  nanLossesInARow = std::isnan(loss) ? nanLossesInARow + 1 : 0;
  // A mean over no labels is 0 / 0, and yet its gradients are zero. Only the
  // leader's state is looked at here, but each save looks at all.
  if (std::isnan(loss) && std::isfinite(norm) &&
      !finiteCheck->hasNanOrSpoiled())
    return tolerateNanLoss();
  for (auto [value, what] : {std::pair{loss, "loss"}, {norm, "gradient norm"}})
    if (!std::isfinite(value))
      failAsNotFinite("the ", what, " is not finite (",
                      std::isnan(value) ? "nan" : concat(value), ") in");
}

void StepTaker::tolerateNanLoss() {
  if (nanLossesInARow == maxSkippedInARow)
    failAsNotFinite("the loss is not finite (nan) in ", maxSkippedInARow,
                    " steps in a row, up to");
  if (nanLossesInARow == 1)
    printNote(concat("the loss of step ", point.step,
                     " is not a number, as when all labels of a batch are "
                     "ignored; the weights are still finite, so training "
                     "goes on"));
}

void StepTaker::checkStateFinite() {
  if (std::exchange(checkedStep, point.step) == point.step)
    return;
  session.network.together([&] {
    if (const StateTensor *tensor = finiteCheck->findSpoiled())
      failAsNotFinite(quote(tensor->name), " is not finite after");
  });
}

void StepTaker::countSkipped(bool isSkipped) {
  skippedInARow = isSkipped ? skippedInARow + 1 : 0;
  if (isSkipped)
    printNote(
        concat("step ", point.step, " is skipped: its gradient overflowed"));
  if (skippedInARow == maxSkippedInARow)
    fail(maxSkippedInARow,
         " steps in a row were skipped, as their gradients were not finite; "
         "check the data, lower amp.loss_scale or --learning-rate, or use "
         "amp.dtype=bf16");
}

void StepTaker::saveCheckpoint(Log &log) {
  if (!session.checkpoints)
    return;
  Stopwatch saving;
  checkStateFinite();
  session.checkpoints->save(*session.device, point, session.job.options.keep);
  savedStep = point.step;
  log.begin("checkpoint", point.step).add("seconds", saving.seconds()).end();
}

} // namespace epl::runtime
