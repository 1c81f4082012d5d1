// A table that is decoded once into a scratch file, because its format cannot
// give single rows in a shuffled order.

#ifndef EPL_RUNTIME_DATA_DECODEDSOURCE_H
#define EPL_RUNTIME_DATA_DECODEDSOURCE_H

#include "Data/Formats.h"
#include "Data/RecordIndex.h"
#include "Data/RowSource.h"

namespace epl::runtime {

/// All share a scratch file, so one must be complete before the next is begun.
class DecodedSource final : public RowSource {
public:
  DecodedSource(const std::string &path,
                const std::vector<ColumnRequest> &requests, DataNotes &notes);

  /// Takes the names of the file's columns, and gives those that `add` wants.
  std::vector<std::string> select(const std::vector<std::string> &names);

  /// Fails unless the cells fit their requests. `line` is 0 outside text.
  void add(std::span<const RowValues> cells, int64_t line = 0);
  void finish();

  int64_t rowCount() const override { return index.size(); }
  bool has(const std::string &column) const override;
  ColumnType storedType(const std::string &column) const override;

private:
  struct Column {
    std::string name;
    std::vector<ColumnRequest> requests;
    /// A type that holds every row so far, and the shape of the first.
    std::optional<ColumnType> stored;
  };

  RowValues valuesOf(int64_t row, const std::string &column) const override;
  size_t placeOf(const std::string &column) const;
  void addCell(Column &column, RowValues values, int64_t line);
  void store(const RowValues &values);

  const std::vector<ColumnRequest> requests;
  DataNotes &notes;
  std::vector<Column> columns;
  RecordIndex index;
  /// Rows that have yet to go to the scratch file.
  std::string pending;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_DECODEDSOURCE_H
