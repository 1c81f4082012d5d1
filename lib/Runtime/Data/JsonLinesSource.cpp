// A file of JSON Lines as a table: each line is an object, and each key a
// column.

#include "Data/Compressed.h"
#include "Data/DecodedSource.h"
#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace epl::runtime {
namespace {

using nlohmann::json;

/// Gathers the value of one key.
class JsonCell {
public:
  void clear() {
    integers.clear();
    reals.clear();
    open.clear();
    leafDepth.reset();
    values = {};
    hasNegative = hasHuge = hasReal = hasNumber = false;
  }

  void beginList() {
    constexpr size_t deepest = 32;
    countItem();
    open.push_back(0);
    if (open.size() > deepest)
      reject("its lists are nested too deeply");
  }

  void endList() {
    size_t level = open.size() - 1;
    if (values.shape.size() <= level)
      values.shape.resize(level + 1, -1);
    if (values.shape[level] >= 0 && values.shape[level] != open.back())
      reject(unevenLists);
    values.shape[level] = open.back();
    open.pop_back();
  }

  void addBool(bool value) { addLeaf(value ? 1 : 0, value ? 1 : 0); }

  template <typename T>
  void addNumber(T value) {
    hasNumber = true;
    if constexpr (std::is_floating_point_v<T>) {
      hasReal = true;
      addLeaf(0, value);
    } else {
      hasNegative |= std::cmp_less(value, 0);
      hasHuge |= !std::in_range<int64_t>(value);
      addLeaf(static_cast<int64_t>(value), static_cast<double>(value));
    }
  }

  void addNull() {
    values.missing =
        open.empty() ? RowValues::Missing::All : RowValues::Missing::Some;
    addNumber<double>(NAN);
  }

  void reject(const char *problem) {
    if (values.problem.empty())
      values.problem = problem;
  }

  RowValues finish() {
    if (leafDepth && *leafDepth != values.shape.size())
      reject(unevenLists);
    if (hasReal || (hasHuge && hasNegative)) {
      values.type = ElementType::F64;
      values.data = reals.data();
    } else if (hasNumber || integers.empty()) {
      values.type = hasHuge ? ElementType::U64 : ElementType::I64;
      values.data = integers.data();
    } else {
      flags.assign(integers.begin(), integers.end());
      values.type = ElementType::Bool;
      values.data = flags.data();
    }
    return values;
  }

private:
  void countItem() {
    if (!open.empty())
      ++open.back();
  }

  void addLeaf(int64_t integer, double real) {
    countItem();
    if (leafDepth.value_or(open.size()) != open.size())
      reject(unevenLists);
    leafDepth = open.size();
    integers.push_back(integer);
    reals.push_back(real);
  }

  RowValues values;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<uint8_t> flags;
  /// The items so far of each list that has not ended.
  Shape open;
  std::optional<size_t> leafDepth;
  bool hasNegative = false, hasHuge = false, hasReal = false, hasNumber = false;
};

/// Parses one line without building a document, since most of it may be text
/// that no input reads.
class LineParser final : public json::json_sax_t {
public:
  bool parse(std::string_view line) {
    keys.clear();
    depth = 0;
    cell = nullptr;
    error = "it is not a JSON object; each line must hold one example, as in "
            "{\"label\": 1}";
    return json::sax_parse(line, this);
  }

  bool null() override {
    return add([](JsonCell &each) { each.addNull(); });
  }
  bool boolean(bool value) override {
    return add([&](JsonCell &each) { each.addBool(value); });
  }
  bool number_integer(int64_t value) override { return addNumber(value); }
  bool number_unsigned(uint64_t value) override { return addNumber(value); }
  bool number_float(double value, const std::string &) override {
    return addNumber(value);
  }
  bool string(std::string &text) override {
    if (text == "NaN")
      return addNumber<double>(NAN);
    if (text == "Infinity" || text == "-Infinity")
      return addNumber<double>(text[0] == '-' ? -INFINITY : INFINITY);
    return add(
        [](JsonCell &each) { each.reject("it holds text, not numbers"); });
  }
  bool binary(json::binary_t &) override { return false; }

  bool start_object(size_t) override {
    if (cell != nullptr)
      cell->reject("it holds an object, not numbers");
    ++depth;
    return true;
  }
  bool end_object() override {
    --depth;
    return true;
  }
  bool start_array(size_t) override {
    return add([](JsonCell &each) { each.beginList(); });
  }
  bool end_array() override {
    return add([](JsonCell &each) { each.endList(); });
  }

  bool key(std::string &name) override {
    if (depth > 1)
      return true;
    keys.push_back(name);
    auto found = cells.find(name);
    cell = found == cells.end() ? nullptr : &found->second;
    if (cell != nullptr)
      cell->clear();
    return true;
  }

  bool parse_error(size_t position, const std::string &,
                   const json::exception &) override {
    error = concat("it stops being JSON in UTF-8 at its byte ", position,
                   "; each line must hold one whole example");
    return false;
  }

  std::map<std::string, JsonCell> cells;
  std::vector<std::string> keys;
  std::string error;

private:
  template <typename Action>
  bool add(Action action) {
    if (cell != nullptr)
      action(*cell);
    return depth > 0;
  }

  template <typename T>
  bool addNumber(T value) {
    return add([&](JsonCell &each) { each.addNumber(value); });
  }

  int64_t depth = 0;
  JsonCell *cell = nullptr;
};

/// Python writes NaN and Infinity bare, which JSON does not allow.
std::string quoteNonFinite(std::string_view line) {
  std::string text;
  bool isInString = false;
  while (!line.empty()) {
    size_t length = isInString && line[0] == '\\' ? 2 : 1;
    isInString ^= line[0] == '"';
    const char *mark = "";
    for (std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!isInString && line.starts_with(word)) {
        length = word.size();
        mark = "\"";
      }
    }
    text.append(mark).append(line.substr(0, length)).append(mark);
    line.remove_prefix(std::min(length, line.size()));
  }
  return text;
}

class JsonLinesDecoder {
public:
  JsonLinesDecoder(const std::string &path,
                   const std::vector<ColumnRequest> &requests,
                   DecodedSource &table)
      : path(path), table(table) {
    for (const ColumnRequest &request : requests)
      parser.cells[request.name];
  }

  void take(std::string_view bytes) {
    constexpr size_t longestLine = 256 << 20;
    for (char sign : bytes) {
      if (sign != '\n' && sign != '\r')
        text += sign;
      else if (sign == '\r' || previous != '\r')
        endLine();
      previous = sign;
    }
    if (text.size() > longestLine)
      reject("it is longer than the limit of ", longestLine, " bytes");
  }

  void finish() {
    endLine();
    if (table.rowCount() == 0) {
      for (const auto &[name, cell] : parser.cells)
        names.push_back(name);
      table.select(names);
    }
    table.finish();
  }

private:
  template <typename... Parts>
  [[noreturn]] void reject(const Parts &...parts) const {
    fail(quote(path), ": row ", table.rowCount(), " (line ", line,
         "): ", parts...);
  }

  void endLine() {
    if (text.starts_with(byteOrderMark))
      text.erase(0, byteOrderMark.size());
    if (text.find_first_not_of(" \t") != std::string::npos)
      addRow();
    text.clear();
    ++line;
  }

  void addRow() {
    if (!parser.parse(text) && !parser.parse(quoteNonFinite(text)))
      reject(parser.error);
    if (table.rowCount() == 0)
      names = table.select(parser.keys);
    values.clear();
    for (auto &[name, cell] : parser.cells)
      if (bool isHere = std::ranges::count(parser.keys, name) > 0;
          isHere != table.has(name))
        reject(isHere ? "unlike the first row, it has the column "
                      : "it has no column ",
               quote(name));
    for (const std::string &name : names)
      values.push_back(parser.cells.at(name).finish());
    table.add(values, line);
  }

  const std::string &path;
  DecodedSource &table;
  LineParser parser;
  std::vector<std::string> names;
  std::vector<RowValues> values;
  std::string text;
  char previous = 0;
  int64_t line = 1;
};

} // namespace

std::unique_ptr<ColumnSource>
openJsonLinesSource(const std::string &path, bool isCompressed,
                    const std::vector<ColumnRequest> &columns,
                    DataNotes &notes) {
  constexpr int64_t piece = 1 << 16;
  InputFile file(path);
  auto table = std::make_unique<DecodedSource>(path, columns, notes);
  JsonLinesDecoder decoder(path, columns, *table);
  if (isCompressed)
    decompress(file, [&](std::string_view bytes) {
      decoder.take(bytes);
      return true;
    });
  for (int64_t at = 0; !isCompressed && at < file.size(); at += piece)
    decoder.take(file.readText(at, std::min(piece, file.size() - at)));
  decoder.finish();
  return table;
}

} // namespace epl::runtime
