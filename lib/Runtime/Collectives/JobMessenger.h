// What a transport between processes must offer the runtime.

#ifndef EPL_RUNTIME_COLLECTIVES_JOBMESSENGER_H
#define EPL_RUNTIME_COLLECTIVES_JOBMESSENGER_H

#include "epl/Runtime/Communicator.h"

namespace epl::runtime {

/// Tags below zero are for the runtime's own collectives.
class JobMessenger : public Messenger {
public:
  /// A byte that needs no receive, and does not count as a transfer.
  struct Signal {
    int rank;
    uint8_t value;
  };

  virtual void signal(int rank, uint8_t value) = 0;
  virtual std::optional<Signal> takeSignal() = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_JOBMESSENGER_H
