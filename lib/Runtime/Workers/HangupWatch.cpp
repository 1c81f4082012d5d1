// Notices a peer's death while this rank cannot poll its connections.

#include "Workers/HangupWatch.h"

#include "Support/Messages.h"
#include "Support/Threads.h"

#include <algorithm>
#include <poll.h>
#include <sys/eventfd.h>

namespace epl::runtime {

/// The rank's own thread gets this long to notice, and to end in good order.
constexpr int graceMilliseconds = 3000;

HangupWatch::HangupWatch(std::vector<Descriptor> sockets,
                         std::function<void(size_t)> onHangup)
    : sockets(std::move(sockets)), stop(eventfd(0, EFD_CLOEXEC)) {
  if (!stop)
    fail("cannot watch the other workers: ", std::strerror(errno));
  thread = startHelperThread(
      [this, onHangup = std::move(onHangup)] { watch(onHangup); });
}

HangupWatch::~HangupWatch() {
  eventfd_write(stop.get(), 1);
  thread.join();
}

void HangupWatch::watch(const std::function<void(size_t)> &onHangup) const {
  std::vector<pollfd> watched;
  watched.reserve(sockets.size() + 1);
  for (const Descriptor &socket : sockets)
    watched.push_back({socket.get(), POLLRDHUP, 0});
  watched.push_back({stop.get(), POLLIN, 0});
  while (poll(watched.data(), watched.size(), -1) < 0 && errno == EINTR) {
  }
  auto closed = std::ranges::find_if(
      watched, [](const pollfd &each) { return each.revents != 0; });
  if (closed != watched.end() &&
      poll(&watched.back(), 1, graceMilliseconds) == 0)
    onHangup(closed - watched.begin());
}

} // namespace epl::runtime
