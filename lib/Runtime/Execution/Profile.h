// Where the time of a step goes, for --profile.

#ifndef EPL_RUNTIME_EXECUTION_PROFILE_H
#define EPL_RUNTIME_EXECUTION_PROFILE_H

#include "Support/Stopwatch.h"
#include "epl/Runtime/Program.h"

#include <array>

namespace epl::runtime {

/// Each charge takes all the time since the one before, so the parts add up.
class Profile {
public:
  /// Time outside the instructions. Transfers happen between them, and the
  /// waiting for sends between sections.
  enum class Phase : uint8_t { Input, Transfers, Sends, Output };

  explicit Profile(const Function &function);

  void chargeInstruction(size_t index) {
    instructionSeconds[index] += stopwatch.lap();
  }
  void charge(Phase phase) {
    phaseSeconds[static_cast<size_t>(phase)] += stopwatch.lap();
  }

  /// The first step, which also faults memory in, is forgotten.
  void endStep();

  /// Two tables: by kind, and by kernel or by routine and shapes.
  std::string report() const;

private:
  const Function &function;
  Stopwatch stopwatch;
  std::vector<double> instructionSeconds;
  std::array<double, 4> phaseSeconds{};
  int64_t steps = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_PROFILE_H
