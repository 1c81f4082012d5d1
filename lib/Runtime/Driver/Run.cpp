// Decides whether this process is a whole job, one of its ranks or their
// launcher, and sees to it that a failure is told once.

#include "epl/Runtime/Run.h"

#include "Driver/Commands.h"
#include "Ranks/LocalLaunch.h"
#include "Ranks/SupervisorLink.h"
#include "Ranks/World.h"
#include "Support/Messages.h"
#include "Support/Signals.h"

#include <algorithm>
#include <cstdio>
#include <fcntl.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

/// Otherwise a data file could become standard error.
void fillClosedStreams() {
  for (int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(stream, F_GETFD) < 0)
      open("/dev/null", O_RDWR);
}

int run(const ProgramImage &image, const std::vector<std::string> &arguments,
        const Launcher &launcher,
        const std::optional<SupervisorLink> &supervisor) {
  Program program = parseProgram(image);
  Options options = parseOptions(program, arguments);
  if (!options.help.empty()) {
    if (launcher.rank == 0)
      std::fputs(options.help.c_str(), stdout);
    return 0;
  }
  launcher.check(program.ranks());
  checkCpuFeatures(program.cpu, program.cpuFeatures);
  Job job(program, options);
  if (launcher.rank == 0)
    job.checkOutputs();
  if (program.ranks() > 1 && launcher.kind == Launcher::Kind::None &&
      !supervisor)
    return launchLocalRanks(program.ranks(), arguments);

  std::unique_ptr<World> world = joinWorld(program, options.threads);
  if (supervisor)
    supervisor->adoptStandardError();
  if (world->lacksSharedMemory() && launcher.rank == 0)
    printNote("no shared-memory window can be had (is /dev/shm full?), so the "
              "ranks use MPI's slower collectives");
  startThreads(world->threadPlan());
  runCommand(job, world->network());
  world->leave();
  if (supervisor)
    supervisor->send(Report::Done);
  return 0;
}

void reportFailure(std::string_view message, const Launcher &launcher,
                   const std::optional<SupervisorLink> &supervisor) {
  if (supervisor)
    return supervisor->send(Report::Failed, message);
  // The supervisor is gone, or could not be reached: no one else will speak.
  if (std::getenv(jobFolderVariable) != nullptr)
    return printError(message);
  // Other ranks may have met the same error. The launcher ends the job when one
  // exits, so if each waits its turn, usually only the first gets to speak.
  if (launcher.kind == Launcher::Kind::Joinable)
    sleep(2 * std::clamp(launcher.rank, 0, 3));
  if (launcher.kind != Launcher::Kind::Foreign || launcher.rank == 0)
    printError(message);
}

} // namespace

int runExecutable(const ProgramImage &image,
                  std::vector<std::string> arguments) {
  fillClosedStreams();
  Launcher launcher = Launcher::detect();
  handleSignals(/*announce=*/launcher.kind == Launcher::Kind::None);
  std::optional<SupervisorLink> supervisor;
  try {
    supervisor = SupervisorLink::connect(launcher.rank);
    if (supervisor)
      arguments = supervisor->arguments();
    return run(image, arguments, launcher, supervisor);
  } catch (const std::bad_alloc &) {
    reportFailure("out of memory", launcher, supervisor);
  } catch (const std::exception &error) {
    reportFailure(error.what(), launcher, supervisor);
  }
  return 1;
}

} // namespace epl::runtime
