// A CSV or TSV file as a table.

#include "Data/DecimalMarks.h"
#include "Data/RecordIndex.h"
#include "Data/RowSource.h"
#include "Data/TextHeader.h"
#include "Support/Messages.h"

#include <algorithm>
#include <cmath>

namespace epl::runtime {
namespace {

constexpr int64_t largestRow = 16 << 20;

bool isFloat(ElementType type) {
  return type == ElementType::F32 || type == ElementType::F64;
}

class TextSource final : public ColumnSource {
public:
  TextSource(const std::string &path, const std::vector<ColumnRequest> &columns,
             const TextOptions &options, DataNotes &notes)
      : file(path), options(options), notes(notes),
        header(readTextHeader(file, columns, options)),
        marks(names.size(), header.dialect.delimiter),
        holdsLists(names.size()) {
    for (const ColumnRequest &column : columns) {
      size_t place = placeOf(column.name);
      wanted.push_back({place, !column.type || isFloat(column.type->element)});
      if (column.type && elementCount(column.type->rowShape) != 1)
        holdsLists[place] = true;
    }
    indexRows(static_cast<int64_t>(header.end));
    for (size_t i = 0; i < columns.size(); ++i)
      if (columns[i].type && marks.provesComma(wanted[i].place))
        markInLists = ',';
    markInLists = options.decimalMark.value_or(markInLists);
  }

  bool storesRows() const override { return true; }

  /// The first type that keeps every digit of the column.
  ColumnType storedType(const std::string &column) const override {
    size_t place = placeOf(column);
    Shape shape;
    std::vector<ElementType> types{ElementType::I64, ElementType::U64,
                                   ElementType::F64};
    for (int64_t row = 0; row < index.size(); ++row) {
      atCell(place, row, [&](std::string_view cell) {
        splitList(cell, options.listSeparator,
                  marks.provesComma(place) ? ',' : markInLists, items());
        if (row == 0 && items().size() > 1)
          shape = {std::ssize(items())};
        if (shape.empty() && !cell.starts_with('[')) {
          auto [text, mark] = singleNumber(place, cell);
          return keepTypesThatHold(text, mark, row, types);
        }
        for (std::string_view item : items())
          keepTypesThatHold(item, markInLists, row, types);
      });
    }
    return {types.front(), shape};
  }

  std::unique_ptr<ColumnReader> open(const std::string &column,
                                     const ColumnType &type) const override {
    size_t place = placeOf(column);
    return readerOfRows(index.size(), type,
                        [=, this](int64_t row, std::byte *target) {
                          atCell(place, row, [&](std::string_view cell) {
                            parseCell(place, cell, type, target);
                          });
                        });
  }

private:
  struct Wanted {
    size_t place;
    bool mayBeMissing;
  };

  template <typename Action>
  void atCell(size_t place, int64_t row, Action action) const {
    try {
      action(cellsOf(row)[place]);
    } catch (const TextError &error) {
      fail(describeCell(place, row, index[row].offset), ": ", error.what());
    }
  }

  std::string describeCell(size_t place, int64_t row, int64_t offset) const {
    return concat(quote(file.path()), ": column ", quote(names[place]),
                  ", row ", row, " (line ", lineAt(offset), ")");
  }

  void keepTypesThatHold(std::string_view text, char mark, int64_t row,
                         std::vector<ElementType> &types) const {
    std::erase_if(types, [&](ElementType type) {
      return !keepsDigits(text, mark, type);
    });
    if (types.empty())
      throw TextError(concat("no type keeps every digit of ", quote(text),
                             " and of the values before it"));
    if (text.size() > 1 && text[0] == '0' && text[1] >= '0' && text[1] <= '9')
      notes.add(DataNotes::Kind::LeadingZero, [&] {
        return concat(quote(file.path()), ": line ", lineAt(index[row].offset),
                      ": ", quote(text),
                      " is kept as a number, without the zeros in front");
      });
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
    // Since the last row with values.
    std::vector<int64_t> skipped;
    try {
      while (offset < file.size()) {
        int64_t bytes = std::min(window, file.size() - offset);
        bool isAll = offset + bytes == file.size();
        std::string text = file.readText(offset, bytes);
        std::string_view rest = text;
        while (!rest.empty()) {
          std::optional<size_t> length =
              splitRow(rest, isAll, header.dialect, cells);
          if (!length)
            break;
          std::string_view row = rest.substr(0, *length);
          // A missing value in a table of one column is written as "".
          if (!isBlank(cells) || (names.size() == 1 && row.starts_with('"'))) {
            noteSkipped(std::exchange(skipped, {}));
            addRow(offset, row, cells);
          } else if (cells.size() > 1 && index.size() > 0) {
            skipped.push_back(offset);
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

  void noteSkipped(const std::vector<int64_t> &offsets) {
    for (int64_t offset : offsets)
      notes.add(DataNotes::Kind::SkippedRow, [&] {
        return concat(quote(file.path()), ": line ", lineAt(offset),
                      " has only separators, and is skipped");
      });
  }

  void addRow(int64_t offset, std::string_view row, Cells &cells) {
    if (!options.quotesEnclose)
      checkQuotesHideNoRows(row);
    if (!hasWidth(cells))
      throw TextError(concat("it has ", counted(cells.size(), "cell"),
                             ", but there are ", names.size(), " columns"));
    cells.resize(names.size());
    for (size_t place = 0; place < cells.size(); ++place)
      if (!holdsLists[place])
        marks.observe(place, cells[place]);
    for (const Wanted &column : wanted)
      if (column.mayBeMissing && isMissing(cells[column.place]))
        notes.add(DataNotes::Kind::MissingValue, [&] {
          return describeCell(column.place, index.size(), offset) +
                 ": a missing value is read as NaN";
        });
    index.add({offset, std::ssize(row)});
  }

  /// Empty cells at the end of the header or of a row do not count.
  bool hasWidth(const Cells &cells) const {
    size_t shared = std::min(cells.size(), names.size());
    return isBlank(std::span(cells).subspan(shared)) &&
           std::all_of(names.begin() + shared, names.end(),
                       [](const std::string &name) { return name.empty(); });
  }

  /// Many programs write TSV without quoting, so that two stray quotes can
  /// enclose the rows between them.
  void checkQuotesHideNoRows(std::string_view row) const {
    if (row.find('"') == std::string_view::npos || names.size() == 1)
      return;
    int64_t lines = 0;
    int64_t rows = 0;
    for (Cells cells; !row.empty();) {
      row.remove_prefix(*splitRow(row, /*isAll=*/true,
                                  {header.dialect.delimiter, false}, cells));
      if (isBlank(cells))
        continue;
      ++lines;
      if (hasWidth(cells) &&
          std::ranges::all_of(wanted, [&](const Wanted &column) {
            return column.place < cells.size() &&
                   looksLikeValue(cells[column.place]) &&
                   cells[column.place].find('"') == std::string_view::npos;
          }))
        ++rows;
    }
    if (rows >= 2 && 2 * rows > lines)
      throw TextError(concat(
          "quotes make one row of ", lines,
          " lines that read as rows of their own; if the quotes are mere text, "
          "pass --quotes text, and otherwise --quotes enclose"));
  }

  /// Only messages need it, so the index does not hold it.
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
      splitRow(last.text, /*isAll=*/true, header.dialect, last.cells);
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

  /// Its text and its decimal mark. Thousands may be grouped once the user has
  /// said which mark is which.
  std::pair<std::string, char> singleNumber(size_t place,
                                            std::string_view cell) const {
    if (options.decimalMark)
      return {withoutGrouping(cell, *options.decimalMark),
              *options.decimalMark};
    return {std::string(cell), marks.markFor(place, cell)};
  }

  void parseCell(size_t place, std::string_view cell, const ColumnType &type,
                 std::byte *target) const {
    int64_t count = elementCount(type.rowShape);
    int64_t width = byteWidth(type.element);
    if (isFloat(type.element) && isMissing(cell)) {
      double nan = NAN;
      for (int64_t i = 0; i < count; ++i)
        convertElements(ElementType::F64, reinterpret_cast<std::byte *>(&nan),
                        type.element, target + i * width, 1);
      return;
    }
    if (count == 1 && !cell.starts_with('[')) {
      auto [text, mark] = singleNumber(place, cell);
      return parseNumber(text, mark, type.element, target);
    }
    splitList(cell, options.listSeparator, markInLists, items());
    if (std::string why = describeMisfit(std::ssize(items()), type);
        !why.empty())
      throw TextError(why);
    padRow(std::ssize(items()), type, target);
    for (std::string_view item : items()) {
      parseNumber(item, markInLists, type.element, target);
      target += width;
    }
  }

  InputFile file;
  TextOptions options;
  DataNotes &notes;
  const TextHeader header;
  const std::vector<std::string> &names = header.names;
  DecimalMarks marks;
  /// By place, as far as the model's inputs tell.
  std::vector<bool> holdsLists;
  /// A comma in a list divides it, unless a single input proves otherwise.
  char markInLists = '.';
  std::vector<Wanted> wanted;
  RecordIndex index;
};

} // namespace

std::unique_ptr<ColumnSource>
openTextSource(const std::string &path,
               const std::vector<ColumnRequest> &columns,
               const TextOptions &options, DataNotes &notes) {
  return std::make_unique<TextSource>(path, columns, options, notes);
}

} // namespace epl::runtime
