// One of several workers that a platform has started apart, and its ranks.

#include "Workers/Worker.h"

#include "Collectives/Groups.h"
#include "Support/Checksum.h"
#include "Support/Messages.h"
#include "Support/Threads.h"
#include "Workers/Rendezvous.h"
#include "Workers/TcpMessenger.h"
#include "epl/Support/Random.h"

#include <climits>
#include <sys/mman.h>
#include <unistd.h>

namespace epl::runtime {

static uint64_t digestOf(std::string_view text) {
  uint64_t digest = text.size();
  for (unsigned char byte : text)
    digest = random::mix64(digest + byte + 1);
  return digest;
}

static Whereabouts findWhereabouts() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  cpu_set_t cpus = allowedCpus();
  return {name.data(), crc32c(std::as_bytes(std::span(&cpus, 1)))};
}

class WorkerWorld final : public World {
public:
  WorkerWorld(const Worker &worker, const Invitation &invitation,
              const WorldOptions &options)
      : timeout(options.timeout) {
    const Program &program = worker.program;
    std::vector<Peer> peers = meetPeers(sockets, invitation);
    plan = planThreads(shareCpus(peers, invitation.process), options.threads);

    // Workers may be containers with files of their own, and so always count as
    // separate hosts.
    Topology topology{.rank = rankOfProcess(program, invitation.process),
                      .neighbourhoods = std::vector<int32_t>(peers.size()),
                      .hosts = std::vector<std::string>(peers.size()),
                      .isOversubscribed = plan.isOversubscribed()};
    std::vector<std::shared_ptr<Link>> links(peers.size());
    std::vector<std::string> names(peers.size());
    for (int each = 0; each < std::ssize(worker.platform.workers); ++each) {
      int first = worker.firstProcessOf(each);
      for (int process = first; process < worker.firstProcessOf(each + 1);
           ++process) {
        int rank = rankOfProcess(program, process);
        topology.neighbourhoods[rank] = each;
        topology.hosts[rank] = peers[process].whereabouts.hostName;
        if (each == worker.own())
          topology.windowParts[rank] =
              worker.window + (process - first) * windowBytes();
        links[rank] = peers[process].link;
        names[rank] =
            concat("rank ", rank, ", of ", invitation.names[process], ",");
      }
    }
    auto owned = std::make_unique<TcpMessenger>(
        sockets, std::move(links), std::move(names), options.giveUp);
    messenger = owned.get();
    connections = connectGroups(program, topology, std::move(owned), timeout);
  }

  Network &network() override { return connections; }
  const ThreadPlan &threadPlan() const override { return plan; }

  void leave() override {
    connections.largest(0);
    setPulse(nullptr);
    messenger->sayFarewell(timeout);
  }

private:
  static CpuShare shareCpus(const std::vector<Peer> &peers, int process) {
    const Whereabouts &own = peers[process].whereabouts;
    CpuShare share = discoverCpus();
    share.sharers = 0;
    for (int other = 0; other < std::ssize(peers); ++other) {
      const auto &[hostName, processors] = peers[other].whereabouts;
      if (other == process)
        share.place = share.sharers;
      if (hostName == own.hostName && processors == own.processors)
        ++share.sharers;
    }
    return share;
  }

  double timeout;
  Sockets sockets;
  ThreadPlan plan;
  Network connections;
  TcpMessenger *messenger = nullptr;
};

Worker::Worker(Platform given, const Program &program)
    : platform(std::move(given)), program(program) {
  if (std::ssize(platform.workers) > program.ranks())
    fail(platform.variable, " tells of ", platform.workers.size(),
         " workers, but this executable was compiled for ",
         counted(program.ranks(), "rank"),
         "; compile it for devices=", platform.workers.size(),
         " or more, or unset ", platform.variable);
  size_t bytes = rankCount() * windowBytes();
  void *memory =
      mmap(nullptr, bytes + sizeof(std::atomic_flag), PROT_READ | PROT_WRITE,
           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    throw std::bad_alloc();
  window = static_cast<std::byte *>(memory);
  hasFailed = new (window + bytes) std::atomic_flag;
}

int Worker::firstProcessOf(int worker) const {
  auto count = static_cast<int>(platform.workers.size());
  return program.ranks() / count * worker +
         std::min(worker, program.ranks() % count);
}

std::unique_ptr<World> Worker::join(int index, const WorldOptions &options,
                                    const std::string &executable,
                                    const std::string &flags) const {
  Invitation invitation{.process = firstProcessOf(own()) + index,
                        .first = *platform.workers.front().endpoint,
                        .own = platform.workers[own()].endpoint,
                        .identity = {digestOf(concat(platform.workers.size(),
                                                     " ", platform.runId)),
                                     digestOf(executable), digestOf(flags)},
                        .whereabouts = findWhereabouts(),
                        .timeout = options.timeout};
  // The worker's port is its first rank's.
  if (invitation.own && index > 0)
    invitation.own->port = 0;
  for (int each = 0; each < std::ssize(platform.workers); ++each) {
    const auto &[name, endpoint] = platform.workers[each];
    invitation.names.resize(
        firstProcessOf(each + 1),
        endpoint ? concat(name, " at ", endpoint->describe()) : name);
  }
  return std::make_unique<WorkerWorld>(*this, invitation, options);
}

} // namespace epl::runtime
