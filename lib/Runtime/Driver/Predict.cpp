// The command predict.

#include "Driver/Commands.h"
#include "Driver/Progress.h"
#include "Support/Messages.h"

namespace epl::runtime {

/// Calls `visit(bytes)` with the real rows of each of `predictedEntries`. Only
/// on the leader are they all there.
template <typename Visit>
static void forEachPrediction(Runner &runner, const Batch &batch, Visit visit) {
  for (const Output &output : runner.outputs())
    if (output.perExample)
      visit(runner.gather(output).first(output.bytes() / output.shape.front() *
                                        batch.validRows));
  for (const std::vector<std::byte> &kept :
       std::span(batch.columns).subspan(runner.session.job.task.inputs.size()))
    visit(std::span(kept));
}

static void noteUnwritten(const Task &task) {
  std::vector<std::string> unwritten;
  for (const Output &output : task.outputs)
    if (!output.perExample)
      unwritten.push_back(output.name);
  if (!unwritten.empty())
    printNote("outputs without a row for each example are not written: " +
              quoteList(unwritten));
}

void predict(Session &session, Log &log) {
  Job &job = session.job;
  Runner runner(session, job.task);
  std::optional<SafetensorsWriter> writer;
  if (session.isLeader()) {
    noteUnwritten(job.task);
    if (job.options.output)
      writer.emplace(*job.options.output, job.predictedEntries());
  }
  Progress progress("batch", job.task.batchesInPass());
  std::unique_ptr<BatchFeed> feed = job.task.openPass(session.network.place());
  runner.prefetchFrom(*feed);
  int64_t batches = 0;
  int64_t examples = 0;
  while (const Batch *batch = feed->next()) {
    runner.run(*batch);
    size_t entry = 0;
    forEachPrediction(runner, *batch, [&](std::span<const std::byte> rows) {
      if (session.isLeader())
        feed->reply(rows);
      if (writer)
        writer->write(entry++, std::ssize(rows) / batch->validRows * examples,
                      rows);
    });
    examples += batch->validRows;
    if (session.isLeader())
      progress.update(++batches, examples, std::nullopt);
    runner.endBatch();
  }
  if (writer)
    writer->commit();
  log.begin("predict").add("examples", examples).end();
  runner.printProfile();
}

} // namespace epl::runtime
