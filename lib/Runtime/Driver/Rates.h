// The learning rates of each step.

#ifndef EPL_RUNTIME_DRIVER_RATES_H
#define EPL_RUNTIME_DRIVER_RATES_H

#include "Driver/Options.h"

namespace epl::runtime {

class LearningRates {
public:
  /// Fails unless it can give the rates of all steps up to `lastStep`.
  LearningRates(const Program &program, const Options &options,
                int64_t lastStep);

  /// One for each parameter group. Valid until the next call.
  std::span<const double> at(int64_t step);

  /// Both are for messages, and differ if the rates would.
  std::string describeBases() const;
  std::string describeSchedule() const;

private:
  int64_t decaySteps() const;
  double factorFromFlags(int64_t step) const;
  double factorFromModel(size_t group, int64_t step) const;

  const Program &program;
  const ScheduleOptions &schedule;
  int64_t lastStep;
  std::vector<double> bases;
  std::vector<double> current;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_RATES_H
