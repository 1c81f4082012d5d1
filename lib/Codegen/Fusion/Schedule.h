// A function's work in order, with loop nests fused into kernels.

#ifndef EPL_LIB_CODEGEN_FUSION_SCHEDULE_H
#define EPL_LIB_CODEGEN_FUSION_SCHEDULE_H

#include "../Target.h"
#include "Scalar.h"

#include <variant>

namespace epl::codegen {

struct Store {
  Buffer *buffer;
  Index address;
  const Scalar *value;
};

struct Access {
  Buffer *buffer;
  Index address;
  bool writes;
};

/// Stores for every value of two counters. Different values of `parallel` never
/// store to one address.
struct Nest {
  enum class Kind : uint8_t {
    Assign,  // Later stores see the values of earlier ones. No `serial`.
    Reduce,  // Combines over `serial`, into the address `parallel`.
    Scatter, // Adds to what the address holds.
    Scan,    // Stores the running sum over `serial`.
  };

  int64_t work() const { return parallel.range * serial.range; }

  Kind kind;
  mlir::Location loc;
  Variable parallel, serial;
  llvm::SmallVector<Store, 1> stores;
  nn::Reduction reduction = nn::Reduction::Sum;
  /// Filled in by the schedule.
  llvm::SmallVector<Access, 0> accesses;
};

/// Nests that run one after another within each task, so that what one stores
/// is still in the cache for the next. Task t of n takes the t-th of n equal
/// runs of every nest's `parallel`.
struct Kernel {
  std::vector<Nest> nests;
  /// A count for which no task touches what another writes. So are its
  /// divisors.
  int64_t tasks = 1;
};

/// Anything but a kernel: a library call, a collective, an input or an output.
struct Action {
  /// Builds the exec operation, on the memrefs of the views below.
  using Build = std::function<void(mlir::OpBuilder &, mlir::Location,
                                   mlir::ValueRange, mlir::ValueRange)>;

  mlir::Location loc;
  llvm::SmallVector<View, 0> reads, writes;
  Build build;
};

struct Step {
  bool touches(const Buffer *buffer) const { return uses.contains(buffer); }
  bool writes(const Buffer *buffer) const { return uses.lookup(buffer); }

  std::variant<Kernel, Action> work;
  /// Whether each buffer that it touches is written.
  llvm::MapVector<const Buffer *, bool> uses;
};

class Schedule {
public:
  explicit Schedule(const Target &device) : device(device) {}

  /// What runs the nest: the device, or under offload the host.
  const Target &targetOf(const Nest &nest) const {
    return nest.stores.front().buffer->isOnHost ? cpuTarget : device;
  }

  Buffer *newBuffer(mlir::Type element, int64_t count) {
    return &buffers.emplace_back(element, count);
  }

  /// Appends a nest, to a recent kernel if that is right and worthwhile.
  void append(Nest nest);
  void append(Action action);
  /// Puts off `wait` until something touches a buffer that it writes.
  void defer(Action wait) { deferred.push_back(std::move(wait)); }
  /// Puts the wait for this buffer here, if it is still put off.
  void awaitBuffer(const Buffer *buffer);

  /// Starts a section with `mark`. No work and no wait moves across it.
  void beginSection(Action mark);

  /// Settles the kernels' tasks, and lets buffers share memory or go without.
  void finish();

  Formulas formulas;
  std::deque<Buffer> buffers;
  std::vector<Step> steps;

private:
  void listAccesses(Nest &nest) const;
  void push(Action action);
  bool join(Step &step, const Nest &nest);
  void copy(Buffer *from, Buffer *to, mlir::Location loc);
  void settleTasks(Kernel &kernel) const;
  void shareMemory();
  void awaitAll();

  const Target &device;
  std::vector<Action> deferred;
  /// The first step of each section.
  std::vector<size_t> sections{0};
};

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_FUSION_SCHEDULE_H
