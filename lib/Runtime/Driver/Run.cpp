// Decides whether this process is a whole job, one of its ranks or their
// launcher, and sees to it that a failure is told once.

#include "epl/Runtime/Run.h"

#include "Check/Check.h"
#include "Collectives/World.h"
#include "Driver/Agreement.h"
#include "Driver/Commands.h"
#include "Driver/Serve.h"
#include "Launch/LocalLaunch.h"
#include "Launch/SupervisorLink.h"
#include "Support/Checksum.h"
#include "Support/File.h"
#include "Support/Messages.h"
#include "Support/Signals.h"
#include "Workers/Worker.h"
#include "epl/Runtime/Device.h"

#include <algorithm>
#include <cstdio>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

/// Otherwise a data file could become standard error.
void fillClosedStreams() {
  for (int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(stream, F_GETFD) < 0)
      open("/dev/null", O_RDWR);
}

/// Every data file stays open.
void allowManyFiles() {
  constexpr rlim_t plenty = 1 << 17;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, plenty));
  setrlimit(RLIMIT_NOFILE, &limit);
}

class Process {
public:
  Process(const ProgramImage &image, std::vector<std::string> arguments)
      : image(image), arguments(std::move(arguments)) {}

  int main() {
    handleSignals(/*announce=*/launcher.kind == Launcher::Kind::None);
    try {
      supervisor = SupervisorLink::connect(launcher.rank);
      if (supervisor)
        arguments = supervisor->arguments();
      return run();
    } catch (const std::bad_alloc &) {
      return reportFailure(Report::Failed, "out of memory");
    } catch (const LostRank &error) {
      return reportFailure(Report::Lost, error.what());
    } catch (const std::exception &error) {
      return reportFailure(Report::Failed, error.what());
    }
  }

private:
  int run() {
    program = parseProgram(image);
    options = parseOptions(program, arguments);
    if (!options.help.empty()) {
      if (launcher.rank == 0)
        std::fputs(options.help.c_str(), stdout);
      return 0;
    }
    if (options.command == Command::Check) {
      checkProgram(program);
      return 0;
    }
    program.predicts = options.command == Command::Predict;
    if (std::optional<Platform> platform = findPlatform())
      return runWorker(*platform);
    launcher.check(program.ranks());
    if (supervisor)
      return runRank();
    if (launcher.kind == Launcher::Kind::None)
      return launch();
    if (options.hosts || options.maxRestarts > 0)
      fail(options.hosts ? "--hosts" : "--max-restarts",
           " needs the executable to start the ranks; run it without a "
           "launcher, or leave out the flag");
    return runRank();
  }

  /// A launcher that can join its ranks has the last word, unless all that it
  /// started was torchrun.
  std::optional<Platform> findPlatform() const {
    if (supervisor || (launcher.kind == Launcher::Kind::Joinable &&
                       !Platform::isUnderTorchrun()))
      return std::nullopt;
    std::optional<Platform> platform = Platform::detect();
    // An evaluator evaluates as a job of its own.
    if (platform && platform->ownRole == "evaluator" &&
        options.command == Command::Evaluate)
      return std::nullopt;
    return platform;
  }

  int runWorker(const Platform &platform) {
    if (!platform.own) {
      printNote(concat("a task of type ", quote(platform.ownRole),
                       " has no part in ", quote(options.commandName),
                       ", and so this one ends"));
      return 0;
    }
    // Python's trainer knows of the workers that WORLD_SIZE tells of.
    bool isJoined = options.serves && platform.variable == "WORLD_SIZE";
    if (options.hosts || (options.stream && !isJoined))
      fail(options.hosts ? "--hosts" : "--stream", " would run a separate job ",
           "on each of the workers that ", platform.variable,
           " tells of; unset it, and start only one");
    if (options.maxRestarts > 0)
      fail("--max-restarts cannot restart workers that a platform started; "
           "leave it out, and let the platform restart them");
    launcher = {};
    worker.emplace(platform, program);
    if (worker->rankCount() > 1)
      if (std::optional<int> status =
              forkRanks(worker->rankCount(), options.timeout, indexInWorker))
        return *status;
    handleSignals(/*announce=*/!isForked());
    return runRank();
  }

  /// If so, its parent tells of a signal that ends it.
  bool isForked() const { return worker && worker->rankCount() > 1; }

  int launch() {
    LocalJob job{.ranks = program.ranks(),
                 .arguments = arguments,
                 .savesOnStop = options.command == Command::Train &&
                                options.checkpointDir.has_value(),
                 .restarts = options.maxRestarts,
                 .timeout = options.timeout};
    if (options.hosts) {
      job.hosts = parseHosts(*options.hosts, program.ranks());
      return launchRanks(job);
    }
    if (program.ranks() > 1) {
      // An error then comes before any rank has started.
      openJob(/*writes=*/true);
      return launchRanks(job);
    }
    if (options.maxRestarts > 0)
      if (std::optional<int> status =
              forkUntilDone(options.maxRestarts, options.timeout))
        return *status;
    return runRank();
  }

  std::unique_ptr<Job> openJob(bool writes) const {
    checkCpuFeatures(program.cpu, program.cpuFeatures);
    auto job = std::make_unique<Job>(program, options);
    if (writes)
      job->checkOutputs();
    return job;
  }

  int runRank() {
    prepareDeviceEnvironment(program);
    WorldOptions wishes{options.threads, options.timeout,
                        [this](const std::string &why) {
                          OutputFile::abandon();
                          _exit(reportFailure(Report::Lost, why));
                        }};
    world = worker ? worker->join(indexInWorker, wishes,
                                  image.manifest + fingerprintOfExecutable(),
                                  options.sharedArguments)
                   : joinWorld(program, wishes);
    if (supervisor)
      supervisor->adoptStandardError();
    Network &network = world->network();
    checkSameProgram(image, options, network);
    std::unique_ptr<Job> job;
    network.together([&] { job = openJob(network.rank() == 0); });
    checkSameFiles(*job, network);
    if (network.rank() == 0) {
      std::ranges::for_each(world->notes(), printNote);
      std::ranges::for_each(job->notesOnData(), printNote);
    }
    startThreads(world->threadPlan());
    bool hasTrainer = (worker ? indexInWorker : network.rank()) == 0;
    int stopSignal = options.serves ? serve(program, *job, network, hasTrainer)
                                    : runCommand(*job, network);
    world->leave();

    if (supervisor) {
      supervisor->send(stopSignal != 0 ? Report::Stopped : Report::Done,
                       concat(stopSignal));
      return 0;
    }
    if (stopSignal == 0)
      return 0;
    if (launcher.rank == 0 && !isForked())
      printError("stopped by " + signalName(stopSignal));
    if (launcher.kind == Launcher::Kind::None)
      dieBySignal(stopSignal);
    return 128 + stopSignal;
  }

  /// Returns the exit status.
  int reportFailure(Report kind, std::string_view message) const {
    if (supervisor) {
      supervisor->send(kind, message);
      return 1;
    }
    if (worker) {
      if (worker->isFirstToFail())
        printError(message);
      // Its connections stay open for a moment, so that the other ranks meet
      // the first failure, and not this one's exit.
      if (world)
        sleep(1);
      return 1;
    }
    // Other ranks may have met the same error. The launcher ends the job when
    // one exits, so if each waits its turn, usually only the first gets to
    // speak. If a supervisor is gone, or could not be reached, no one else will
    // speak.
    if (launcher.kind == Launcher::Kind::Joinable &&
        std::getenv(jobFolderVariable) == nullptr)
      sleep(2 * std::clamp(launcher.rank, 0, 3));
    if (launcher.kind != Launcher::Kind::Foreign || launcher.rank == 0)
      printError(message);
    return 1;
  }

  const ProgramImage &image;
  std::vector<std::string> arguments;
  Launcher launcher = Launcher::detect();
  std::optional<SupervisorLink> supervisor;
  Program program;
  Options options;
  std::optional<Worker> worker;
  int indexInWorker = 0;
  std::unique_ptr<World> world;
};

} // namespace

int runExecutable(const ProgramImage &image,
                  std::vector<std::string> arguments) {
  fillClosedStreams();
  allowManyFiles();
  return Process(image, std::move(arguments)).main();
}

} // namespace epl::runtime
