// The ranks of a job, as one of them sees it.

#include "Collectives/World.h"

#include "Collectives/LivenessCheck.h"
#include "Collectives/MpiLibrary.h"
#include "Collectives/SharedMemoryCommunicator.h"
#include "Collectives/TwoLevelCommunicator.h"
#include "Support/Deadline.h"
#include "Support/Messages.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <numeric>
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

class SoloWorld final : public World {
public:
  explicit SoloWorld(std::optional<int> threads)
      : plan(planThreads(discoverCpus(), threads)) {}

  Network &network() override { return solo; }
  const ThreadPlan &threadPlan() const override { return plan; }
  bool lacksSharedMemory() const override { return false; }
  void leave() override {}

private:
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
    if (const std::vector<int> &placement = program.placement;
        !placement.empty()) {
      rank = static_cast<int>(std::ranges::find(placement, rank) -
                              placement.begin());
      mpi.check(mpi.commSplit(mpi.world, 0, rank, &mpi.world),
                "place the ranks");
    }
    mpi.commRank(host, &hostRank);
    mpi.commSize(host, &hostSize);
    plan = planThreads(shareCpus(), options.threads);

    openWindow();
    std::vector<std::string> hostNames = findHosts();

    Place place = program.placeOf(rank);
    std::vector<int> data(program.replicas);
    for (int i = 0; i < program.replicas; ++i)
      data[i] = program.rankAt({i, place.stage, place.position});
    std::vector<int> split(program.stages[place.stage].tensorParallelSize);
    std::iota(split.begin(), split.end(), rank - place.position);
    // In this order on every rank, since connecting may be collective.
    auto alongData = connect(Axis::Data, data, place.replica);
    auto alongSplit = connect(Axis::Split, split, place.position);
    connections = Network(place, std::move(alongData), std::move(alongSplit),
                          createMpiMessenger(mpi), plan.isOversubscribed());
    connections.join({createMpiCommunicator(mpi, mpi.world), hostNames,
                      createLivenessCheck(mpi, options.timeout, hostNames)});
  }

  Network &network() override { return connections; }
  const ThreadPlan &threadPlan() const override { return plan; }
  bool lacksSharedMemory() const override {
    return window == nullptr && hostSize > 1;
  }

  void leave() override {
    // Unlike MPI's barriers, this one sleeps while rank 0 saves.
    connections.largest(0);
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
    double seconds = options.timeout + 20;
    return {seconds, [this, seconds, what] {
              options.giveUp(concat("not all ranks have ", what, " after ",
                                    seconds, " s; see --timeout"));
            }};
  }

  /// Returns each rank's host, or nothing if there is only one.
  std::vector<std::string> findHosts() {
    struct Whereabouts {
      int32_t neighbourhood;
      std::array<char, HOST_NAME_MAX + 1> name;
    } own{windowParts.empty() ? rank : windowParts.begin()->first};
    gethostname(own.name.data(), HOST_NAME_MAX);
    std::vector<Whereabouts> all(size);
    mpi.check(mpi.allGather(&own, sizeof(own), mpi.u8, all.data(), sizeof(own),
                            mpi.u8, mpi.world),
              "list the hosts");
    std::vector<std::string> names;
    for (const Whereabouts &each : all) {
      neighbourhoods.push_back(each.neighbourhood);
      if (hostSize < size)
        names.emplace_back(each.name.data());
    }
    return names;
  }

  /// Ranks that a launcher has bound to different processors keep their own.
  CpuShare shareCpus() const {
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
    }
    return share;
  }

  bool allAgree(bool condition) const {
    int32_t all = condition ? 1 : 0;
    mpi.check(mpi.allReduce(MPI_IN_PLACE, &all, 1, mpi.i32, mpi.min, host),
              "reach the other ranks");
    return all != 0;
  }

  /// Each rank has a staging area for each axis.
  static size_t windowBytes() { return 2 * stagingBytes(); }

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
      mpi.check(
          mpi.queryShared(window, owner, &bytes, &unit,
                          static_cast<void *>(&windowParts[ranks[owner]])),
          "map its window");
    }
  }

  /// `members` are the ranks of this one's group, in which it comes `index`-th.
  std::unique_ptr<Communicator>
  connect(Axis axis, const std::vector<int> &members, int index) {
    std::vector<std::byte *> areas;
    std::map<int, int> countByHost;
    int lane = 0;
    for (int member : members) {
      ++countByHost[neighbourhoods[member]];
      if (member == rank)
        lane = static_cast<int>(areas.size());
      if (auto part = windowParts.find(member); part != windowParts.end())
        areas.push_back(part->second +
                        static_cast<size_t>(axis) * stagingBytes());
    }
    auto local = areas.empty() ? createSoloCommunicator()
                               : createSharedMemoryCommunicator(lane, areas);
    if (std::ssize(windowParts) == size)
      return local;

    // Every rank takes part in a split, even if its own group has no use for
    // it.
    MPI_Comm group = nullptr;
    mpi.check(mpi.commSplit(mpi.world, members.front(), index, &group),
              "group the ranks");
    if (countByHost.size() == 1)
      return local;
    Levels levels{createMpiCommunicator(mpi, group), std::move(local), size};
    if (countByHost.size() == members.size())
      return std::move(levels.flat);
    for (auto [host, count] : countByHost)
      levels.lanes = std::min(levels.lanes, count);
    MPI_Comm across = nullptr;
    mpi.check(mpi.commSplit(group, lane, index, &across), "group the ranks");
    if (lane < levels.lanes)
      levels.across = createMpiCommunicator(mpi, across);
    return createTwoLevelCommunicator(std::move(levels));
  }

  WorldOptions options;
  MpiLibrary mpi;
  int rank = 0;
  int size = 0;
  MPI_Comm host = nullptr;
  int hostRank = 0;
  int hostSize = 0;
  MPI_Win window = nullptr;
  /// By rank, for those of this host.
  std::map<int, std::byte *> windowParts;
  /// By rank: the first rank of those that share a window with it, or else
  /// itself.
  std::vector<int32_t> neighbourhoods;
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
