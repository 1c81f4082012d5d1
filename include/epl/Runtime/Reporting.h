// What the driver makes of a program's rates and outputs. See
// docs/program-format.md.

#ifndef EPL_RUNTIME_REPORTING_H
#define EPL_RUNTIME_REPORTING_H

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace epl::runtime {

/// A parameter group's schedule: the factor of its rate at some steps, from 1,
/// with straight lines between them. Empty if it has none.
struct RateTable {
  std::vector<int64_t> steps;
  std::vector<double> factors;
};

/// An output's value over all batches, in terms of other outputs.
struct Formula {
  /// "number"; "sum", "mean", "largest" or "smallest", of `output` over the
  /// batches; "batches"; or an operation on the operands.
  std::string op;
  double number = 0;
  std::string output;
  std::vector<Formula> operands;
};

/// Both are by the name of the output.
struct Reporting {
  std::map<std::string, std::string> collections;
  std::map<std::string, Formula> totals;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_REPORTING_H
