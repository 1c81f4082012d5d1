// The socket between each rank of a local job and its supervisor.

#include "Launch/SupervisorLink.h"

#include "Launch/FreezeWatch.h"
#include "Support/Messages.h"
#include "Support/Threads.h"

#include <array>
#include <charconv>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <fstream>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

constexpr size_t longestReport = 16 << 10;

using Streams = std::array<int, 3>;

/// A message of one byte, with room for descriptors.
struct StreamsMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Streams))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

/// Makes a socket, and binds or connects it to the job's address.
template <typename Attach>
Descriptor openSocket(const std::string &folder, Attach attach) {
  std::string path = folder + "/supervisor";
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path))
    fail("the path ", quote(path), " is too long for a socket");
  path.copy(address.sun_path, path.size());
  Descriptor result(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!result || attach(result.get(), reinterpret_cast<sockaddr *>(&address),
                        sizeof(address)) != 0)
    failWithErrno("cannot open the socket", path);
  return result;
}

} // namespace

std::string encodeArguments(const std::vector<std::string> &arguments) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const std::string &word : arguments)
    for (unsigned char byte : word + '\0')
      text += {digits[byte / 16], digits[byte % 16]};
  return text;
}

std::optional<SupervisorLink> SupervisorLink::connect(int rank) {
  SupervisorLink link;
  link.rank = rank;
  if (std::getenv(argumentsVariable) != nullptr) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    link.startHeartbeat();
    return link;
  }
  const char *folder = std::getenv(jobFolderVariable);
  if (folder == nullptr)
    return std::nullopt;
  // If mpirun is gone already, so is the socket.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  link.folder = folder;
  link.socket = openSocket(folder, ::connect);
  link.send(Report::Rank, concat(rank));

  StreamsMessage message;
  const cmsghdr *attached = recvmsg(link.socket.get(), &message.header, 0) == 1
                                ? CMSG_FIRSTHDR(&message.header)
                                : nullptr;
  if (attached == nullptr || attached->cmsg_len != CMSG_LEN(sizeof(Streams)))
    fail("the job ended before rank ", rank, " could join it");
  Streams streams;
  std::memcpy(streams.data(), CMSG_DATA(attached), sizeof(streams));
  for (int stream : {STDIN_FILENO, STDOUT_FILENO})
    dup2(Descriptor(streams[stream]).get(), stream);
  link.standardError = Descriptor(streams[STDERR_FILENO]);
  link.startHeartbeat();
  return link;
}

// On a thread of its own, so that only a frozen process falls silent.
void SupervisorLink::startHeartbeat() const {
  auto copy = std::make_shared<SupervisorLink>();
  if (socket)
    copy->socket = Descriptor(fcntl(socket.get(), F_DUPFD_CLOEXEC, 0));
  startHelperThread([copy, text = concat(rank)] {
    for (;; sleep(heartbeatSeconds))
      copy->send(Report::Heartbeat, text);
  }).detach();
}

std::vector<std::string> SupervisorLink::arguments() const {
  std::stringstream file;
  const char *encoded = socket ? nullptr : std::getenv(argumentsVariable);
  if (encoded == nullptr)
    file << std::ifstream(folder + "/arguments").rdbuf();
  for (; encoded != nullptr && encoded[0] != '\0' && encoded[1] != '\0';
       encoded += 2) {
    unsigned char byte = 0;
    std::from_chars(encoded, encoded + 2, byte, 16);
    file << byte;
  }
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');)
    words.push_back(word);
  return words;
}

void SupervisorLink::adoptStandardError() const {
  if (socket)
    dup2(standardError.get(), STDERR_FILENO);
  else if (rank == 0)
    send(Report::Rank);
}

void SupervisorLink::send(Report report, std::string_view text) const {
  std::string message(1, static_cast<char>(report));
  message += text.substr(0, longestReport - 1);
  if (!socket)
    return printLine(reportMark, message);
  ::send(socket.get(), message.data(), message.size(), MSG_NOSIGNAL);
}

Descriptor RankLink::listen(const std::string &folder,
                            const std::vector<std::string> &arguments) {
  std::ofstream file(folder + "/arguments");
  for (const std::string &word : arguments)
    file << word << '\0';
  if (!file.flush())
    failWithErrno("cannot write to", folder);
  Descriptor listener = openSocket(folder, ::bind);
  if (::listen(listener.get(), SOMAXCONN) != 0)
    failWithErrno("cannot listen in", folder);
  return listener;
}

RankLink RankLink::accept(const Descriptor &listener) {
  RankLink link{
      Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC))};
  ucred peer{};
  socklen_t length = sizeof(peer);
  if (!link.socket || getsockopt(link.socket.get(), SOL_SOCKET, SO_PEERCRED,
                                 &peer, &length) != 0)
    fail("cannot accept a rank: ", std::strerror(errno));
  link.process = peer.pid;

  StreamsMessage message;
  cmsghdr *attached = CMSG_FIRSTHDR(&message.header);
  attached->cmsg_level = SOL_SOCKET;
  attached->cmsg_type = SCM_RIGHTS;
  attached->cmsg_len = CMSG_LEN(sizeof(Streams));
  Streams streams{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  std::memcpy(CMSG_DATA(attached), streams.data(), sizeof(streams));
  sendmsg(link.socket.get(), &message.header, MSG_NOSIGNAL);
  return link;
}

std::string RankLink::receive() const {
  std::string message(longestReport, '\0');
  ssize_t length = recv(socket.get(), message.data(), message.size(), 0);
  message.resize(std::max<ssize_t>(length, 0));
  return message;
}

} // namespace epl::runtime
