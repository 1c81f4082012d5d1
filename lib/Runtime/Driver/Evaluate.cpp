// The command evaluate, and evaluation during training.

#include "Driver/Commands.h"
#include "Driver/MetricAccumulator.h"
#include "Driver/Progress.h"
#include "Support/Messages.h"

#include <cstdio>

namespace epl::runtime {

std::optional<std::string>
evaluateAll(Runner &runner, Task &task, int64_t step, Log &log,
            const std::function<bool(int64_t, int64_t, std::optional<double>)>
                &goesOn) {
  Session &session = runner.session;
  MetricAccumulator accumulator(runner, task.program.reporting.totals);
  std::unique_ptr<BatchFeed> feed = task.openPass(session.network.place());
  runner.prefetchFrom(*feed);
  int64_t batches = 0;
  while (const Batch *batch = feed->next()) {
    runner.run(*batch);
    accumulator.add();
    if (!accumulator.isLossFinite())
      fail("the loss is not finite in ", runner.lastValues().describe());
    runner.endBatch();
    if (!goesOn(++batches, accumulator.examples(), accumulator.valueOf("loss")))
      return std::nullopt;
  }
  if (!session.isLeader())
    return "";
  log.begin("evaluate", step).add("examples", accumulator.examples());
  accumulator.addTo(log);
  log.end();
  return accumulator.summary();
}

void evaluate(Session &session, Log &log) {
  Task &task = session.job.task;
  Runner runner(session, task);
  Progress progress("batch", task.batchesInPass());
  std::optional<std::string> summary = evaluateAll(
      runner, task, session.resumed ? session.resumed->step : 0, log,
      [&](int64_t batches, int64_t examples, std::optional<double> loss) {
        if (session.isLeader())
          progress.update(batches, examples, loss);
        return true;
      });
  std::fputs(summary.value_or("").c_str(), stdout);
  runner.printProfile();
}

} // namespace epl::runtime
