// The rows, cells and numbers of CSV and TSV.

#include "Data/TextSyntax.h"

#include "Support/Messages.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

namespace epl::runtime {
namespace {

constexpr size_t maxCells = 1 << 20;
constexpr std::string_view blanks = " \t\r\n";
constexpr std::string_view blanksAndBrackets = " \t\r\n[](){}";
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
    advice = "; if its comma is the decimal mark, pass --decimal-mark ,";
  if (decimalMark == ',' && text.find('.') != none)
    advice = ", in a file whose decimal mark is the comma";
  throw TextError(concat(quote(text), " is not a number", advice));
}

} // namespace

std::optional<size_t> splitRow(std::string_view text, bool isAll,
                               char delimiter,
                               std::vector<std::string_view> &cells) {
  cells.clear();
  for (size_t start = 0;;) {
    while (start < text.size() && text[start] == ' ')
      ++start;
    bool isQuoted = start < text.size() && text[start] == '"';
    size_t end = isQuoted ? closingQuote(text, start) : start;
    if (end == none && isAll)
      throw TextError("a quote is never closed");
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
      throw TextError("a quote is not closed at the end of its cell");
    if (cells.size() == maxCells)
      throw TextError(
          concat("it has more than the limit of ", maxCells, " cells"));
    cells.push_back(cell);
    if (end == text.size() || text[end] != delimiter)
      return std::min(end + 1, text.size());
    start = end + 1;
  }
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
  bool isReal = type == ElementType::F32 || type == ElementType::F64;
  if (auto whole = isReal ? std::nullopt : parseWhole<int64_t>(text))
    return store(ElementType::I64, *whole);
  double value = parseReal(text, decimalMark);
  // From here on, a double may differ from the integer that was written.
  store(ElementType::F64,
        isReal || std::abs(value) < 0x1p53 ? value : HUGE_VAL);
}

bool isInteger(std::string_view text) {
  return parseWhole<int64_t>(text).has_value();
}

bool showsDecimalComma(std::string_view text) {
  size_t comma = text.find(',');
  if (comma == none)
    return false;
  std::string pointed(text);
  pointed[comma] = '.';
  std::optional<double> value = parseWhole<double>(pointed);
  return value && (text.size() - comma != 4 || std::abs(*value) < 1 ||
                   std::abs(*value) >= 1000);
}

} // namespace epl::runtime
