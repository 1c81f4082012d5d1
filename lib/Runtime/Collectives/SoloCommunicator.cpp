// Collectives over one rank, which need no library.

#include "epl/Runtime/Communicator.h"

#include <cstring>

namespace epl::runtime {
namespace {

class SoloCommunicator final : public Communicator {
public:
  SoloCommunicator() : Communicator(0, 1) {}

  Ticket startAllReduce(std::byte *, int64_t, ElementType, Reduction) override {
    return 0;
  }

  Ticket startAllGather(const std::byte *source, int64_t bytes,
                        std::byte *target) override {
    if (bytes > 0)
      std::memmove(target, source, bytes);
    return 0;
  }

  Ticket startReduceScatter(const std::byte *source, int64_t count,
                            ElementType type, std::byte *target) override {
    return startAllGather(source, count * byteWidth(type), target);
  }

  Ticket startAllToAll(const std::byte *source, int64_t bytes,
                       std::byte *target) override {
    return startAllGather(source, bytes, target);
  }

  bool advance() override { return false; }
  bool isDone(Ticket) const override { return true; }
};

} // namespace

std::unique_ptr<Communicator> createSoloCommunicator() {
  return std::make_unique<SoloCommunicator>();
}

} // namespace epl::runtime
