// The chosen columns of several files, as one table.

#ifndef EPL_RUNTIME_DATA_DATASET_H
#define EPL_RUNTIME_DATA_DATASET_H

#include "epl/Runtime/ColumnSource.h"

#include <span>

namespace epl::runtime {

class Dataset {
public:
  struct Request {
    std::string name;
    /// Without one, the column is read as it is stored, alike in all files.
    std::optional<ColumnType> type;
  };

  /// Fails unless every file has every column, with equally many rows.
  Dataset(const std::vector<std::string> &paths,
          const std::vector<Request> &columns);

  int64_t rowCount() const { return rows; }
  const ColumnType &type(size_t column) const { return types[column]; }

  /// Reads the listed rows of a column, in that order.
  void gather(size_t column, std::span<const int64_t> wanted,
              std::byte *target);

private:
  struct Part {
    std::unique_ptr<ColumnSource> source;
    std::vector<std::unique_ptr<ColumnReader>> readers;
    int64_t firstRow = 0;
    int64_t endRow = 0;
  };

  std::vector<Part> parts;
  std::vector<ColumnType> types;
  int64_t rows = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_DATASET_H
