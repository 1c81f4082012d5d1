// Where one rank's part of a state tensor lies in the whole.

#ifndef EPL_RUNTIME_DATA_PART_H
#define EPL_RUNTIME_DATA_PART_H

#include "epl/Runtime/Program.h"

#include <algorithm>

namespace epl::runtime {

/// State passes through buffers of this many elements, so that no second copy
/// of a tensor is ever held.
constexpr int64_t pieceElements = 1 << 16;

/// Elements that are neighbours both in the whole tensor and in a rank's part.
struct Run {
  int64_t inWhole;
  int64_t inPart;
  int64_t count;
};

/// What the rank at `position` holds of the whole tensor's piece that starts at
/// element `first`, in order.
inline std::vector<Run> runsInPiece(const StateTensor &tensor, int position,
                                    int64_t first) {
  int64_t end =
      std::min(first + pieceElements, elementCount(tensor.wholeShape()));
  if (!tensor.shard)
    return {{first, first, end - first}};
  auto [dim, groups, size] = *tensor.shard;
  int64_t inner = 1;
  for (size_t i = dim + 1; i < tensor.shape.size(); ++i)
    inner *= tensor.shape[i];
  // The whole is a row of blocks, and the part has one run of each.
  int64_t block = size / groups * inner;
  int64_t run = tensor.shape[dim] / groups * inner;
  std::vector<Run> runs;
  for (int64_t i = first / block; i * block < end; ++i) {
    int64_t start = i * block + position * run;
    int64_t from = std::max(start, first);
    int64_t to = std::min({start + run, (i + 1) * block, end});
    if (from < to)
      runs.push_back({from, i * run + from - start, to - from});
  }
  return runs;
}

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_PART_H
