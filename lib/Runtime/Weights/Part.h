// Where one rank's part of a state tensor lies in the whole.

#ifndef EPL_RUNTIME_WEIGHTS_PART_H
#define EPL_RUNTIME_WEIGHTS_PART_H

#include "epl/Runtime/Program.h"

#include <algorithm>
#include <cstring>
#include <span>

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

/// What the shard at `position` has of the whole tensor's piece that starts at
/// element `first`, in order.
inline std::vector<Run> runsInShard(const StateTensor &tensor, int position,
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

/// What the rank at `place` holds of that piece.
inline std::vector<Run> runsInPiece(const StateTensor &tensor, Place place,
                                    int64_t first) {
  std::vector<Run> runs = runsInShard(tensor, place.position, first);
  if (!tensor.flatShard)
    return runs;
  int64_t start = tensor.flatShardOf(place.replica) * *tensor.flatShard;
  for (Run &run : runs) {
    int64_t from = std::max(run.inPart, start);
    int64_t to = std::min(run.inPart + run.count, start + *tensor.flatShard);
    run = {run.inWhole + from - run.inPart, from - start, to - from};
  }
  std::erase_if(runs, [](const Run &run) { return run.count <= 0; });
  return runs;
}

/// Calls `visit(runs)` for each piece of which the rank holds something.
template <typename Visit>
void forEachPiece(const StateTensor &tensor, Place place, Visit visit) {
  int64_t total = elementCount(tensor.wholeShape());
  for (int64_t first = 0; first < total; first += pieceElements)
    if (std::vector<Run> runs = runsInPiece(tensor, place, first);
        !runs.empty())
      visit(runs);
}

/// The stretch of a rank's part that has the runs, with any padding between
/// them, and room for it in `buffer`.
struct Stretch {
  Stretch(const StateTensor &tensor, const std::vector<Run> &runs,
          std::vector<std::byte> &buffer)
      : runs(runs), width(byteWidth(tensor.type)),
        offset(runs.front().inPart * width) {
    buffer.resize((runs.back().inPart + runs.back().count) * width - offset);
    bytes = buffer;
  }

  /// Puts the runs into the piece that starts at element `first`.
  void copyTo(std::span<std::byte> piece, int64_t first) const {
    for (const Run &run : runs)
      std::memcpy(&piece[(run.inWhole - first) * width],
                  &bytes[run.inPart * width - offset], run.count * width);
  }

  const std::vector<Run> &runs;
  int64_t width;
  /// In bytes, from the start of the part.
  int64_t offset;
  std::span<std::byte> bytes;
};

/// Whether that rank is the first to hold its part: the others have copies.
inline bool isFirstHolder(const StateTensor &tensor, Place place) {
  if (tensor.expertDevices > 1 &&
      place.replica * *tensor.flatShard >= elementCount(tensor.shape))
    return false;
  return (tensor.shard || place.position == 0) &&
         (tensor.flatShard || place.replica == 0);
}

/// The ranks whose parts make up a tensor of that stage.
inline std::vector<Place> firstHolders(const Program &program, int stage,
                                       const StateTensor &tensor) {
  std::vector<Place> places;
  for (int replica = 0; replica < program.replicas; ++replica)
    for (int position = 0; position < program.stages[stage].tensorParallelSize;
         ++position)
      if (Place place{replica, stage, position}; isFirstHolder(tensor, place))
        places.push_back(place);
  return places;
}

} // namespace epl::runtime

#endif // EPL_RUNTIME_WEIGHTS_PART_H
