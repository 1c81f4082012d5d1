// The ranks of a job, as one of them sees it.

#include "Collectives/World.h"

#include "Collectives/Groups.h"
#include "Collectives/MpiLibrary.h"
#include "Collectives/MpiSegments.h"
#include "Support/Deadline.h"
#include "Support/Messages.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <unistd.h>

namespace epl::runtime {
namespace {

std::optional<int> numberInEnvironment(const char *name) {
  const char *text = std::getenv(name);
  int value = 0;
  if (text == nullptr ||
      std::from_chars(text, text + std::strlen(text), value).ec != std::errc())
    return std::nullopt;
  return value;
}

void checkSize(int started, int ranks) {
  if (started != ranks)
    fail("the launcher started ", counted(started, "rank"),
         ", but this executable was compiled for ", ranks,
         "; start that many, or run it without a launcher");
}

/// mpirun binds each rank to one core, unless it is told not to. `used` are the
/// processors of all ranks of this host.
std::vector<std::string> notesOnBinding(const cpu_set_t &used,
                                        std::optional<int> threads) {
  cpu_set_t own = allowedCpus();
  cpu_set_t offered;
  if (Launcher::detect().kind != Launcher::Kind::Joinable ||
      (threads && *threads <= CPU_COUNT(&own)) ||
      sched_getaffinity(getppid(), sizeof(offered), &offered) != 0)
    return {};
  // The rest of a Slurm node belongs to other jobs.
  int available = std::min(
      CPU_COUNT(&offered),
      numberInEnvironment("SLURM_JOB_CPUS_PER_NODE").value_or(INT_MAX));
  if (CPU_COUNT(&used) >= available)
    return {};
  return {concat("the launcher has bound this host's ranks to ",
                 CPU_COUNT(&used), " of its ", available,
                 " processors, and the others lie idle; give mpirun --bind-to "
                 "none, or srun a larger --cpus-per-task")};
}

class SoloWorld final : public World {
public:
  explicit SoloWorld(std::optional<int> threads)
      : threads(threads), plan(planThreads(discoverCpus(), threads)) {}

  Network &network() override { return solo; }
  const ThreadPlan &threadPlan() const override { return plan; }
  std::vector<std::string> notes() const override {
    return notesOnBinding(allowedCpus(), threads);
  }
  void leave() override {}

private:
  std::optional<int> threads;
  ThreadPlan plan;
  Network solo;
};

class MpiWorld final : public World {
public:
  MpiWorld(const Program &program, const WorldOptions &options)
      : options(options) {
    Deadline deadline = limit("joined the job");
    // Otherwise Open MPI answers a fatal signal with a stack dump.
    setenv("OMPI_MCA_opal_signal", "", /*replace=*/0);
    // The only window is a shared one, and UCX complains when asked for that.
    setenv("OMPI_MCA_osc", "sm", /*replace=*/0);
    int provided = 0;
    mpi.check(mpi.initThread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided),
              "start");
    mpi.setErrorHandler(mpi.world, mpi.errorsReturn);
    mpi.commRank(mpi.world, &rank);
    mpi.commSize(mpi.world, &size);
    checkSize(size, program.ranks());

    mpi.check(mpi.commSplitType(mpi.world, MPI_COMM_TYPE_SHARED, rank,
                                mpi.noInfo, &host),
              "find the ranks of this host");
    // Cores go by the launcher's order, and all else by the plan's.
    if (!program.placement.empty()) {
      rank = rankOfProcess(program, rank);
      mpi.check(mpi.commSplit(mpi.world, 0, rank, &mpi.world),
                "place the ranks");
    }
    mpi.commRank(host, &hostRank);
    mpi.commSize(host, &hostSize);
    plan = planThreads(shareCpus(), options.threads);

    topology.rank = rank;
    topology.isOversubscribed = plan.isOversubscribed();
    openWindow();
    findHosts();
    connections = connectGroups(program, topology, createMpiMessenger(mpi),
                                options.timeout);
    // Each rank of this host has a segment, which all of them map.
    std::set<std::string> mapped = MpiSegments::findMapped();
    if (allAgree(std::ssize(mapped) == hostSize) && hostRank == 0)
      segments.unlink(std::move(mapped));
  }

  Network &network() override { return connections; }
  const ThreadPlan &threadPlan() const override { return plan; }

  std::vector<std::string> notes() const override {
    std::vector<std::string> lines = notesOnBinding(usedCpus, options.threads);
    if (window == nullptr && hostSize > 1)
      lines.emplace_back("no shared-memory window can be had (is /dev/shm "
                         "full?), so the ranks use slower collectives");
    return lines;
  }

  void leave() override {
    // Unlike MPI's barriers, this one sleeps while rank 0 saves.
    connections.largest(0);
    segments.putBackNames();
    Deadline deadline = limit("left the job");
    setPulse(nullptr);
    if (window != nullptr)
      mpi.check(mpi.freeWindow(&window), "free its window");
    mpi.check(mpi.finalize(), "finish");
  }

private:
  /// Starting and ending MPI takes seconds on a busy machine, whatever the
  /// timeout.
  Deadline limit(const char *what) const {
    double seconds = std::min(options.timeout + 20, 2 * options.timeout + 8);
    return {seconds, [this, seconds, what] {
              options.giveUp(concat("not all ranks have ", what, " after ",
                                    seconds, " s; see --timeout"));
            }};
  }

  void findHosts() {
    const auto &windowParts = topology.windowParts;
    struct Whereabouts {
      int32_t neighbourhood;
      std::array<char, HOST_NAME_MAX + 1> name;
    } own{windowParts.empty() ? rank : windowParts.begin()->first};
    gethostname(own.name.data(), HOST_NAME_MAX);
    std::vector<Whereabouts> all(size);
    mpi.check(mpi.allGather(&own, sizeof(own), mpi.u8, all.data(), sizeof(own),
                            mpi.u8, mpi.world),
              "list the hosts");
    for (const Whereabouts &each : all) {
      topology.neighbourhoods.push_back(each.neighbourhood);
      if (hostSize < size)
        topology.hosts.emplace_back(each.name.data());
    }
  }

  /// Ranks that a launcher has bound to different processors keep their own.
  CpuShare shareCpus() {
    cpu_set_t own = allowedCpus();
    std::vector<cpu_set_t> all(hostSize);
    mpi.check(mpi.allGather(&own, sizeof(own), mpi.u8, all.data(), sizeof(own),
                            mpi.u8, host),
              "compare the ranks' processors");
    CpuShare share = discoverCpus();
    share.sharers = 0;
    for (int other = 0; other < hostSize; ++other) {
      if (other == hostRank)
        share.place = share.sharers;
      share.sharers += CPU_EQUAL(&own, &all[other]) ? 1 : 0;
      CPU_OR(&usedCpus, &usedCpus, &all[other]);
    }
    return share;
  }

  bool allAgree(bool condition) const {
    int32_t all = condition ? 1 : 0;
    mpi.check(mpi.allReduce(MPI_IN_PLACE, &all, 1, mpi.i32, mpi.min, host),
              "reach the other ranks");
    return all != 0;
  }

  /// Touching a window that its file system cannot hold would raise SIGBUS.
  bool hasRoomForWindow() const {
    const char *folder = std::getenv("OMPI_MCA_osc_sm_backing_directory");
    std::error_code error;
    auto space =
        std::filesystem::space(folder != nullptr ? folder : "/dev/shm", error);
    return !error && space.available > 2 * windowBytes() * hostSize;
  }

  /// Leaves `window` null if it cannot be had.
  void openWindow() {
    if (hostSize == 1 || !allAgree(hasRoomForWindow()))
      return;
    void *own = nullptr;
    int code =
        mpi.allocateShared(static_cast<MPI_Aint>(windowBytes()), 1, mpi.noInfo,
                           host, static_cast<void *>(&own), &window);
    if (code == MPI_SUCCESS)
      std::memset(own, 0, windowBytes());
    if (!allAgree(code == MPI_SUCCESS)) {
      window = nullptr;
      return;
    }
    std::vector<int32_t> ranks(hostSize);
    mpi.check(mpi.allGather(&rank, 1, mpi.i32, ranks.data(), 1, mpi.i32, host),
              "list the ranks of this host");
    for (int owner = 0; owner < hostSize; ++owner) {
      MPI_Aint bytes = 0;
      int unit = 0;
      mpi.check(mpi.queryShared(
                    window, owner, &bytes, &unit,
                    static_cast<void *>(&topology.windowParts[ranks[owner]])),
                "map its window");
    }
  }

  WorldOptions options;
  MpiLibrary mpi;
  int rank = 0;
  int size = 0;
  MPI_Comm host = nullptr;
  int hostRank = 0;
  int hostSize = 0;
  MPI_Win window = nullptr;
  MpiSegments segments;
  Topology topology;
  cpu_set_t usedCpus{};
  ThreadPlan plan;
  Network connections;
};

} // namespace

Launcher Launcher::detect() {
  if (auto size = numberInEnvironment("OMPI_COMM_WORLD_SIZE"))
    return {Kind::Joinable,
            numberInEnvironment("OMPI_COMM_WORLD_RANK").value_or(0), *size};
  // A Slurm step of one task, such as an interactive shell, starts its own
  // ranks.
  std::optional<int> tasks = numberInEnvironment("SLURM_STEP_NUM_TASKS");
  if (tasks == 1)
    return {};
  if (auto rank = numberInEnvironment("PMIX_RANK"))
    return {Kind::Joinable, *rank, tasks.value_or(0)};
  if (tasks)
    return {Kind::Foreign, numberInEnvironment("SLURM_PROCID").value_or(0),
            *tasks};
  if (int size = numberInEnvironment("PMI_SIZE").value_or(1); size > 1)
    return {Kind::Foreign, numberInEnvironment("PMI_RANK").value_or(0), size};
  return {};
}

void Launcher::check(int ranks) const {
  if (size != 0 && (kind == Kind::Joinable || ranks == 1))
    checkSize(size, ranks);
  if (kind == Kind::Foreign)
    fail("Open MPI cannot join the launcher that started these ", size,
         " processes; use Open MPI's mpirun, srun --mpi=pmix, or no launcher");
  if (rank >= ranks)
    fail("the launcher started more ranks than the ", ranks,
         " that this executable was compiled for");
}

std::unique_ptr<World> joinWorld(const Program &program,
                                 const WorldOptions &options) {
  if (program.ranks() == 1)
    return std::make_unique<SoloWorld>(options.threads);
  return std::make_unique<MpiWorld>(program, options);
}

} // namespace epl::runtime
