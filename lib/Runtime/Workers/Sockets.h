// Framed TCP connections on libuv. A peer can make this process do one thing
// only: fill a buffer that the process has offered it.

#ifndef EPL_RUNTIME_WORKERS_SOCKETS_H
#define EPL_RUNTIME_WORKERS_SOCKETS_H

#include "Support/File.h"
#include "Workers/Platform.h"
#include "Workers/UvLibrary.h"
#include "epl/Runtime/Communicator.h"

#include <deque>
#include <map>
#include <set>
#include <utility>

namespace epl::runtime {

/// The numeric addresses of a host, those of IPv4 first. None if its name is
/// not known, or not yet.
std::vector<Endpoint> resolve(const Endpoint &endpoint);

class Sockets;

/// One connection. Data leaves only when the other end has a buffer for it, so
/// none is copied or piles up.
class Link : public std::enable_shared_from_this<Link> {
public:
  explicit Link(Sockets &sockets);

  /// A short message that needs no receive.
  void sendText(std::string text);

  void startSend(int tag, std::span<const std::byte> bytes, Ticket ticket);
  void startReceive(int tag, std::span<std::byte> bytes, Ticket ticket);

  /// Until then, the other end may send one short text and nothing else.
  void admit() { isAdmitted = true; }

  /// Leads to the event `Closed`.
  void close();

  Endpoint localEndpoint() const;

  /// A second descriptor of the socket. Empty if the link is closed.
  Descriptor duplicate() const;

  /// Who is at the other end, or -1 for a stranger.
  int peer = -1;

private:
  friend class Sockets;

  /// The values are such that no other protocol begins like a frame.
  enum class Kind : uint32_t { Text = 0x31'4c'50'e5, Ready, Data };

  struct Header {
    Kind kind = Kind::Text;
    int32_t tag;
    uint64_t bytes;
  };
  template <typename Byte>
  struct Transfer {
    std::span<Byte> bytes;
    Ticket ticket;
  };
  struct Lane {
    std::deque<Transfer<const std::byte>> sends;
    std::deque<Transfer<std::byte>> receives;
    /// The other end's receives that no send has met yet.
    int64_t credits = 0;
  };
  struct Write;

  uv_stream_t *stream() { return reinterpret_cast<uv_stream_t *>(&tcp); }
  void startReading();
  void write(std::unique_ptr<Write> frame, std::span<const std::byte> body);
  void sendWhatIsAwaited(int tag);
  void onRead(ssize_t count);
  /// False if the frame breaks the protocol.
  bool beginFrame();
  void endFrame();

  Sockets &sockets;
  uv_tcp_t tcp{};
  uv_connect_t connecting{};
  bool isClosed = false;
  bool isAdmitted = false;
  bool hasSpoken = false;
  std::map<int, Lane> lanes;

  Header header{};
  std::string text;
  bool isInBody = false;
  /// What is missing of the header, or of the body.
  std::span<std::byte> unread = std::as_writable_bytes(std::span(&header, 1));
};

/// A rank's connections. Nothing moves but in `poll`.
class Sockets {
public:
  Sockets();
  Sockets(const Sockets &) = delete;
  Sockets &operator=(const Sockets &) = delete;
  ~Sockets();

  /// On that numeric address alone. Returns why it cannot, or nothing.
  std::string listen(const Endpoint &endpoint);
  Endpoint listeningEndpoint() const { return listener->localEndpoint(); }

  /// Stops listening, and closes the links to strangers.
  void shutOutStrangers();

  /// Leads to the event `Connected` or `Closed`.
  std::shared_ptr<Link> dial(const Endpoint &endpoint);

  struct Event {
    enum class Kind : uint8_t { Connected, Text, Closed };
    Kind kind;
    std::shared_ptr<Link> link;
    std::string text;
  };

  void poll();
  std::optional<Event> nextEvent();

  bool isDone(Ticket ticket) const { return !unfinished.contains(ticket); }
  /// Whether a transfer has come further since the last call.
  bool takeProgress() { return std::exchange(hasMoved, false); }

private:
  friend class Link;

  std::shared_ptr<Link> open();
  void finish(Ticket ticket);

  UvLibrary uv;
  uv_loop_t loop{};
  /// libuv needs each until it has closed it.
  std::set<std::shared_ptr<Link>> links;
  std::shared_ptr<Link> listener;
  std::deque<Event> events;
  std::set<Ticket> unfinished;
  bool hasMoved = false;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_WORKERS_SOCKETS_H
