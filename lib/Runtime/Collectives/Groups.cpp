// Builds a rank's communicators, whichever way the job was started.

#include "Collectives/Groups.h"

#include "Collectives/LivenessCheck.h"
#include "Collectives/RingCommunicator.h"
#include "Collectives/SharedMemoryCommunicator.h"
#include "Collectives/TwoLevelCommunicator.h"

#include <algorithm>
#include <numeric>

namespace epl::runtime {
namespace {

constexpr int everyoneTag = -1;
/// The axes that group replicas do without shared memory, which containers have
/// little of.
constexpr size_t stagedAxes = 2;

std::unique_ptr<Communicator> connect(const Topology &topology,
                                      Messenger &messenger, Axis axis,
                                      const std::vector<int> &members) {
  int tag = everyoneTag - 1 - 2 * static_cast<int>(axis);
  if (members.size() == 1)
    return createSoloCommunicator();
  if (static_cast<size_t>(axis) >= stagedAxes)
    return createRingCommunicator(messenger, tag, members, topology.rank);

  std::vector<std::byte *> areas;
  std::map<int, int> countByHost;
  // The k-th ranks of all hosts make up lane k.
  std::map<int, std::vector<int>> lanes;
  int lane = 0;
  for (int member : members) {
    int place = countByHost[topology.neighbourhoods[member]]++;
    lanes[place].push_back(member);
    if (member == topology.rank)
      lane = place;
    if (auto part = topology.windowParts.find(member);
        part != topology.windowParts.end())
      areas.push_back(part->second +
                      static_cast<size_t>(axis) * stagingBytes());
  }
  auto local = areas.empty() ? createSoloCommunicator()
                             : createSharedMemoryCommunicator(lane, areas);
  if (countByHost.size() == 1)
    return local;

  Levels levels{createRingCommunicator(messenger, tag, members, topology.rank),
                std::move(local), static_cast<int>(members.size())};
  if (countByHost.size() == members.size())
    return std::move(levels.flat);
  for (auto [host, count] : countByHost)
    levels.lanes = std::min(levels.lanes, count);
  if (lane < levels.lanes)
    levels.across =
        createRingCommunicator(messenger, tag - 1, lanes[lane], topology.rank);
  return createTwoLevelCommunicator(std::move(levels));
}

} // namespace

size_t windowBytes() { return stagedAxes * stagingBytes(); }

int rankOfProcess(const Program &program, int process) {
  const std::vector<int> &placement = program.placement;
  return placement.empty()
             ? process
             : static_cast<int>(std::ranges::find(placement, process) -
                                placement.begin());
}

Network connectGroups(const Program &program, const Topology &topology,
                      std::unique_ptr<JobMessenger> messenger, double timeout) {
  Place place = program.placeOf(topology.rank);
  std::vector<int> all(program.ranks());
  std::iota(all.begin(), all.end(), 0);

  JobMessenger &messages = *messenger;
  auto along = [&](Axis axis) {
    return connect(topology, messages, axis, program.ranksAlong(axis, place));
  };
  Network network(place, along(Axis::Data), along(Axis::Split),
                  std::move(messenger), topology.isOversubscribed);
  if (program.expertDevices > 1)
    for (Axis axis : {Axis::Expert, Axis::ExpertData})
      network.connect(axis, along(axis));
  if (program.contextDevices > 1)
    for (Axis axis : {Axis::Context, Axis::ContextData})
      network.connect(axis, along(axis));
  network.join(
      {createRingCommunicator(messages, everyoneTag, all, topology.rank),
       topology.hosts,
       createLivenessCheck(messages, topology.rank, program.ranks(), timeout,
                           topology.hosts)});
  return network;
}

} // namespace epl::runtime
