// Combines, over the batches of an evaluation, the reductions behind its
// outputs.

#ifndef EPL_RUNTIME_DRIVER_TOTALS_H
#define EPL_RUNTIME_DRIVER_TOTALS_H

#include "epl/Runtime/Device.h"

#include <valarray>

namespace epl::runtime {

class Totals {
public:
  /// Whether the compiler added the output for a formula.
  static bool isPart(const Output &output) {
    return output.name.starts_with("epl.part.");
  }

  /// Takes in the parts among the outputs of a batch of that many real rows.
  void add(std::span<const Output> outputs, Device &device, int64_t rows,
           int64_t batchSize);

  /// Whether the parts among these outputs have the sizes of those so far.
  bool fit(std::span<const Output> outputs) const;

  double valueOf(const Formula &formula) const { return evaluate(formula)[0]; }

  /// Whether the parts in the formula are.
  bool areFinite(const Formula &formula) const;

private:
  using Numbers = std::valarray<double>;

  struct Part {
    Numbers sum;
    Numbers weightedSum;
    Numbers largest;
    Numbers smallest;
  };

  Numbers evaluate(const Formula &formula) const;

  double examples = 0;
  /// A short batch counts as its share of a whole one.
  double batches = 0;
  std::map<std::string, Part> parts;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_TOTALS_H
