// The requests of Python's trainer, as each rank sees them.
// docs/program-format.md gives the protocol.

#ifndef EPL_RUNTIME_SERVE_CHANNEL_H
#define EPL_RUNTIME_SERVE_CHANNEL_H

#include "Collectives/Network.h"
#include "Data/BatchFeed.h"
#include "Support/File.h"

#include <nlohmann/json.hpp>

namespace epl::runtime {

/// Rank 0 takes the requests, so the others may lie on any host. Under torchrun
/// each worker has a trainer too, which follows: it must repeat each request
/// that is marked `shared`, and gets a copy of the reply.
class Channel {
public:
  /// `hasTrainer` on the one rank of each trainer that connects to it.
  Channel(const std::string &path, Network &network, bool hasTrainer);

  /// Waits for the next request. Once the trainer has gone, or a signal has
  /// asked the job to stop, it is {"op": "gone"}.
  nlohmann::json next();

  /// Takes the request's inputs of that function, and gives each rank its rows
  /// of those that it reads.
  void receiveBatch(const Program &program, const std::string &function,
                    Batch &batch);

  /// Every rank calls it, and rank 0's arguments count.
  void reply(std::string_view text, std::span<const std::byte> payload = {});

private:
  /// False if the trainer has gone.
  bool read(std::span<std::byte> target, bool stopsAtSignal);
  std::string readRequest();
  void checkFollowers(const std::string &request);
  void broadcast(std::string &text);
  void finishSends();

  Network &network;
  Descriptor link;
  /// Whether the followers wait for the next reply, as they do for the first.
  bool isShared = true;
  std::vector<std::byte> payload;
  std::vector<Ticket> sends;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_SERVE_CHANNEL_H
