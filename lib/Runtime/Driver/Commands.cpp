// The loops of train, evaluate and predict. Every rank runs them.

#include "Driver/Commands.h"

#include "Data/Save.h"
#include "Driver/Log.h"
#include "Driver/Progress.h"
#include "Driver/Session.h"
#include "Support/Messages.h"

#include <cstdio>
#include <numeric>

namespace epl::runtime {
namespace {

void train(Session &session, Log &log) {
  const Job &job = session.job;
  Progress progress("step", job.steps);
  Stopwatch stopwatch;
  constexpr int mostSkipped = 100;
  int skippedInARow = 0;
  for (int64_t step = 1; step <= job.steps; ++step) {
    session.runBatch(step - 1);
    if (session.isLeader()) {
      log.begin("step").add("step", step);
      for (const Session::Scalar &scalar : session.scalars()) {
        if (scalar.output->type == ElementType::Bool)
          log.addFlag(scalar.logKey, scalar.value != 0);
        else
          log.add(scalar.logKey, scalar.value);
      }
      if (!job.learningRates.empty())
        log.add("learning_rate", job.learningRates.front());
      log.add("seconds", stopwatch.lap()).end();
      skippedInARow = session.wasSkipped() ? skippedInARow + 1 : 0;
      if (skippedInARow > 0)
        printNote(
            concat("step ", step, " is skipped: its gradient overflowed"));
      if (skippedInARow == mostSkipped)
        fail(mostSkipped,
             " steps in a row were skipped, as their gradients "
             "were not finite; check the data, lower amp.loss_scale or "
             "--learning-rate, or use amp.dtype=bf16");
      progress.update(step, step * job.program.batchSize, session.loss());
    }
    session.endBatch();
  }
  if (job.options.save)
    saveWeights(job.program, *session.device, session.network,
                *job.options.save);
}

void evaluate(Session &session, Log &log) {
  const Job &job = session.job;
  const std::vector<Session::Scalar> &scalars = session.scalars();
  std::vector<double> sums(scalars.size());
  int64_t examples = 0;
  Progress progress("batch", job.steps);
  for (int64_t batch = 0; batch < job.steps; ++batch) {
    int64_t rows = session.runBatch(batch).validRows;
    examples += rows;
    std::optional<double> lossSoFar;
    for (size_t i = 0; i < scalars.size(); ++i) {
      sums[i] += scalars[i].value * static_cast<double>(rows);
      if (scalars[i].output->name == "loss")
        lossSoFar = sums[i] / static_cast<double>(examples);
    }
    if (session.isLeader())
      progress.update(batch + 1, examples, lossSoFar);
    session.endBatch();
  }
  if (!session.isLeader())
    return;

  log.begin("evaluate").add("step", int64_t{0}).add("examples", examples);
  std::string summary = concat("examples: ", examples, "\n");
  for (size_t i = 0; i < scalars.size(); ++i) {
    double mean = sums[i] / static_cast<double>(examples);
    log.add(scalars[i].logKey, mean);
    summary += concat(scalars[i].output->name, ": ", mean, "\n");
  }
  log.end();
  std::fputs(summary.c_str(), stdout);
}

/// Brings each batch's outputs to the first rank, which writes them.
class PredictionWriter {
public:
  explicit PredictionWriter(Session &session)
      : session(session), job(session.job) {
    if (session.isLeader() && job.options.output)
      writer = std::make_unique<SafetensorsWriter>(*job.options.output,
                                                   job.predictedEntries());
  }

  void append(int64_t firstRow, int64_t count) {
    // The other ranks of a replica have the same outputs, or none.
    if (const Place &place = session.network.place();
        place.stage != 0 || place.position != 0)
      return;
    size_t entry = 0;
    auto write = [&](int64_t rowBytes) {
      if (writer)
        writer->write(entry++, firstRow * rowBytes,
                      std::span(buffer).first(count * rowBytes));
    };
    for (const Output &output : job.outputs) {
      if (output.perExample) {
        gather(output);
        write(output.bytes() / output.shape.front());
      }
    }
    rows.resize(count);
    std::iota(rows.begin(), rows.end(), firstRow);
    for (size_t i = 0; writer && i < job.options.keptColumns.size(); ++i) {
      size_t column = job.inputs.size() + i;
      int64_t rowBytes = job.dataset.type(column).rowBytes();
      reserve(count * rowBytes);
      job.dataset.gather(column, rows, buffer.data());
      write(rowBytes);
    }
  }

  void commit() {
    if (writer)
      writer->commit();
  }

private:
  void reserve(size_t bytes) { buffer.resize(std::max(buffer.size(), bytes)); }

  void gather(const Output &output) {
    Communicator &communicator = session.network.along(Axis::Data);
    int64_t bytes = output.bytes();
    reserve(bytes * communicator.size());
    std::span own =
        std::span(buffer).subspan(bytes * communicator.rank(), bytes);
    session.device->read(output.offset, own);
    session.network.wait(communicator, communicator.startAllGather(
                                           own.data(), bytes, buffer.data()));
  }

  Session &session;
  Job &job;
  std::unique_ptr<SafetensorsWriter> writer;
  std::vector<std::byte> buffer;
  std::vector<int64_t> rows;
};

void predict(Session &session, Log &log) {
  const Job &job = session.job;
  PredictionWriter writer(session);
  Progress progress("batch", job.steps);
  for (int64_t batch = 0; batch < job.steps; ++batch) {
    const StepValues &values = session.runBatch(batch);
    writer.append(values.firstExample, values.validRows);
    if (session.isLeader())
      progress.update(batch + 1, values.firstExample + values.validRows,
                      std::nullopt);
    session.endBatch();
  }
  writer.commit();
  log.begin("predict").add("examples", job.dataset.rowCount()).end();
}

/// Says what the job leaves out, or does that may be a surprise.
void printNotes(const Job &job) {
  const Options &options = job.options;
  for (size_t i = 0; i < options.weights.size(); ++i)
    if (std::vector<std::string> names = job.state.ignoredNames(i);
        !names.empty())
      printNote(concat(
          quote(options.weights[i]),
          " has tensors that the model does not use: ", quoteList(names)));
  if (options.weights.empty() && options.command != Command::Train)
    printNote("without --weights, the model has its untrained starting values");

  int64_t leftOut = job.dataset.rowCount() % job.program.batchSize;
  if (options.command == Command::Train && leftOut != 0)
    printNote(concat(
        "each epoch leaves out ", leftOut, " of the ", job.dataset.rowCount(),
        " examples, too few for a batch of ", job.program.batchSize));

  std::vector<std::string> unwritten;
  for (const Output &output : job.outputs)
    if (options.command == Command::Predict && !output.perExample)
      unwritten.push_back(output.name);
  if (!unwritten.empty())
    printNote("outputs without a row for each example are not written: " +
              quoteList(unwritten));
}

} // namespace

void runCommand(Job &job, Network &network) {
  Session session(job, network);
  if (session.isLeader())
    printNotes(job);
  Log log(session.isLeader() ? job.options.log : std::nullopt);
  switch (job.options.command) {
  case Command::Train:
    train(session, log);
    break;
  case Command::Evaluate:
    evaluate(session, log);
    break;
  case Command::Predict:
    predict(session, log);
    break;
  }
  session.printProfile();
  if (std::fflush(stdout) != 0)
    failWithErrno("cannot write", "standard output");
}

} // namespace epl::runtime
