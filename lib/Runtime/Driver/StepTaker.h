// Training steps and checkpoints, with the checks that keep a run from going on
// or saving once its numbers have ceased to be finite.

#ifndef EPL_RUNTIME_DRIVER_STEPTAKER_H
#define EPL_RUNTIME_DRIVER_STEPTAKER_H

#include "Driver/MetricAccumulator.h"
#include "Support/Stopwatch.h"
#include "Weights/FiniteCheck.h"

namespace epl::runtime {

/// Every rank makes the same calls.
class StepTaker {
public:
  /// It advances `point`, which `isSaved` if a checkpoint holds it.
  StepTaker(Session &session, TrainingPoint &point, bool isSaved);

  /// Runs the next step, and logs it with a lap of the stopwatch.
  void take(const Task &task, Runner &runner, MetricAccumulator &accumulator,
            const Batch &batch, std::span<const double> rates, Log &log,
            Stopwatch &stopwatch);

  /// A step can spoil the state although its loss is finite.
  void checkStateFinite();

  /// Takes the state as it is now for the start, after it has been replaced or
  /// has moved to another device.
  void watchState();

  void saveCheckpoint(Log &log);
  bool isSaved() const { return savedStep == point.step; }

private:
  template <typename... Parts>
  [[noreturn]] void failAsNotFinite(const Parts &...parts) const;
  /// Whether fp8 has yet to measure some tensor, on any rank.
  bool lacksScales();
  void run(const Task &task, Runner &runner, MetricAccumulator &accumulator,
           const Batch &batch, std::span<const double> rates, Log &log,
           Stopwatch &stopwatch);
  void checkFinite(const MetricAccumulator &accumulator);
  void tolerateNanLoss();
  void countSkipped(bool isSkipped);

  Session &session;
  TrainingPoint &point;
  const int64_t firstStep;
  std::optional<FiniteCheck> finiteCheck;
  int64_t checkedStep;
  std::optional<int64_t> savedStep;
  bool hasScales = false;
  int skippedInARow = 0;
  int nanLossesInARow = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_STEPTAKER_H
