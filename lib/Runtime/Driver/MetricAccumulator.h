// A function's outputs, over one training step or over a whole evaluation.

#ifndef EPL_RUNTIME_DRIVER_METRICACCUMULATOR_H
#define EPL_RUNTIME_DRIVER_METRICACCUMULATOR_H

#include "Driver/Log.h"
#include "Driver/Metrics.h"
#include "Driver/Session.h"
#include "Driver/Totals.h"

namespace epl::runtime {

/// Every rank feeds one, but only the leader's has results.
class MetricAccumulator {
public:
  /// `totals` says how the outputs of several batches combine.
  MetricAccumulator(Runner &runner,
                    const std::map<std::string, Formula> &totals);

  /// Goes on with the same function for other input shapes. An output whose
  /// total has another formula there becomes the mean of its batches' values.
  void switchTo(Runner &other, const std::map<std::string, Formula> &totals);

  /// Takes in the outputs of the batch that has just run.
  void add();
  /// For a accumulator without totals.
  void reset();

  int64_t examples() const { return exampleCount; }

  /// That of the single-valued output of this name, so far.
  std::optional<double> valueOf(std::string_view name) const;

  /// False if the last batch has put an infinity or a NaN into the loss.
  bool isLossFinite() const;

  void addTo(Log &log);

  /// A line for each single value.
  std::string summary();

private:
  struct Entry {
    const Output *output;
    std::string logKey;
    /// Its collection, without "local_".
    std::string kind;
    /// Of the rows, it takes the first replica's alone.
    bool isLocal = false;
    const Formula *total = nullptr;
    std::optional<Metric> metric;
    const Output *labels = nullptr;

    double last = 0;
    double sum = 0;
    /// For the mean: of a single value by examples, and of rows by elements.
    double weightedSum = 0;
    double weight = 0;
    std::vector<double> list;

    void take(double value, double valueWeight);
  };

  const Entry *find(std::string_view name) const;
  void addRows(Entry &entry);
  void readRows(const Output &output, bool isLocal, std::vector<double> &into);
  double valueOf(const Entry &entry) const;

  Runner *runner;
  /// Whether the last batch was a training step.
  bool isStep = false;
  Totals parts;
  std::vector<Entry> entries;
  int64_t exampleCount = 0;
  std::vector<double> values;
  std::vector<double> labels;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_METRICACCUMULATOR_H
