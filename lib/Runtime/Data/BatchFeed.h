// Where the loops of the commands take their batches from.

#ifndef EPL_RUNTIME_DATA_BATCHFEED_H
#define EPL_RUNTIME_DATA_BATCHFEED_H

#include "Data/Dataset.h"

namespace epl::runtime {

/// How far training has come in its data.
struct DataPosition {
  /// Whole passes so far.
  int64_t epoch = 0;
  /// Examples since.
  int64_t taken = 0;
};

struct Batch {
  /// This replica's rows of each input, padded with copies of a real row; then
  /// all real rows of each kept column. Those that the rank does not need may
  /// be empty.
  std::vector<std::vector<std::byte>> columns;
  /// How many examples of its pass came before it.
  int64_t firstExample = 0;
  /// Of the whole batch.
  int64_t validRows = 0;
  DataPosition after;
};

class BatchFeed {
public:
  virtual ~BatchFeed() = default;

  /// Null at the end, which all ranks meet alike. Valid until the next call.
  virtual const Batch *next() = 0;

  /// The batch that `next` will give, if the source can tell it early. It may
  /// wait for the reader, and leaves errors to `next`.
  virtual const Batch *peek() { return nullptr; }

  /// Hands a prediction back to the source, if that is another process.
  virtual void reply(std::span<const std::byte> bytes) {}
};

/// Which batches a rank takes from a dataset.
struct FeedPlan {
  int64_t batchSize = 0;
  int replicas = 1;
  int replica = 0;
  /// The columns of which it needs its replica's rows, and those of which it
  /// needs all.
  std::vector<size_t> ownColumns;
  std::vector<size_t> wholeColumns;
  size_t columnCount = 0;
  int64_t batches = 0;
  /// Otherwise a short last batch is padded.
  bool leavesOutShortBatch = false;
  std::optional<uint64_t> shuffleSeed;
  DataPosition start;
  /// Those of a resumed checkpoint, for a source that keeps its own position.
  int64_t batchesDone = 0;
};

/// Reads ahead on a thread of its own. An error waits until its batch is due.
std::unique_ptr<BatchFeed> createDatasetFeed(Dataset &dataset, FeedPlan plan);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_BATCHFEED_H
