// One rank's connections to the others, and waiting for them.

#include "Collectives/Network.h"

#include "Support/Messages.h"
#include "Support/Threads.h"

#include <algorithm>
#include <utility>

namespace epl::runtime {

Network::Network()
    : Network({}, createSoloCommunicator(), createSoloCommunicator(), nullptr,
              /*oversubscribed=*/false) {}

Network::Network(Place place, std::unique_ptr<Communicator> data,
                 std::unique_ptr<Communicator> split,
                 std::unique_ptr<Messenger> messenger, bool oversubscribed)
    : ownPlace(place),
      groups{std::move(data),          std::move(split),
             createSoloCommunicator(), createSoloCommunicator(),
             createSoloCommunicator(), createSoloCommunicator()},
      messages(std::move(messenger)), backoff(oversubscribed) {}

// Gradients go last: they are large, and needed only at the end.
bool Network::advance() {
  return along(Axis::Split).advance() || along(Axis::Context).advance() ||
         along(Axis::Expert).advance() || (messages && messages->advance()) ||
         along(Axis::ContextData).advance() || along(Axis::Data).advance() ||
         along(Axis::ExpertData).advance();
}

void Network::progress() {
  pulse();
  while (advance()) {
  }
}

void Network::wait(Transport &transport, Ticket ticket) {
  backoff.reset();
  bool moved = true;
  while (!transport.isDone(ticket)) {
    if (transport.advance() || advance()) {
      backoff.reset();
      moved = true;
      continue;
    }
    if (messages)
      messages->flush();
    if (everyone.watch)
      everyone.watch->whileWaiting(std::exchange(moved, false));
    backoff.pause();
  }
}

std::string describeRank(int rank, const std::vector<std::string> &hosts) {
  return concat("rank ", rank,
                hosts.empty() ? "" : " on host " + quote(hosts[rank]));
}

std::string Network::describe(int rank) const {
  return describeRank(rank, everyone.hosts);
}

int32_t Network::largest(int32_t own) {
  Communicator &all = *everyone.communicator;
  wait(all, all.startAllReduce(reinterpret_cast<std::byte *>(&own), 1,
                               ElementType::I32, Reduction::Max));
  return own;
}

std::vector<std::string> Network::gather(const std::string &own) {
  size_t longest = largest(static_cast<int32_t>(own.size()));
  std::string texts(longest * size(), '\0');
  own.copy(&texts[longest * rank()], own.size());
  if (longest > 0) {
    Communicator &all = *everyone.communicator;
    auto *bytes = reinterpret_cast<std::byte *>(texts.data());
    wait(all, all.startAllGather(bytes + longest * rank(), longest, bytes));
  }
  std::vector<std::string> each(size());
  for (int giver = 0; giver < size(); ++giver) {
    each[giver] = texts.substr(longest * giver, longest);
    each[giver].erase(each[giver].find_last_not_of('\0') + 1);
  }
  return each;
}

std::string Network::firstError(const std::function<void()> &action) {
  std::string own;
  try {
    action();
  } catch (const LostRank &) {
    throw;
  } catch (const std::runtime_error &error) {
    own = error.what();
  }
  std::vector<std::string> errors = gather(own);
  auto first = std::ranges::find_if_not(errors, &std::string::empty);
  if (first == errors.end())
    return "";
  if (!spansHosts() || std::ranges::count(errors, *first) == size())
    return *first;
  return concat("on host ", quote(hostOf(first - errors.begin())), ": ",
                *first);
}

void Network::together(const std::function<void()> &action) {
  if (std::string error = firstError(action); !error.empty())
    fail(error);
}

void Network::onFirstRank(const std::function<void()> &action) {
  together([&] {
    if (rank() == 0)
      action();
  });
}

} // namespace epl::runtime
