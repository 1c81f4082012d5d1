#include "Serve/Channel.h"

#include "Support/Checksum.h"
#include "Support/Messages.h"
#include "Support/Signals.h"
#include "Support/Stopwatch.h"
#include "Support/Threads.h"

#include <algorithm>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

/// Apart from the tags of a program's own messages.
constexpr int tag = 32766;

/// The sizes of a message's text and payload.
using Header = std::array<int64_t, 2>;

template <typename T>
std::span<std::byte> bytesIn(T &value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// A trainer may rest for hours, so the naps grow with the wait.
void waitIdly(Network &network, Ticket ticket) {
  Messenger &messenger = network.messenger();
  Stopwatch waited;
  for (network.progress(); !messenger.isDone(ticket); network.progress()) {
    messenger.flush();
    std::this_thread::sleep_for(std::chrono::duration<double>(
        std::clamp(waited.seconds() / 32, 1e-6, 1e-2)));
  }
}

} // namespace

Channel::Channel(const std::string &path, Network &network, bool hasTrainer)
    : network(network) {
  network.together([&] {
    if (!hasTrainer && network.rank() == 0)
      fail("rank 0 must be the first of its worker; unset cluster.placement");
    if (!hasTrainer)
      return;
    link = Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.size() >= sizeof address.sun_path)
      fail("the path of --socket is too long for a socket");
    std::ranges::copy(path, address.sun_path);
    if (connect(link.get(), reinterpret_cast<sockaddr *>(&address),
                sizeof address) != 0)
      failWithErrno("rank 0 must run on the trainer's machine, and cannot "
                    "connect to",
                    path);
  });
}

bool Channel::read(std::span<std::byte> target, bool stopsAtSignal) {
  while (!target.empty()) {
    // A rank that waits for a slow trainer has not frozen.
    network.progress();
    if (network.size() > 1)
      network.messenger().flush();
    if (stopsAtSignal && deferredStopSignal() != 0)
      return false;
    pollfd ready{link.get(), POLLIN};
    if (poll(&ready, 1, /*milliseconds=*/20) <= 0)
      continue;
    ssize_t count = ::read(link.get(), target.data(), target.size());
    if (count == 0 || (count < 0 && errno != EINTR))
      return false;
    target = target.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

std::string Channel::readRequest() {
  Header sizes{};
  if (read(bytesIn(sizes), /*stopsAtSignal=*/true)) {
    if (sizes[0] < 0 || sizes[1] < 0)
      fail("--socket gave a message of a negative size");
    std::string text(sizes[0], '\0');
    payload.resize(sizes[1]);
    if (read(std::as_writable_bytes(std::span(text)),
             /*stopsAtSignal=*/false) &&
        read(payload, /*stopsAtSignal=*/false))
      return text;
  }
  return nlohmann::json{{"op", "gone"}, {"signal", deferredStopSignal()}}
      .dump();
}

void Channel::finishSends() {
  for (Ticket ticket : sends)
    network.wait(network.messenger(), ticket);
  if (!sends.empty())
    network.messenger().flush();
  sends.clear();
}

void Channel::broadcast(std::string &text) {
  size_t size = text.size();
  if (network.rank() == 0) {
    for (int rank = 1; rank < network.size(); ++rank) {
      sends.push_back(network.messenger().startSend(rank, tag, bytesIn(size)));
      sends.push_back(network.messenger().startSend(rank, tag, bytesOf(text)));
    }
    return finishSends();
  }
  Messenger &messenger = network.messenger();
  waitIdly(network, messenger.startReceive(0, tag, bytesIn(size)));
  text.resize(size);
  network.wait(messenger, messenger.startReceive(
                              0, tag, std::as_writable_bytes(std::span(text))));
}

nlohmann::json Channel::next() {
  std::string text = network.rank() == 0 ? readRequest() : "";
  broadcast(text);
  nlohmann::json request = nlohmann::json::parse(text);
  isShared = request.value("shared", false);
  if (isShared)
    checkFollowers(text);
  return request;
}

void Channel::checkFollowers(const std::string &request) {
  bool differs = link && network.rank() != 0 && readRequest() != request;
  if (network.largest(differs ? 1 : 0) != 0)
    fail("the processes of this job have made different calls, or have given "
         "different batches; each must give the whole batch, which the ranks "
         "divide, so use no DistributedSampler, and seed all processes alike");
}

void Channel::receiveBatch(const Program &program, const std::string &function,
                           Batch &batch) {
  std::vector<Tensor> inputs = program.inputsOf(function);
  std::vector<int64_t> starts{0};
  for (const Tensor &input : inputs)
    starts.push_back(starts.back() + input.bytes() * program.batchShards());
  bool isLeader = network.rank() == 0;
  if (isLeader && std::ssize(payload) != starts.back())
    fail("--socket gave ", payload.size(), " bytes for a batch of ",
         starts.back());

  batch.columns.resize(inputs.size());
  for (int rank = 0; rank < network.size(); ++rank) {
    if (!isLeader && rank != network.rank())
      continue;
    Place place = program.placeOf(rank);
    for (const Tensor &input :
         program.stages[place.stage].functions.at(function).inputs) {
      size_t column =
          std::ranges::find(inputs, input.name, &Tensor::name) - inputs.begin();
      std::vector<std::byte> &own = batch.columns[column];
      if (!isLeader) {
        own.resize(input.bytes());
        network.wait(network.messenger(),
                     network.messenger().startReceive(0, tag, own));
        continue;
      }
      std::span rows = std::span(payload).subspan(
          starts[column] + program.batchShardOf(place) * input.bytes(),
          input.bytes());
      if (rank == 0)
        own.assign(rows.begin(), rows.end());
      else
        sends.push_back(network.messenger().startSend(rank, tag, rows));
    }
  }
  finishSends();
}

void Channel::reply(std::string_view text, std::span<const std::byte> payload) {
  std::string sharedText, sharedPayload;
  if (isShared) {
    sharedText = text;
    sharedPayload.assign(reinterpret_cast<const char *>(payload.data()),
                         payload.size());
    broadcast(sharedText);
    broadcast(sharedPayload);
    text = sharedText;
    payload = bytesOf(sharedPayload);
  } else if (network.rank() != 0) {
    return;
  }
  Header sizes{std::ssize(text), std::ssize(payload)};
  // If the trainer has gone, the next request says so.
  if (link && writeAll(link.get(), bytesIn(sizes)) &&
      writeAll(link.get(), bytesOf(text)))
    writeAll(link.get(), payload);
}

} // namespace epl::runtime
