// A launcher may show a rank all GPUs of its host, some, or one, and numbers
// them from 0 in each case. So the ranks compare their GPUs' UUIDs.

#include "CUDA/GpuChoice.h"

#include "CUDA/Gpu.h"
#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <climits>
#include <numeric>
#include <set>
#include <unistd.h>

namespace epl::runtime::cuda {
namespace {

using Uuid = std::array<uint8_t, sizeof(CUuuid)>;

/// What one rank sees.
struct Inventory {
  bool sees(const Uuid &gpu) const { return std::ranges::count(gpus, gpu) > 0; }

  /// A hash of its name. Ranks that NCCL_HOSTID sets apart may share a GPU.
  size_t host = 0, ncclHost = 0;
  std::vector<Uuid> gpus;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inventory, host, ncclHost, gpus)

Inventory takeInventory() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  const char *ncclHost = std::getenv("NCCL_HOSTID");
  std::hash<std::string_view> hash;
  Inventory own{hash(name.data()), ncclHost != nullptr ? hash(ncclHost) : 0};
  for (int ordinal = 0, count = countGpus(); ordinal < count; ++ordinal) {
    CUdevice device = 0;
    CUuuid uuid{};
    EPL_CALL(Driver, cuDeviceGet, &device, ordinal);
    EPL_CALL(Driver, cuDeviceGetUuid, &uuid, device);
    own.gpus.push_back(std::bit_cast<Uuid>(uuid));
  }
  return own;
}

class Assignment {
public:
  Assignment(Network &network, const std::vector<int> &allowed)
      : network(network), allowed(allowed), ordinals(network.size()) {
    Inventory own;
    network.together([&] { own = takeInventory(); });
    for (const std::string &text : network.gather(nlohmann::json(own).dump()))
      ranks.push_back(nlohmann::json::parse(text).get<Inventory>());
  }

  void assign(int rank) {
    const Inventory &own = ranks[rank];
    int64_t count = std::ssize(own.gpus);
    int64_t candidates = allowed.empty() ? count : std::ssize(allowed);
    std::string host = network.spansHosts()
                           ? "host " + quote(network.hostOf(rank))
                           : "this host";
    for (int place = 0; place < candidates; ++place) {
      int ordinal = allowed.empty() ? place : allowed[place];
      if (ordinal >= count)
        fail("cluster.run_visible_devices names GPU ", ordinal, ", but ", host,
             " has only ", counted(count, "GPU"));
      if (taken.emplace(own.ncclHost, own.gpus[ordinal]).second) {
        ordinals[rank] = ordinal;
        return;
      }
    }
    int64_t rivals = std::ranges::count_if(ranks, [&](const Inventory &other) {
      return other.ncclHost == own.ncclHost &&
             std::ranges::any_of(
                 other.gpus, [&](const Uuid &gpu) { return own.sees(gpu); });
    });
    if (!allowed.empty())
      fail(host, " runs ", counted(rivals, "rank"),
           ", but cluster.run_visible_devices names only ",
           counted(candidates, "GPU"));
    fail(host, " runs ", counted(rivals, "rank"), ", but has only ",
         counted(count, "GPU"),
         " for them; compile for fewer devices, add hosts, or check "
         "CUDA_VISIBLE_DEVICES");
  }

  int ordinalOf(int rank) const { return ordinals[rank]; }

  /// Whether some rank does not see the GPU of another on its host.
  bool hidesNeighbours() const {
    for (size_t rank = 0; rank < ranks.size(); ++rank)
      for (const Inventory &other : ranks)
        if (other.host == ranks[rank].host &&
            !other.sees(ranks[rank].gpus[ordinals[rank]]))
          return true;
    return false;
  }

private:
  Network &network;
  const std::vector<int> &allowed;
  std::vector<Inventory> ranks;
  std::vector<int> ordinals;
  std::set<std::pair<size_t, Uuid>> taken;
};

} // namespace

int chooseGpu(const Program &program, Network &network,
              const std::vector<int> &allowed) {
  Assignment assignment(network, allowed);
  std::vector<int> order(network.size());
  std::iota(order.begin(), order.end(), 0);
  if (!program.placement.empty())
    std::ranges::sort(order, {},
                      [&](int rank) { return program.placement[rank]; });
  for (int rank : order)
    assignment.assign(rank);

  // Slurm hides GPUs by cgroups, which NCCL cannot see through.
  bool isSlurm = std::getenv("SLURM_STEP_NUM_TASKS") != nullptr ||
                 std::getenv("SLURM_GPUS_PER_TASK") != nullptr;
  if (network.rank() == 0 && isSlurm && assignment.hidesNeighbours())
    printNote("each task sees only its own GPUs, as under --gpus-per-task=1; "
              "that can hide the others from NCCL, which then fails or goes "
              "without NVLink; use --gpus-per-node, or add --gpu-bind=none");
  return assignment.ordinalOf(network.rank());
}

} // namespace epl::runtime::cuda
