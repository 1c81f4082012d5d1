// The rows, cells and numbers of CSV and TSV.

#ifndef EPL_RUNTIME_DATA_TEXTSYNTAX_H
#define EPL_RUNTIME_DATA_TEXTSYNTAX_H

#include "Data/Formats.h"

namespace epl::runtime {

/// What is wrong with a row or a cell. The caller knows where that is.
struct TextError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Cells = std::vector<std::string_view>;

struct CsvDialect {
  char delimiter = ',';
  bool quotesEnclose = true;
};

/// Splits the row at the start of `text` into cells, without their quotes and
/// padding. Returns its length with the byte that ends it, or none if it may go
/// on beyond `text`. Throws TextError.
std::optional<size_t> splitRow(std::string_view text, bool isAll,
                               CsvDialect dialect, Cells &cells);

/// The same for a whole text. Returns 0, and no cells, if a quote is wrong.
size_t trySplitRow(std::string_view text, CsvDialect dialect, Cells &cells);

bool isBlank(std::span<const std::string_view> cells);

/// Splits a cell such as "1 2 3" or "[[1, 2], [3, 4]]". Without a separator,
/// the first sign that is no part of a number is taken for it.
void splitList(std::string_view cell, std::optional<char> separator,
               char decimalMark, std::vector<std::string_view> &items);

/// Stores a number as `type`: Bool, I32, I64, U64, F32 or F64. Throws
/// TextError.
void parseNumber(std::string_view text, char decimalMark, ElementType type,
                 std::byte *target);

/// For a cell that is empty, or says "nan", "NA" or the like.
bool isMissing(std::string_view cell);

/// Whether a cell begins as a number or a list does, or is missing.
bool looksLikeValue(std::string_view cell);

/// "1.250,5" without its points, if the decimal mark is the comma; and the
/// other way round. Any other text stays as it is.
std::string withoutGrouping(std::string_view text, char decimalMark);

/// Whether `type`, which is I64, U64 or F64, keeps every digit of a number.
bool keepsDigits(std::string_view text, char decimalMark, ElementType type);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_TEXTSYNTAX_H
