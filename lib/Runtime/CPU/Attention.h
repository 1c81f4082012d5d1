// What attention and its gradient share. Both take one head at a time and,
// within it, a few whole rows of scores, so memory is linear in the number of
// keys.

#ifndef EPL_LIB_RUNTIME_CPU_ATTENTION_H
#define EPL_LIB_RUNTIME_CPU_ATTENTION_H

#include "AttentionScores.h"
#include "LibraryCalls.h"

#include <optional>
#include <span>

namespace epl::runtime::cpu {

/// A tensor [B, H, rows] or [B, H, rows, columns].
class HeadTensor {
public:
  HeadTensor() = default;
  HeadTensor(const View &view, const std::vector<int64_t> &shape);

  /// `head` counts through the whole batch.
  template <typename Element = float>
  Element *row(std::byte *arena, int64_t head, int64_t index) const {
    return at<Element>(arena, offset) + head / heads * batchStride +
           head % heads * headStride + index * rowStride;
  }

  int64_t stride() const { return rowStride; }

private:
  int64_t offset = 0;
  int64_t heads = 1;
  int64_t batchStride = 0;
  int64_t headStride = 0;
  int64_t rowStride = 0;
};

class AttentionLibraryCall : public LibraryCall {
public:
  size_t scratchBytes() const override { return threads * workspace.bytes(); }

protected:
  /// `fixedInputs` counts those before the optional bias.
  AttentionLibraryCall(const Call &call, size_t fixedInputs, size_t outputs);

  /// The work of one thread on one head.
  struct Task {
    int64_t head, keyHead;
    ScoreRule rule;
    std::span<const ScoreBlock> blocks;
    Range keys; // those that any block needs
  };

  /// Plans one of a head's `parts`, in the workspace at `local`.
  Task plan(std::byte *arena, std::byte *local, int64_t head,
            int64_t part) const;

  /// How many parts each of so many heads needs to keep the threads busy.
  int64_t partsFor(int64_t heads) const;

  /// The shape [B, H, sizes...].
  std::vector<int64_t> perHead(std::initializer_list<int64_t> sizes) const;
  /// The shape of keys or values of this width.
  std::vector<int64_t> perKeyHead(int64_t width) const {
    return {batchSize, heads / group, keyCount, width};
  }

  int64_t headCount = 0; // in the whole batch
  int64_t group = 1;     // how many of them share a head of keys and values
  int64_t queryCount = 0;
  int64_t keyCount = 0;
  int64_t keyWidth = 0;
  int64_t valueWidth = 0;
  HeadTensor q, k, v;

  int threads = omp_get_max_threads();
  int64_t parts = 1; // tasks per head; above 1, there is a thread for each task
  ScratchLayout workspace; // of one thread

private:
  int64_t batchSize = 0;
  int64_t heads = 0;
  ScoreRule commonRule;
  std::optional<HeadTensor> bias, querySegments, keySegments;
  View randomKey, positions;
  int64_t allQueries = 0;
  int64_t blockList = 0;
};

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_ATTENTION_H
