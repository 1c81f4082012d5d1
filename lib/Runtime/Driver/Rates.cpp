// The learning rates of each step.

#include "Driver/Rates.h"

#include "Support/Checksum.h"
#include "Support/Messages.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace epl::runtime {

static std::vector<double> scaledRates(std::vector<double> rates,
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

LearningRates::LearningRates(const Program &program, const Options &options,
                             int64_t lastStep)
    : program(program), schedule(options.schedule), lastStep(lastStep),
      bases(scaledRates(program.learningRates, options.learningRate)),
      current(bases) {
  for (size_t group = 0; group < bases.size() && !schedule.kind; ++group)
    factorFromModel(group, std::max<int64_t>(lastStep, 1));
}

std::span<const double> LearningRates::at(int64_t step) {
  for (size_t group = 0; group < bases.size(); ++group)
    current[group] = bases[group] * factorFromFlags(step) *
                     (schedule.kind ? 1 : factorFromModel(group, step));
  return current;
}

std::string LearningRates::describeBases() const {
  std::string text;
  for (double base : bases)
    text += concat(text.empty() ? "" : ", ", base);
  return text;
}

std::string LearningRates::describeSchedule() const {
  using enum ScheduleOptions::Kind;
  uint32_t checksum = 0;
  for (const auto &[steps, factors] : program.rateTables)
    checksum = crc32c(std::as_bytes(std::span(steps)),
                      crc32c(std::as_bytes(std::span(factors)), checksum));
  std::string text = "constant";
  if (!schedule.kind && checksum != 0)
    text = concat("the model's (checksum ", checksum, ")");
  else if (schedule.kind == Step)
    text = concat("step (by ", schedule.decayFactor.value_or(0.1), " every ",
                  counted(decaySteps(), "step"), ")");
  else if (schedule.kind.value_or(Constant) != Constant)
    text = concat(schedule.kind == Linear ? "linear" : "cosine", " (to ",
                  schedule.decayFactor.value_or(0), " in ",
                  counted(decaySteps(), "step"), ")");
  if (schedule.warmupSteps > 0)
    text += " after a warm-up of " + counted(schedule.warmupSteps, "step");
  return text;
}

int64_t LearningRates::decaySteps() const {
  return std::max<int64_t>(
      1, schedule.decaySteps.value_or(lastStep - schedule.warmupSteps));
}

double LearningRates::factorFromFlags(int64_t step) const {
  using enum ScheduleOptions::Kind;
  int64_t past = step - 1 - schedule.warmupSteps;
  if (past < 0)
    return static_cast<double>(step - 1) /
           static_cast<double>(schedule.warmupSteps);
  ScheduleOptions::Kind kind = schedule.kind.value_or(Constant);
  if (kind == Constant)
    return 1;
  if (kind == Step)
    return std::pow(schedule.decayFactor.value_or(0.1),
                    past / schedule.decaySteps.value_or(1));
  double done = std::min(1.0, static_cast<double>(past) /
                                  static_cast<double>(decaySteps()));
  double left =
      kind == Linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return std::lerp(schedule.decayFactor.value_or(0), 1.0, left);
}

double LearningRates::factorFromModel(size_t group, int64_t step) const {
  const auto &[steps, factors] = program.rateTables[group];
  if (steps.empty())
    return 1;
  if (step > steps.back())
    fail("the model's learning-rate schedule ends at step ", steps.back(),
         ", before step ", step,
         "; export a longer one, or replace it with --lr-schedule");
  size_t next = std::ranges::lower_bound(steps, step) - steps.begin();
  if (steps[next] == step)
    return factors[next];
  return std::lerp(factors[next - 1], factors[next],
                   static_cast<double>(step - steps[next - 1]) /
                       static_cast<double>(steps[next] - steps[next - 1]));
}

} // namespace epl::runtime
