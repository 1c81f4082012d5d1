// The rows, cells and numbers of CSV and TSV.

#ifndef EPL_RUNTIME_DATA_TEXTSYNTAX_H
#define EPL_RUNTIME_DATA_TEXTSYNTAX_H

#include "Data/Formats.h"

namespace epl::runtime {

/// What is wrong with a row or a cell. The caller knows where that is.
struct TextError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Splits the row at the start of `text` into cells, without their quotes and
/// padding. Returns its length with the byte that ends it, or none if it may go
/// on beyond `text`. Throws TextError.
std::optional<size_t> splitRow(std::string_view text, bool isAll,
                               char delimiter,
                               std::vector<std::string_view> &cells);

/// Splits a cell such as "1 2 3" or "[[1, 2], [3, 4]]". Without a separator,
/// the first sign that is no part of a number is taken for it.
void splitList(std::string_view cell, std::optional<char> separator,
               char decimalMark, std::vector<std::string_view> &items);

/// Stores a number as `type`: Bool, I32, I64, F32 or F64. Throws TextError.
void parseNumber(std::string_view text, char decimalMark, ElementType type,
                 std::byte *target);

bool isInteger(std::string_view text);

/// True for "1,5" and "0,125", but not for "1,250", which may be 1250.
bool showsDecimalComma(std::string_view text);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_TEXTSYNTAX_H
