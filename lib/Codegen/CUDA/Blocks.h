// How a kernel's tasks are dealt out to blocks, and a block's work to threads.

#ifndef EPL_LIB_CODEGEN_CUDA_BLOCKS_H
#define EPL_LIB_CODEGEN_CUDA_BLOCKS_H

#include "../Kernel/Nest.h"

namespace epl::codegen::cuda {

inline constexpr int64_t warpSize = 32;
/// With this many, a thread may have all 255 registers.
inline constexpr int64_t usualThreads = 256;
/// What a kernel may declare without asking the driver for more.
inline constexpr int64_t maxSharedBytes = 48 << 10;

/// On a kernel for a GPU: the number of threads in its blocks.
inline constexpr llvm::StringLiteral threadsAttrName = "exec.threads";

/// A block runs neighbouring tasks, in `rounds` of `tasksPerRound`. The last
/// block may have fewer.
struct Grid {
  /// The choice that --exec-schedule-kernels wrote down.
  static Grid of(const Kernel &kernel);
  void attachTo(const Kernel &kernel) const;

  /// Of all blocks together.
  int64_t allRounds() const {
    return llvm::divideCeilSigned(tasks, tasksPerRound);
  }
  int64_t blocks() const {
    return llvm::divideCeilSigned(allRounds(), rounds) * owners;
  }
  /// A round's part of what all the tasks divide evenly.
  int64_t shareOf(int64_t count) const { return count / tasks * tasksPerRound; }

  int64_t tasks = 1, tasksPerRound = 1, rounds = 1, threads = warpSize;
  /// How many blocks run the same tasks of a scatter. Each adds only to the
  /// rows that it owns, so none needs atomics and sums keep their order.
  int64_t owners = 1;
  int64_t indexBits = 32;
};

Grid chooseGrid(const Kernel &kernel);

/// How the threads of a block walk one nest.
struct Walk {
  static Walk of(const Nest &nest);
  void attachTo(const Nest &nest) const;

  /// The counter of which a thread takes `lanes` values at a time.
  Variable vectorised(const Nest &nest) const {
    return alongRows ? nest.serial : nest.parallel;
  }

  int64_t lanes = 1;
  /// How many threads share the terms of one reduction or column sum.
  int64_t team = 1;
  /// Whether neighbouring threads are in one team, or in neighbouring teams.
  bool alongRows = false;
};

Walk chooseWalk(const Nest &nest, const Grid &grid);

/// Whether a thread's lanes address one aligned vector.
bool isVector(const Nest &nest, mlir::Value buffer, const Index &address,
              const Walk &walk, const Grid &grid);

/// The digit of a scatter's address that its indices choose, if there is one.
std::optional<Digit> scatteredDigit(const Nest &nest);

/// The shared memory that a round's private buffers take.
int64_t localBytes(const Kernel &kernel, int64_t tasksPerRound);

/// Fills in a kernel's function. Its `memref.alloca`s are shared memory.
void emitKernel(const Kernel &kernel, KernelBody &body);

} // namespace epl::codegen::cuda

#endif // EPL_LIB_CODEGEN_CUDA_BLOCKS_H
