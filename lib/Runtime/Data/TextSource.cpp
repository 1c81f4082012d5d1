// A CSV or TSV file as a table.

#include "Data/RecordIndex.h"
#include "Data/TextSyntax.h"
#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime {
namespace {

constexpr int64_t largestRow = 16 << 20;
constexpr int64_t largestHeader = 1 << 20;

using Cells = std::vector<std::string_view>;

bool isBlank(std::span<const std::string_view> cells) {
  return std::ranges::all_of(cells, &std::string_view::empty);
}

/// The usual delimiters, and then any other sign in the line.
std::string possibleDelimiters(std::string_view line) {
  std::string signs = ",\t;|";
  for (char sign : line)
    if (auto code = static_cast<unsigned char>(sign);
        code < 0x80 && std::isalnum(code) == 0 && sign != '"' && sign != '_' &&
        signs.find(sign) == std::string::npos)
      signs += sign;
  return signs;
}

class TextSource final : public ColumnSource {
public:
  TextSource(const std::string &path, const std::vector<ColumnRequest> &columns,
             const TextOptions &options)
      : file(path), options(options) {
    std::string start = file.readText(0, std::min(file.size(), largestHeader));
    size_t offset = start.starts_with("\xef\xbb\xbf") ? 3 : 0;
    offset = options.columnNames.empty() ? findHeader(start, offset, columns)
                                         : takeGivenNames(start, offset);
    if (names.empty())
      fail(quote(path),
           " has no header: it is empty, or a quote is never closed");
    std::vector<size_t> singles;
    for (const ColumnRequest &column : columns)
      if (size_t place = placeOf(column.name);
          column.type && elementCount(column.type->rowShape) == 1)
        singles.push_back(place);
    indexRows(offset);
    decimalMark = options.decimalMark.value_or(findDecimalMark(singles));
  }

  bool storesRows() const override { return true; }

  ColumnType storedType(const std::string &column) const override {
    size_t place = placeOf(column);
    ColumnType type{ElementType::I64, {}};
    for (int64_t row = 0; row < index.size(); ++row) {
      splitList(cellsOf(row)[place], options.listSeparator, decimalMark,
                items());
      if (row == 0 && items().size() > 1)
        type.rowShape = {std::ssize(items())};
      if (!std::ranges::all_of(items(), isInteger))
        return {ElementType::F64, type.rowShape};
    }
    return type;
  }

  std::unique_ptr<ColumnReader> open(const std::string &column,
                                     const ColumnType &type) const override {
    size_t place = placeOf(column);
    return readerOfRows(
        index.size(), type, [=, this](int64_t row, std::byte *target) {
          try {
            parseCell(cellsOf(row)[place], type, target);
          } catch (const TextError &error) {
            fail(quote(file.path()), ": column ", quote(column), ", row ", row,
                 " (line ", lineAt(index[row].offset), "): ", error.what());
          }
        });
  }

private:
  /// Takes the line, and the delimiter, that give the most of the columns. A
  /// title may come before it. Returns where it ends.
  size_t findHeader(std::string_view text, size_t offset,
                    const std::vector<ColumnRequest> &columns) {
    constexpr int maxTitleLines = 20;
    // The columns that it gives, and then its cells.
    std::pair<size_t, size_t> best;
    size_t headerEnd = 0;
    Cells cells;
    for (int tries = 0; tries < maxTitleLines && best.first < columns.size();
         ++tries) {
      offset = text.find_first_not_of("\r\n", offset);
      if (offset == std::string::npos)
        break;
      size_t end = std::min(text.find_first_of("\r\n", offset), text.size());
      if (end == largestHeader && best.second == 0)
        fail(quote(file.path()), " has a header beyond the limit of ",
             largestHeader, " bytes");
      std::string_view line = text.substr(offset, end - offset);
      for (char sign : delimitersToTry(line)) {
        size_t length = trySplit(text.substr(offset), sign, cells);
        size_t found = std::ranges::count_if(columns, [&](const auto &column) {
          return std::ranges::count(cells, lowerCase(column.name), lowerCase) >
                 0;
        });
        if (found > best.first ||
            (tries == 0 && found == 0 &&
             std::pair(found, cells.size()) > best && sign != ' ')) {
          best = {found, cells.size()};
          delimiter = sign;
          names.assign(cells.begin(), cells.end());
          headerEnd = offset + length;
        }
      }
      offset = end;
    }
    return headerEnd;
  }

  /// Takes the delimiter that cuts the first row into as many cells.
  size_t takeGivenNames(std::string_view text, size_t offset) {
    names = options.columnNames;
    text.remove_prefix(
        std::min(text.find_first_not_of("\r\n", offset), text.size()));
    std::string fitting;
    Cells cells;
    for (char sign : delimitersToTry(text.substr(0, text.find('\n'))))
      if (trySplit(text, sign, cells);
          cells.size() == names.size() &&
          std::string_view(".-+\r ").find(sign) == std::string::npos)
        fitting += sign;
    if (!options.delimiter && !text.empty() &&
        (fitting.empty() || (fitting.size() > 1 && names.size() > 1)))
      fail(quote(file.path()),
           ": it is unclear what divides its first row into ",
           counted(names.size(), "column"), "; pass --delimiter");
    delimiter = options.delimiter.value_or(fitting.empty() ? ',' : fitting[0]);
    return offset;
  }

  std::string delimitersToTry(std::string_view line) const {
    return options.delimiter ? std::string(1, *options.delimiter)
                             : possibleDelimiters(line);
  }

  static size_t trySplit(std::string_view text, char sign, Cells &cells) {
    try {
      return splitRow(text, /*isAll=*/true, sign, cells).value_or(0);
    } catch (const TextError &) {
      cells.clear();
      return 0;
    }
  }

  size_t placeOf(const std::string &column) const {
    std::vector<size_t> places;
    for (bool isExact : {true, false}) {
      for (size_t i = 0; i < names.size(); ++i)
        if (isExact ? names[i] == column
                    : lowerCase(names[i]) == lowerCase(column))
          places.push_back(i);
      if (places.size() > 1)
        fail(quote(file.path()), " has the column ", quote(column),
             " twice, as its columns ", places[0] + 1, " and ", places[1] + 1);
      if (!places.empty())
        return places.front();
    }
    fail(quote(file.path()), " has no column ", quote(column), "; it has ",
         quoteList(names),
         options.columnNames.empty()
             ? "; for a file without a header, pass --column-names"
             : "");
  }

  void indexRows(int64_t offset) {
    int64_t window = 1 << 16;
    Cells cells;
    try {
      while (offset < file.size()) {
        int64_t bytes = std::min(window, file.size() - offset);
        bool isAll = offset + bytes == file.size();
        std::string text = file.readText(offset, bytes);
        std::string_view rest = text;
        while (!rest.empty()) {
          std::optional<size_t> length =
              splitRow(rest, isAll, delimiter, cells);
          if (!length)
            break;
          if (!isBlank(cells)) {
            checkWidth(cells);
            index.add({offset, static_cast<int64_t>(*length)});
          }
          offset += *length;
          rest.remove_prefix(*length);
        }
        if (rest.size() == largestRow)
          throw TextError(concat("it is longer than the limit of ", largestRow,
                                 " bytes, or a quote is never closed"));
        if (rest.size() == text.size())
          window *= 2;
      }
    } catch (const TextError &error) {
      fail(quote(file.path()), ": row ", index.size(), " (line ",
           lineAt(offset), "): ", error.what());
    }
  }

  /// Empty cells at the end of the header or of a row do not count.
  void checkWidth(const Cells &cells) const {
    size_t shared = std::min(cells.size(), names.size());
    if (!isBlank(std::span(cells).subspan(shared)) ||
        !std::all_of(names.begin() + shared, names.end(),
                     [](const std::string &name) { return name.empty(); }))
      throw TextError(concat("it has ", counted(cells.size(), "cell"),
                             ", but there are ", names.size(), " columns"));
  }

  /// `singles` are the columns whose cells hold no lists.
  char findDecimalMark(const std::vector<size_t> &singles) const {
    constexpr int64_t rowsToTry = 1000;
    for (int64_t row = 0; row < std::min(index.size(), rowsToTry); ++row)
      for (size_t place : singles)
        if (showsDecimalComma(cellsOf(row)[place]))
          return ',';
    return '.';
  }

  /// Only errors need it, so the index does not hold it.
  int64_t lineAt(int64_t offset) const {
    constexpr int64_t piece = 1 << 16;
    int64_t line = 1;
    char previous = 0;
    for (int64_t at = 0; at < offset; at += piece)
      for (char sign : file.readText(at, std::min(piece, offset - at))) {
        line += sign == '\r' || (sign == '\n' && previous != '\r') ? 1 : 0;
        previous = sign;
      }
    return line;
  }

  const Cells &cellsOf(int64_t row) const {
    // All files share it, so that memory does not grow with their number.
    thread_local struct {
      uint64_t file = 0;
      int64_t row = -1;
      std::string text;
      Cells cells;
    } last;
    if (last.file != file.serial() || last.row != row) {
      last.row = -1;
      auto [offset, bytes] = index[row];
      last.text.resize(bytes);
      file.read(offset, std::as_writable_bytes(std::span(last.text)));
      splitRow(last.text, /*isAll=*/true, delimiter, last.cells);
      last.cells.resize(names.size());
      last.file = file.serial();
      last.row = row;
    }
    return last.cells;
  }

  static Cells &items() {
    thread_local Cells shared;
    return shared;
  }

  void parseCell(std::string_view cell, const ColumnType &type,
                 std::byte *target) const {
    int64_t wanted = elementCount(type.rowShape);
    if (wanted == 1 && !cell.starts_with('['))
      return parseNumber(cell, decimalMark, type.element, target);
    splitList(cell, options.listSeparator, decimalMark, items());
    if (std::ssize(items()) != wanted)
      throw TextError(concat("it has ", counted(items().size(), "value"),
                             ", but must have ", wanted));
    for (std::string_view item : items()) {
      parseNumber(item, decimalMark, type.element, target);
      target += byteWidth(type.element);
    }
  }

  InputFile file;
  TextOptions options;
  char delimiter = ',';
  char decimalMark = '.';
  std::vector<std::string> names;
  RecordIndex index;
};

} // namespace

std::unique_ptr<ColumnSource>
openTextSource(const std::string &path,
               const std::vector<ColumnRequest> &columns,
               const TextOptions &options) {
  return std::make_unique<TextSource>(path, columns, options);
}

} // namespace epl::runtime
