// What all commands do first and last.

#include "Driver/Commands.h"

#include "Support/Messages.h"

#include <cstdio>

namespace epl::runtime {

static void noteWhereStateCameFrom(const Session &session) {
  const Options &options = session.job.options;
  // A trainer starts every call from its files.
  if (options.stream)
    return;
  if (session.resumed)
    return printNote(concat(
        options.command == Command::Train ? "resuming from " : "using ",
        quote(session.checkpoints->folder().pathOf(session.resumed->step)),
        options.weights.empty() ? "" : ", in place of --weights"));
  for (const std::string &line : session.job.state->notes())
    printNote(line);
  if (options.weights.empty() && options.command != Command::Train)
    printNote("without --weights, the model has its untrained starting values");
}

int runCommand(Job &job, Network &network) {
  Session session(job, network);
  Log log;
  if (session.isLeader()) {
    noteWhereStateCameFrom(session);
    if (job.options.log)
      log.openFile(*job.options.log, /*appends=*/session.resumed.has_value());
    if (job.options.tensorboard)
      log.openTensorBoard(*job.options.tensorboard);
  }
  int stopSignal = 0;
  switch (job.options.command) {
  case Command::Train:
    stopSignal = train(session, log);
    break;
  case Command::Evaluate:
    evaluate(session, log);
    break;
  case Command::Predict:
    predict(session, log);
    break;
  case Command::Check:
    break;
  }
  if (std::fflush(stdout) != 0)
    failWithErrno("cannot write", "standard output");
  return stopSignal;
}

} // namespace epl::runtime
