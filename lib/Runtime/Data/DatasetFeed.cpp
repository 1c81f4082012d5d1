// Reads the batches of a dataset ahead of the step.

#include "Data/BatchFeed.h"
#include "Data/Shuffle.h"
#include "Support/Threads.h"

#include <array>
#include <condition_variable>
#include <numeric>

namespace epl::runtime {
namespace {

class DatasetFeed final : public BatchFeed {
public:
  DatasetFeed(Dataset &dataset, FeedPlan plan)
      : dataset(dataset), plan(std::move(plan)), position(this->plan.start),
        reader(startHelperThread([this] { readAhead(); })) {}

  ~DatasetFeed() override {
    change([&] { isClosed = true; });
    reader.join();
  }

  const Batch *next() override {
    if (given == plan.batches)
      return nullptr;
    // Waking the reader for several batches at once costs the step less.
    std::unique_lock lock(mutex);
    released = given;
    if (filled - released <= (depth + 1) / 2)
      changed.notify_all();
    changed.wait(lock, [&] { return filled > given || error; });
    if (filled == given)
      std::rethrow_exception(error);
    return &ring[given++ % depth];
  }

  const Batch *peek() override {
    if (given == plan.batches)
      return nullptr;
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return filled > given || error; });
    return filled > given ? &ring[given % depth] : nullptr;
  }

private:
  template <typename Action>
  void change(Action action) {
    std::lock_guard lock(mutex);
    action();
    changed.notify_all();
  }

  void readAhead() {
    try {
      for (int64_t index = 0; index < plan.batches; ++index) {
        {
          std::unique_lock lock(mutex);
          changed.wait(lock,
                       [&] { return isClosed || index < released + depth; });
          if (isClosed)
            return;
        }
        fill(ring[index % depth]);
        change([&] { ++filled; });
      }
    } catch (...) {
      change([&] { error = std::current_exception(); });
    }
  }

  void moveOnIfSpent() {
    if (plan.leavesOutShortBatch &&
        position.taken + plan.batchSize > dataset.rowCount())
      position = {position.epoch + 1, 0};
  }

  void fill(Batch &batch) {
    int64_t total = dataset.rowCount();
    moveOnIfSpent();
    batch.columns.resize(plan.columnCount);
    batch.firstExample = position.taken;
    batch.validRows = std::min(plan.batchSize, total - position.taken);

    Shuffle shuffle(total, plan.shuffleSeed.value_or(0), position.epoch);
    rows.resize(plan.batchSize / plan.replicas);
    int64_t place = position.taken + plan.replica * std::ssize(rows);
    // Padding repeats a real row, so that it passes the model's index checks.
    for (int64_t &row : rows) {
      row = plan.shuffleSeed ? shuffle[place] : std::min(place, total - 1);
      ++place;
    }
    gather(plan.ownColumns, batch);
    rows.resize(batch.validRows);
    std::iota(rows.begin(), rows.end(), position.taken);
    gather(plan.wholeColumns, batch);

    position.taken += batch.validRows;
    moveOnIfSpent();
    batch.after = position;
  }

  void gather(const std::vector<size_t> &columns, Batch &batch) {
    targets.clear();
    for (size_t column : columns) {
      batch.columns[column].resize(rows.size() *
                                   dataset.type(column).rowBytes());
      targets.push_back({column, batch.columns[column].data()});
    }
    if (!targets.empty())
      dataset.gather(rows, targets);
  }

  /// At least the batch in use, the next, and one that is being read.
  int64_t chooseDepth() const {
    constexpr int64_t budget = 4 << 20;
    int64_t bytes = 1;
    for (size_t column = 0; column < plan.columnCount; ++column)
      bytes += dataset.type(column).rowBytes() * plan.batchSize / plan.replicas;
    return std::clamp<int64_t>(budget / bytes, 3, std::ssize(ring));
  }

  Dataset &dataset;
  const FeedPlan plan;
  std::array<Batch, 16> ring;
  const int64_t depth = chooseDepth();

  // The reader's own.
  DataPosition position;
  std::vector<int64_t> rows;
  std::vector<Dataset::Target> targets;

  std::mutex mutex;
  std::condition_variable changed;
  /// Counts of batches: read, handed out, and no longer in use.
  int64_t filled = 0;
  int64_t given = 0;
  int64_t released = 0;
  bool isClosed = false;
  std::exception_ptr error;
  std::thread reader;
};

} // namespace

std::unique_ptr<BatchFeed> createDatasetFeed(Dataset &dataset, FeedPlan plan) {
  return std::make_unique<DatasetFeed>(dataset, std::move(plan));
}

} // namespace epl::runtime
