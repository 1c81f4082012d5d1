// The chosen columns of several files, as one table.

#ifndef EPL_RUNTIME_DATA_DATASET_H
#define EPL_RUNTIME_DATA_DATASET_H

#include "Data/Formats.h"

namespace epl::runtime {

class Dataset {
public:
  using Request = ColumnRequest;

  /// Fails unless every file has every column, with equally many rows.
  Dataset(const std::vector<std::string> &paths,
          const std::vector<Request> &columns, const TextOptions &options = {});

  int64_t rowCount() const { return rows; }
  const ColumnType &type(size_t column) const { return types[column]; }

  std::vector<std::string> notes() const { return remarks->lines(); }

  struct Target {
    size_t column;
    std::byte *bytes;
  };

  /// Reads the listed rows of some columns, in that order.
  void gather(std::span<const int64_t> wanted, std::span<const Target> targets);

private:
  struct Part {
    std::string path;
    std::unique_ptr<ColumnSource> source;
    std::vector<std::unique_ptr<ColumnReader>> readers;
    int64_t firstRow = 0;
    int64_t endRow = 0;
  };

  std::unique_ptr<ColumnReader> openColumn(const Part &part, size_t column);
  void checkLengths(const Part &part) const;

  std::vector<Request> requests;
  std::unique_ptr<DataNotes> remarks = std::make_unique<DataNotes>();
  std::vector<Part> parts;
  std::vector<ColumnType> types;
  int64_t rows = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_DATASET_H
