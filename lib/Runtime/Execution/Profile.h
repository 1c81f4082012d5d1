// Where the time of a step goes, for --profile and --trace.

#ifndef EPL_RUNTIME_EXECUTION_PROFILE_H
#define EPL_RUNTIME_EXECUTION_PROFILE_H

#include "Support/Stopwatch.h"
#include "epl/Runtime/Device.h"

#include <array>

namespace epl::runtime {

/// Each charge takes all the time since the one before, so the parts add up.
class Profile {
public:
  /// Time outside the instructions. Transfers happen between them, and the
  /// waiting for sends between sections.
  enum class Phase : uint8_t { Input, Transfers, Sends, Output };

  /// It also keeps the first `maxEvents` charges, for a trace.
  Profile(const Function &function, size_t maxEvents = 0);

  void chargeInstruction(size_t index, int64_t microBatch);
  void charge(Phase phase) {
    chargeInstruction(instructionSeconds.size() + static_cast<size_t>(phase),
                      0);
  }

  /// With a timer, the charges up to `endRun` take the device's time.
  void beginRun(DeviceTimer *deviceTimer);
  /// For when the device has finished. The time in which it did not run counts
  /// as input.
  void endRun();

  /// The first step, which also faults memory in, is forgotten.
  void endStep();

  /// Two tables: by kind, and by kernel or by library call and shapes.
  std::string report() const;

  /// Those charges in the Trace Event format, each followed by a comma.
  std::string traceEvents(int rank) const;

private:
  struct Event {
    /// An instruction, or after those a phase.
    size_t index;
    int64_t microBatch;
    double seconds;
  };

  void book(const Event &event);

  /// By the wall clock, which hosts have roughly in common.
  std::chrono::system_clock::time_point start =
      std::chrono::system_clock::now();
  std::vector<Event> events;
  DeviceTimer *timer = nullptr;
  /// The charges whose seconds the timer has yet to tell.
  std::vector<Event> untimed;
  const Function &function;
  Stopwatch stopwatch;
  std::vector<double> instructionSeconds;
  std::array<double, 4> phaseSeconds{};
  int64_t steps = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_PROFILE_H
