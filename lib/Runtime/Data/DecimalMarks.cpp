// Finds the decimal mark of each column from all cells of a table.

#include "Data/DecimalMarks.h"

#include "Support/Messages.h"

namespace epl::runtime {
namespace {

struct MarkedNumber {
  char mark;
  /// As in "1,250", but not "0,125", "1,25" or "1250,000".
  bool mayGroup;
};

/// None unless the cell is a number with one point or comma.
std::optional<MarkedNumber> findMark(std::string_view cell) {
  auto takeDigits = [&] {
    size_t count = 0;
    while (count < cell.size() && cell[count] >= '0' && cell[count] <= '9')
      ++count;
    cell.remove_prefix(count);
    return count;
  };
  cell.remove_prefix(cell.starts_with('-') || cell.starts_with('+') ? 1 : 0);
  bool startsWithZero = cell.starts_with('0');
  size_t before = takeDigits();
  if (!cell.starts_with('.') && !cell.starts_with(','))
    return std::nullopt;
  char mark = cell.front();
  cell.remove_prefix(1);
  size_t after = takeDigits();
  if (after == 0 ||
      !(cell.empty() || cell.starts_with('e') || cell.starts_with('E')))
    return std::nullopt;
  return MarkedNumber{mark, cell.empty() && after == 3 && before >= 1 &&
                                before <= 3 && !startsWithZero};
}

} // namespace

void DecimalMarks::observe(size_t column, std::string_view cell) {
  std::optional<MarkedNumber> number = findMark(cell);
  if (!number)
    return;
  bool isComma = number->mark == ',';
  Evidence &evidence = isComma ? columns[column].comma : columns[column].point;
  ++(number->mayGroup ? evidence.doubts : evidence.proofs);
  evidence.hasTrailingZero |= cell.ends_with('0');
  if (std::string &proof = isComma ? commaProof : pointProof;
      !number->mayGroup && proof.empty())
    proof = cell;
}

char DecimalMarks::markFor(size_t column, std::string_view cell) const {
  const auto &[point, comma] = columns[column];
  if (commaProof.empty())
    return '.';
  if (std::optional<MarkedNumber> number = findMark(cell);
      number && number->mayGroup) {
    // Among many like "1,250", a few like "12,50" may well be typing errors.
    bool isOutvoted =
        comma.proofs > 0 && comma.proofs < comma.doubts &&
        (delimiter == ',' || (delimiter != ';' && comma.hasTrailingZero));
    bool isOpen = number->mark == '.' ? point.proofs == 0
                                      : isOutvoted || (comma.proofs == 0 &&
                                                       !pointProof.empty());
    if (isOpen)
      throw TextError(concat(
          quote(cell), " may have three decimals or be in the thousands, as ",
          "the file also has ", quote(commaProof),
          "; pass --decimal-mark , or --decimal-mark ."));
  }
  return comma.proofs == 0 && point.proofs > 0 ? '.' : ',';
}

} // namespace epl::runtime
