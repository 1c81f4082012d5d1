// Framed TCP connections on libuv.

#include "Workers/Sockets.h"

#include "Support/Checksum.h"
#include "Support/Messages.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fcntl.h>
#include <netdb.h>

namespace epl::runtime {
namespace {

constexpr uint64_t longestGreeting = 4 << 10;
constexpr uint64_t longestText = 64 << 20;

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo *)>;

Addresses lookUp(const Endpoint &endpoint, int flags) {
  addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo *found = nullptr;
  if (getaddrinfo(endpoint.host.c_str(), concat(endpoint.port).c_str(), &hints,
                  &found) != 0)
    found = nullptr;
  return {found, freeaddrinfo};
}

Endpoint toEndpoint(const sockaddr *address, socklen_t length) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(address, length, host.data(), host.size(), port.data(),
              port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::stoi(port.data())};
}

template <typename Handle>
Link &linkOf(Handle *handle) {
  return *static_cast<Link *>(handle->data);
}

uv_buf_t bufferOf(std::span<const std::byte> bytes) {
  return {const_cast<char *>(reinterpret_cast<const char *>(bytes.data())),
          bytes.size()};
}

} // namespace

std::vector<Endpoint> resolve(const Endpoint &endpoint) {
  std::vector<Endpoint> all;
  Addresses found = lookUp(endpoint, 0);
  for (int family : {AF_INET, AF_INET6})
    for (const addrinfo *each = found.get(); each != nullptr;
         each = each->ai_next)
      if (each->ai_family == family)
        all.push_back(toEndpoint(each->ai_addr, each->ai_addrlen));
  return all;
}

struct Link::Write {
  Header header;
  std::string text;
  std::optional<Ticket> ticket;
  uv_write_t request{};
};

Link::Link(Sockets &sockets) : sockets(sockets) {
  sockets.uv.initTcp(&sockets.loop, &tcp);
  tcp.data = this;
}

void Link::sendText(std::string message) {
  auto frame = std::make_unique<Write>(
      Write{{Kind::Text, 0, message.size()}, std::move(message)});
  std::span<const std::byte> body = bytesOf(frame->text);
  write(std::move(frame), body);
}

void Link::startSend(int tag, std::span<const std::byte> bytes, Ticket ticket) {
  sockets.unfinished.insert(ticket);
  lanes[tag].sends.push_back({bytes, ticket});
  sendWhatIsAwaited(tag);
}

void Link::startReceive(int tag, std::span<std::byte> bytes, Ticket ticket) {
  sockets.unfinished.insert(ticket);
  lanes[tag].receives.push_back({bytes, ticket});
  write(std::make_unique<Write>(Write{{Kind::Ready, tag, 0}}), {});
}

void Link::sendWhatIsAwaited(int tag) {
  Lane &lane = lanes[tag];
  for (; lane.credits > 0 && !lane.sends.empty(); --lane.credits) {
    auto [bytes, ticket] = lane.sends.front();
    lane.sends.pop_front();
    write(std::make_unique<Write>(
              Write{{Kind::Data, tag, bytes.size()}, "", ticket}),
          bytes);
  }
}

void Link::write(std::unique_ptr<Write> frame,
                 std::span<const std::byte> body) {
  if (isClosed)
    return;
  auto onWritten = [](uv_write_t *request, int status) {
    std::unique_ptr<Write> written(static_cast<Write *>(request->data));
    Link &link = linkOf(request->handle);
    if (status != 0)
      link.close();
    else if (written->ticket)
      link.sockets.finish(*written->ticket);
  };
  std::array buffers{bufferOf(std::as_bytes(std::span(&frame->header, 1))),
                     bufferOf(body)};
  if (sockets.uv.write(&frame->request, stream(), buffers.data(),
                       body.empty() ? 1 : 2, onWritten) != 0)
    return close();
  // libuv calls back only from its loop, and the frame is its own until then.
  uv_write_t &request = frame->request;
  request.data = frame.release();
}

void Link::startReading() {
  sockets.uv.noDelay(&tcp, 1);
  sockets.uv.startReading(
      stream(),
      [](uv_handle_t *handle, size_t, uv_buf_t *buffer) {
        *buffer = bufferOf(linkOf(handle).unread);
      },
      [](uv_stream_t *from, ssize_t count, const uv_buf_t *) {
        linkOf(from).onRead(count);
      });
}

void Link::onRead(ssize_t count) {
  if (count < 0)
    return close();
  unread = unread.subspan(count);
  if (count > 0 && isInBody && header.kind == Kind::Data)
    sockets.hasMoved = true;
  if (unread.empty() && !std::exchange(isInBody, true) && !beginFrame())
    return close();
  if (unread.empty())
    endFrame();
}

bool Link::beginFrame() {
  if (!isAdmitted &&
      (header.kind != Kind::Text || header.bytes > longestGreeting ||
       std::exchange(hasSpoken, true)))
    return false;
  if (header.kind == Kind::Text && header.bytes <= longestText) {
    text.resize(header.bytes);
    unread = std::as_writable_bytes(std::span(text));
    return true;
  }
  if (header.kind != Kind::Data)
    return header.kind == Kind::Ready;
  const auto &receives = lanes[header.tag].receives;
  if (receives.empty() || header.bytes > receives.front().bytes.size())
    return false;
  unread = receives.front().bytes.first(header.bytes);
  return true;
}

void Link::endFrame() {
  if (header.kind == Kind::Text) {
    sockets.events.push_back({Sockets::Event::Kind::Text, shared_from_this(),
                              std::exchange(text, {})});
  } else if (Lane &lane = lanes[header.tag]; header.kind == Kind::Ready) {
    ++lane.credits;
    sendWhatIsAwaited(header.tag);
  } else {
    sockets.finish(lane.receives.front().ticket);
    lane.receives.pop_front();
  }
  isInBody = false;
  unread = std::as_writable_bytes(std::span(&header, 1));
}

void Link::close() {
  if (std::exchange(isClosed, true))
    return;
  sockets.events.push_back({Sockets::Event::Kind::Closed, shared_from_this()});
  sockets.uv.close(reinterpret_cast<uv_handle_t *>(&tcp),
                   [](uv_handle_t *handle) {
                     std::shared_ptr link = linkOf(handle).shared_from_this();
                     link->sockets.links.erase(link);
                   });
}

Endpoint Link::localEndpoint() const {
  sockaddr_storage storage{};
  auto *address = reinterpret_cast<sockaddr *>(&storage);
  int length = sizeof(storage);
  sockets.uv.localAddress(&tcp, address, &length);
  return toEndpoint(address, length);
}

Descriptor Link::duplicate() const {
  uv_os_fd_t socket = -1;
  sockets.uv.descriptorOf(reinterpret_cast<const uv_handle_t *>(&tcp), &socket);
  return Descriptor(fcntl(socket, F_DUPFD_CLOEXEC, 0));
}

Sockets::Sockets() {
  if (int error = uv.initLoop(&loop))
    fail("libuv cannot start: ", uv.describeError(error));
}

// NOLINTNEXTLINE(bugprone-exception-escape): `links` still owns each link.
Sockets::~Sockets() {
  for (const std::shared_ptr<Link> &link : links)
    link->close();
  uv.run(&loop, UV_RUN_DEFAULT);
  uv.closeLoop(&loop);
}

std::shared_ptr<Link> Sockets::open() {
  return *links.insert(std::make_shared<Link>(*this)).first;
}

std::string Sockets::listen(const Endpoint &endpoint) {
  Addresses address = lookUp(endpoint, AI_NUMERICHOST);
  if (!address)
    return "it is no address";
  auto onCaller = [](uv_stream_t *server, int status) {
    if (status != 0)
      return;
    Sockets &sockets = linkOf(server).sockets;
    std::shared_ptr<Link> link = sockets.open();
    if (sockets.uv.accept(server, link->stream()) == 0)
      link->startReading();
    else
      link->close();
  };
  listener = open();
  int error = uv.bind(&listener->tcp, address->ai_addr, 0);
  if (error == 0)
    error = uv.listen(listener->stream(), SOMAXCONN, onCaller);
  if (error == 0)
    return "";
  listener->close();
  return uv.describeError(error);
}

void Sockets::shutOutStrangers() {
  for (const std::shared_ptr<Link> &link : links)
    if (link->peer < 0)
      link->close();
}

std::shared_ptr<Link> Sockets::dial(const Endpoint &endpoint) {
  auto onAnswer = [](uv_connect_t *request, int status) {
    Link &link = linkOf(request->handle);
    if (status != 0)
      return link.close();
    link.startReading();
    link.sockets.events.push_back(
        {Event::Kind::Connected, link.shared_from_this()});
  };
  std::shared_ptr<Link> link = open();
  link->admit();
  Addresses address = lookUp(endpoint, AI_NUMERICHOST);
  if (!address || uv.connect(&link->connecting, &link->tcp, address->ai_addr,
                             onAnswer) != 0)
    link->close();
  return link;
}

void Sockets::poll() { uv.run(&loop, UV_RUN_NOWAIT); }

std::optional<Sockets::Event> Sockets::nextEvent() {
  if (events.empty())
    return std::nullopt;
  Event event = std::move(events.front());
  events.pop_front();
  return event;
}

void Sockets::finish(Ticket ticket) {
  unfinished.erase(ticket);
  hasMoved = true;
}

} // namespace epl::runtime
