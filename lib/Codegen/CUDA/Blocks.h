// How a kernel's tasks are dealt out to blocks, and a block's work to threads.

#ifndef EPL_LIB_CODEGEN_CUDA_BLOCKS_H
#define EPL_LIB_CODEGEN_CUDA_BLOCKS_H

#include "../Fusion/Schedule.h"

namespace epl::codegen::cuda {

inline constexpr int64_t warpSize = 32;
/// How many neighbouring elements a thread takes in one access, where it can.
inline constexpr int64_t vectorLanes = 4;

/// A block runs `tasksPerBlock` neighbouring tasks; the last may have fewer.
struct Grid {
  int64_t blocks() const {
    return llvm::divideCeilSigned(tasks, tasksPerBlock) * owners;
  }
  /// A block's part of what all the tasks divide evenly.
  int64_t shareOf(int64_t count) const { return count / tasks * tasksPerBlock; }

  int64_t tasks = 1, tasksPerBlock = 1, threads = warpSize;
  /// How many blocks run the same tasks of a scatter. Each adds only to the
  /// rows that it owns, so none needs atomics and sums keep their order.
  int64_t owners = 1;
  bool needs64Bits = false;
};

Grid chooseGrid(const Kernel &kernel, const Formulas &formulas);

/// How the threads of a block walk one nest.
struct Walk {
  /// The counter of which a thread takes `lanes` values at a time.
  Variable vectorised;
  int64_t lanes = 1;
  /// How many threads share the `serial` counter of one reduction.
  int64_t team = 1;
  /// Whether neighbouring threads are in one team, or in neighbouring teams.
  bool alongRows = false;
};

Walk chooseWalk(const Nest &nest, const Grid &grid, const Formulas &formulas);

/// Whether a thread's lanes address one aligned vector.
bool isVector(Buffer *buffer, const Index &address, const Walk &walk,
              const Grid &grid, const Formulas &formulas);

/// Whether the nest has a `serial` counter to walk.
inline bool isSerial(const Nest &nest) {
  return nest.kind == Nest::Kind::Reduce || nest.kind == Nest::Kind::Scan ||
         nest.serial.range > 1;
}

/// The digit of a scatter's address that its indices choose, if there is one.
std::optional<Digit> scatteredDigit(const Nest &nest, const Formulas &formulas);

} // namespace epl::codegen::cuda

#endif // EPL_LIB_CODEGEN_CUDA_BLOCKS_H
