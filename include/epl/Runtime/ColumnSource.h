// A table of examples, whatever its file format.

#ifndef EPL_RUNTIME_COLUMNSOURCE_H
#define EPL_RUNTIME_COLUMNSOURCE_H

#include "epl/Runtime/ElementType.h"

#include <functional>
#include <memory>

namespace epl::runtime {

/// What one row of a column holds.
struct ColumnType {
  ElementType element;
  Shape rowShape;
  /// What fills a shorter row, at the end of its first dimension.
  std::optional<double> padding;

  int64_t rowBytes() const {
    return elementCount(rowShape) * byteWidth(element);
  }
};

class ColumnReader {
public:
  virtual ~ColumnReader() = default;

  virtual int64_t rowCount() const = 0;

  /// Reads the rows [first, first + count). A value that does not convert is
  /// an error that names its file, column and row.
  virtual void read(int64_t first, int64_t count, std::byte *target) = 0;

  /// A row's first dimension before padding, in a format where that may vary.
  virtual std::optional<int64_t> length(int64_t row) { return std::nullopt; }
};

using ReadRow = std::function<void(int64_t row, std::byte *target)>;

std::unique_ptr<ColumnReader> readerOfRows(int64_t rows, const ColumnType &type,
                                           ReadRow readRow);

/// Its methods throw std::runtime_error for a missing or misshapen column.
class ColumnSource {
public:
  virtual ~ColumnSource() = default;

  /// If so, all columns of a row are best read before the next row.
  virtual bool storesRows() const { return false; }

  /// Whether its rows may differ in length.
  virtual bool hasLists() const { return false; }

  /// A format that cannot tell its rows' lengths leaves the answer to `open`.
  virtual bool has(const std::string &column) const { return true; }

  /// The type in which the column is stored.
  virtual ColumnType storedType(const std::string &column) const = 0;

  /// A reader that delivers `type`. It must not outlive the source.
  virtual std::unique_ptr<ColumnReader> open(const std::string &column,
                                             const ColumnType &type) const = 0;
};

std::unique_ptr<ColumnSource> openSafetensorsSource(const std::string &path);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLUMNSOURCE_H
