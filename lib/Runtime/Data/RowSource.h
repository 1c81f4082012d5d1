// Tables whose cells are lists, which may vary in length.

#ifndef EPL_RUNTIME_DATA_ROWSOURCE_H
#define EPL_RUNTIME_DATA_ROWSOURCE_H

#include "Data/RowValues.h"
#include "epl/Runtime/ColumnSource.h"

namespace epl::runtime {

/// Why `count` values are no row of that type, even with padding. Empty if
/// they are one.
std::string describeMisfit(int64_t count, const ColumnType &type,
                           std::string_view noun = "value");

/// Fills a row, from element `count` on, with the type's padding.
void padRow(int64_t count, const ColumnType &type, std::byte *row);

class RowSource : public ColumnSource {
public:
  explicit RowSource(std::string path) : path(std::move(path)) {}

  bool storesRows() const override { return true; }
  bool hasLists() const override { return true; }
  std::unique_ptr<ColumnReader> open(const std::string &column,
                                     const ColumnType &type) const override;

protected:
  virtual int64_t rowCount() const = 0;

  /// Valid until the thread's next call.
  virtual RowValues valuesOf(int64_t row, const std::string &column) const = 0;

  [[noreturn]] void rejectCell(const std::string &column, int64_t row,
                               const std::string &reason) const;

  /// Like `describeMisfit`, but lists of lists must also have the row's shape.
  static std::string describeMisshape(const RowValues &values,
                                      const ColumnType &type);

  const std::string path;

private:
  class Reader;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_ROWSOURCE_H
