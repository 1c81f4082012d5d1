// The loops of train, evaluate and predict. Every rank runs them.

#ifndef EPL_RUNTIME_DRIVER_COMMANDS_H
#define EPL_RUNTIME_DRIVER_COMMANDS_H

#include "Driver/Log.h"
#include "Driver/Session.h"

namespace epl::runtime {

/// Returns the signal at which training saved and stopped, or else 0.
int runCommand(Job &job, Network &network);

int train(Session &session, Log &log);
void evaluate(Session &session, Log &log);
void predict(Session &session, Log &log);

/// Runs the task's data through `runner`, and logs the result under `step`.
/// Returns the leader's summary, or none if `goesOn(batches, examples, loss)`,
/// which all ranks must answer alike, cut it short.
std::optional<std::string> evaluateAll(
    Runner &runner, Task &task, int64_t step, Log &log,
    const std::function<bool(int64_t, int64_t, std::optional<double>)> &goesOn);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_COMMANDS_H
