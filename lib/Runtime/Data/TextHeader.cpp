// Finds the header and the delimiter of a CSV or TSV file.

#include "Data/TextHeader.h"

#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime {
namespace {

constexpr int64_t largestHeader = 1 << 20;

class HeaderSearch {
public:
  HeaderSearch(const InputFile &file, const std::vector<ColumnRequest> &columns,
               const TextOptions &options)
      : path(file.path()), columns(columns), options(options),
        start(file.readText(0, std::min(file.size(), largestHeader))) {}

  TextHeader run() {
    size_t offset = text.starts_with("\xef\xbb\xbf") ? 3 : 0;
    if (options.columnNames.empty())
      findHeader(offset);
    else
      takeGivenNames(offset);
    if (header.names.empty())
      fail(quote(path),
           " has no header: it is empty, or a quote is never closed");
    return header;
  }

private:
  /// Takes the line, and the delimiter, that give the most of the columns. A
  /// title may come before it, and may name them too.
  void findHeader(size_t offset) {
    constexpr int maxTitleLines = 20;
    for (int tries = 0;
         tries < maxTitleLines && best < std::pair(columns.size(), true);
         ++tries) {
      offset = text.find_first_not_of("\r\n", offset);
      if (offset == std::string::npos)
        break;
      size_t end = std::min(text.find_first_of("\r\n", offset), text.size());
      if (end == largestHeader && header.names.empty())
        fail(quote(path), " has a header beyond the limit of ", largestHeader,
             " bytes");
      consider(offset, end, /*isFirst=*/tries == 0);
      // NumPy writes its header as a comment.
      if (text[offset] == '#')
        consider(offset + 1, end, /*isFirst=*/false);
      offset = end;
    }
  }

  void consider(size_t offset, size_t end, bool isFirst) {
    Cells cells;
    for (char sign : delimitersToTry(text.substr(offset, end - offset))) {
      size_t rows =
          offset + trySplitRow(text.substr(offset), dialectOf(sign), cells);
      std::vector<size_t> places;
      for (const ColumnRequest &column : columns)
        if (auto found =
                std::ranges::find(cells, lowerCase(column.name), lowerCase);
            found != cells.end())
          places.push_back(found - cells.begin());
      std::pair score(places.size(),
                      !places.empty() &&
                          isFollowedByValues(rows, sign, cells, places));
      // If no line has a column, the error lists the names in the first.
      if (score > best || (isFirst && best.first == 0 && sign != ' ' &&
                           cells.size() > header.names.size())) {
        best = score;
        header = {dialectOf(sign), {cells.begin(), cells.end()}, rows};
      }
    }
  }

  bool isFollowedByValues(size_t offset, char sign, const Cells &names,
                          const std::vector<size_t> &places) const {
    Cells cells;
    for (size_t length = 1; length > 0 && isBlank(cells); offset += length)
      length = trySplitRow(text.substr(offset), dialectOf(sign), cells);
    size_t shared = std::min(cells.size(), names.size());
    return isBlank(std::span(cells).subspan(shared)) &&
           isBlank(std::span(names).subspan(shared)) &&
           std::ranges::all_of(places, [&](size_t place) {
             return place < shared && looksLikeValue(cells[place]);
           });
  }

  /// Takes the delimiter that cuts the first row into as many cells.
  void takeGivenNames(size_t offset) {
    const std::vector<std::string> &names = options.columnNames;
    std::string_view rows = text.substr(
        std::min(text.find_first_not_of("\r\n", offset), text.size()));
    std::string fitting;
    Cells cells;
    for (char sign : delimitersToTry(rows.substr(0, rows.find('\n'))))
      if (trySplitRow(rows, dialectOf(sign), cells);
          cells.size() == names.size() &&
          std::string_view(".-+\r ").find(sign) == std::string::npos)
        fitting += sign;
    if (!options.delimiter && !rows.empty() &&
        (fitting.empty() || (fitting.size() > 1 && names.size() > 1)))
      fail(quote(path), ": it is unclear what divides its first row into ",
           counted(names.size(), "column"), "; pass --delimiter");
    header = {dialectOf(options.delimiter.value_or(
                  fitting.empty() ? ',' : fitting[0])),
              names, offset};
  }

  /// The usual delimiters, and then any other sign in the line.
  std::string delimitersToTry(std::string_view line) const {
    if (options.delimiter)
      return {*options.delimiter};
    std::string signs = ",\t;|";
    for (char sign : line)
      if (auto code = static_cast<unsigned char>(sign);
          code < 0x80 && std::isalnum(code) == 0 && sign != '"' &&
          sign != '_' && signs.find(sign) == std::string::npos)
        signs += sign;
    return signs;
  }

  CsvDialect dialectOf(char delimiter) const {
    return {delimiter, options.quotesEnclose.value_or(true)};
  }

  const std::string &path;
  const std::vector<ColumnRequest> &columns;
  const TextOptions &options;
  std::string start;
  std::string_view text = start;
  TextHeader header;
  /// The columns that it gives, and whether values follow it.
  std::pair<size_t, bool> best;
};

} // namespace

TextHeader readTextHeader(const InputFile &file,
                          const std::vector<ColumnRequest> &columns,
                          const TextOptions &options) {
  return HeaderSearch(file, columns, options).run();
}

} // namespace epl::runtime
