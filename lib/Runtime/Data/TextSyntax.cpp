// The rows, cells and numbers of CSV and TSV.

#include "Data/TextSyntax.h"

#include "Support/Messages.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

namespace epl::runtime {
namespace {

constexpr size_t maxCells = 1 << 20;
constexpr std::string_view blanks = " \t\r\n";
constexpr std::string_view blanksAndBrackets = " \t\r\n[](){}";
constexpr std::string_view quoteAdvice =
    "; if quotes are mere text in this file, pass --quotes text";
constexpr size_t none = std::string_view::npos;

std::string_view trim(std::string_view text, std::string_view padding) {
  text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

/// The quote that closes the one at `start`. Doubled quotes are text.
size_t closingQuote(std::string_view text, size_t start) {
  size_t at = text.find('"', start + 1);
  while (at != none && text.substr(at + 1).starts_with('"'))
    at = text.find('"', at + 2);
  return at;
}

template <typename T>
std::optional<T> parseWhole(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-"))
    text.remove_prefix(1);
  T value{};
  const char *end = std::to_address(text.end());
  auto [stop, error] =
      std::from_chars(std::to_address(text.begin()), end, value);
  return error == std::errc() && stop == end ? std::optional(value)
                                             : std::nullopt;
}

double parseReal(std::string_view text, char decimalMark) {
  std::optional<double> value;
  if (decimalMark == '.') {
    value = parseWhole<double>(text);
  } else if (text.find('.') == none) {
    std::string pointed(text);
    std::ranges::replace(pointed, decimalMark, '.');
    value = parseWhole<double>(pointed);
  }
  if (value && !std::isnan(*value))
    return *value;
  std::string word = lowerCase(text);
  if (word == "true" || word == "false")
    return word == "true" ? 1 : 0;
  if (text.empty())
    throw TextError("a value is missing");
  const char *advice = "";
  if (decimalMark == '.' && text.find(',') != none && text.find('.') == none)
    advice = "; if its comma is the decimal mark, pass --decimal-mark , and if "
             "it groups thousands, --decimal-mark .";
  if (decimalMark == ',' && text.find('.') != none)
    advice = ", in a file whose decimal mark is the comma; if its points group "
             "thousands, pass --decimal-mark ,";
  throw TextError(concat(quote(text), " is not a number", advice));
}

/// Those before any exponent, without zeros at either end.
std::string significantDigits(std::string_view number) {
  std::string digits;
  for (char sign : number.substr(0, number.find_first_of("eE")))
    if (sign >= '0' && sign <= '9')
      digits += sign;
  return std::string(trim(digits, "0"));
}

} // namespace

std::optional<size_t> splitRow(std::string_view text, bool isAll,
                               CsvDialect dialect, Cells &cells) {
  auto [delimiter, quotesEnclose] = dialect;
  cells.clear();
  for (size_t start = 0;;) {
    while (start < text.size() && text[start] == ' ')
      ++start;
    bool isQuoted = quotesEnclose && start < text.size() && text[start] == '"';
    size_t end = isQuoted ? closingQuote(text, start) : start;
    if (end == none && isAll)
      throw TextError(concat("a quote is never closed", quoteAdvice));
    size_t close = end;
    while (end < text.size() && text[end] != delimiter && text[end] != '\n' &&
           text[end] != '\r')
      ++end;
    if (end >= text.size() && !isAll)
      return std::nullopt;

    std::string_view cell = trim(text.substr(start, end - start), blanks);
    if (isQuoted && start + cell.size() == close + 1)
      cell = trim(cell.substr(1, cell.size() - 2), blanks);
    else if (isQuoted && cell.find_first_of("\r\n") != none)
      throw TextError(
          concat("a quote is not closed at the end of its cell", quoteAdvice));
    if (cells.size() == maxCells)
      throw TextError(
          concat("it has more than the limit of ", maxCells, " cells"));
    cells.push_back(cell);
    if (end == text.size() || text[end] != delimiter)
      return std::min(end + 1, text.size());
    start = end + 1;
  }
}

size_t trySplitRow(std::string_view text, CsvDialect dialect, Cells &cells) {
  try {
    return splitRow(text, /*isAll=*/true, dialect, cells).value_or(0);
  } catch (const TextError &) {
    cells.clear();
    return 0;
  }
}

bool isBlank(std::span<const std::string_view> cells) {
  return std::ranges::all_of(cells, &std::string_view::empty);
}

void splitList(std::string_view cell, std::optional<char> separator,
               char decimalMark, std::vector<std::string_view> &items) {
  items.clear();
  for (size_t i = 0; !separator && i < cell.size(); ++i)
    if (char sign = cell[i];
        std::isalnum(static_cast<unsigned char>(sign)) == 0 && sign != '+' &&
        sign != '-' && sign != '.' && sign != decimalMark &&
        blanksAndBrackets.find(sign) == none)
      separator = sign;
  bool isSpaced = !separator || blanks.find(*separator) != none;
  cell = trim(cell, blanksAndBrackets);
  for (size_t start = 0; start <= cell.size();) {
    size_t end = std::min(
        cell.size(), isSpaced ? cell.find_first_of(blanksAndBrackets, start)
                              : cell.find(*separator, start));
    if (!isSpaced || end > start)
      items.push_back(trim(cell.substr(start, end - start), blanksAndBrackets));
    start = end + 1;
  }
}

void parseNumber(std::string_view text, char decimalMark, ElementType type,
                 std::byte *target) {
  auto store = [&](ElementType from, auto value) {
    if (convertElements(from, reinterpret_cast<std::byte *>(&value), type,
                        target, 1))
      throw TextError(concat("the value ", text,
                             " does not fit the model's type ", nameOf(type)));
  };
  if (type == ElementType::U64) {
    std::optional<uint64_t> whole = parseWhole<uint64_t>(text);
    if (!whole)
      throw TextError(concat(quote(text), " is not a whole number"));
    return store(ElementType::U64, *whole);
  }
  bool isReal = type == ElementType::F32 || type == ElementType::F64;
  if (auto whole = isReal ? std::nullopt : parseWhole<int64_t>(text))
    return store(ElementType::I64, *whole);
  double value = parseReal(text, decimalMark);
  // From here on, a double may differ from the integer that was written.
  store(ElementType::F64,
        isReal || std::abs(value) < 0x1p53 ? value : HUGE_VAL);
}

bool isMissing(std::string_view cell) {
  constexpr std::array words{"", "nan", "na", "n/a", "#n/a", "null"};
  return cell.size() <= 4 && !cell.starts_with('-') &&
         std::ranges::count(words, lowerCase(cell)) > 0;
}

bool looksLikeValue(std::string_view cell) {
  if (isMissing(cell) || cell.find_first_of("0123456789+-.[({") == 0)
    return true;
  std::string word = lowerCase(cell);
  return word == "true" || word == "false" || word == "inf";
}

std::string withoutGrouping(std::string_view text, char decimalMark) {
  char grouping = decimalMark == ',' ? '.' : ',';
  size_t start = text.find_first_not_of("+-");
  size_t first = text.find(grouping);
  size_t end = std::min(text.find(decimalMark), text.size());
  std::string result(text);
  if (first >= end || first == start || first - start > 3 ||
      text[start] == '0' || (end - first) % 4 != 0 ||
      text.find(grouping, end) != none)
    return result;
  for (size_t at = first; at < end; ++at)
    if ((text[at] == grouping) != ((at - first) % 4 == 0))
      return result;
  std::erase(result, grouping);
  return result;
}

bool keepsDigits(std::string_view text, char decimalMark, ElementType type) {
  if (type == ElementType::I64)
    return parseWhole<int64_t>(text).has_value();
  if (type == ElementType::U64)
    return parseWhole<uint64_t>(text).has_value();
  std::string digits = significantDigits(text);
  if (digits.size() <= std::numeric_limits<double>::digits10)
    return true;
  // A float may have been printed as briefly as can be, or to a fixed length.
  // A whole number must be the float itself.
  double value = parseReal(text, decimalMark);
  std::array<char, 1024> buffer;
  auto printsAsDigits = [&](auto... format) {
    auto [end, error] =
        std::to_chars(buffer.begin(), buffer.end(), value, format...);
    return error == std::errc() &&
           significantDigits({buffer.data(), end}) == digits;
  };
  if (text.find_first_not_of("+-0123456789") == none)
    return printsAsDigits(std::chars_format::fixed, 0);
  return printsAsDigits(std::chars_format::scientific) ||
         printsAsDigits(std::chars_format::scientific,
                        static_cast<int>(digits.size()) - 1);
}

} // namespace epl::runtime
