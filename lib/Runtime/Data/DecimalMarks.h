// Finds the decimal mark of each column from all cells of a table, so that it
// does not depend on which columns a command reads.

#ifndef EPL_RUNTIME_DATA_DECIMALMARKS_H
#define EPL_RUNTIME_DATA_DECIMALMARKS_H

#include "Data/TextSyntax.h"

namespace epl::runtime {

class DecimalMarks {
public:
  DecimalMarks(size_t columnCount, char delimiter)
      : columns(columnCount), delimiter(delimiter) {}

  void observe(size_t column, std::string_view cell);

  /// Whether a cell such as "1,5" or "0,125" proves the comma.
  bool provesComma(size_t column) const {
    return columns[column].comma.proofs > 0;
  }

  /// The mark to read a cell with. Throws TextError for one such as "1.250", if
  /// the table leaves open whether that is 1250.
  char markFor(size_t column, std::string_view cell) const;

private:
  /// The numbers that have one kind of mark.
  struct Evidence {
    /// Those in which it cannot group thousands, and those in which it can.
    int64_t proofs = 0;
    int64_t doubts = 0;
    bool hasTrailingZero = false;
  };
  struct Column {
    Evidence point;
    Evidence comma;
  };

  std::vector<Column> columns;
  char delimiter;
  /// The table's first proofs.
  std::string pointProof;
  std::string commaProof;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_DECIMALMARKS_H
