// Notices a peer's death while this rank cannot poll its connections, as in a
// long kernel or a blocked write.

#ifndef EPL_RUNTIME_WORKERS_HANGUPWATCH_H
#define EPL_RUNTIME_WORKERS_HANGUPWATCH_H

#include "Support/File.h"

#include <functional>
#include <thread>
#include <vector>

namespace epl::runtime {

class HangupWatch {
public:
  /// Calls `onHangup` on another thread, with the index of a socket whose other
  /// end closed some seconds ago. Empty descriptors are skipped.
  HangupWatch(std::vector<Descriptor> sockets,
              std::function<void(size_t)> onHangup);
  HangupWatch(const HangupWatch &) = delete;
  HangupWatch &operator=(const HangupWatch &) = delete;
  ~HangupWatch();

private:
  void watch(const std::function<void(size_t)> &onHangup) const;

  std::vector<Descriptor> sockets;
  /// Becomes readable when the watch is to end.
  Descriptor stop;
  std::thread thread;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_WORKERS_HANGUPWATCH_H
