// A flat run of tokens as a table of one column.

#include "Data/Formats.h"
#include "Data/RowSource.h"
#include "Support/Messages.h"

namespace epl::runtime {
namespace {

class TokenSource final : public RowSource {
public:
  TokenSource(const std::string &path, const ColumnRequest &request,
              DataNotes &notes)
      : RowSource(path), file(path), name(request.name),
        stored{request.tokenType.value(), request.type.value().rowShape} {
    int64_t width = byteWidth(stored.element);
    if (file.size() % width != 0)
      fail(quote(path), " has ", counted(file.size(), "byte"),
           ", which is no whole number of ", nameOf(stored.element),
           " tokens; check the type in --tokens");
    if (int64_t rest = file.size() % stored.rowBytes() / width; rest > 0)
      notes.add(DataNotes::Kind::ShortTail, [&] {
        return concat(quote(path), ": rows of ", elementCount(stored.rowShape),
                      " leave out its last ", counted(rest, "token"));
      });
  }

  bool hasLists() const override { return false; }
  bool has(const std::string &column) const override { return column == name; }

  ColumnType storedType(const std::string &column) const override {
    require(column);
    return stored;
  }

  std::unique_ptr<ColumnReader> open(const std::string &column,
                                     const ColumnType &type) const override {
    require(column);
    return RowSource::open(column, type);
  }

private:
  void require(const std::string &column) const {
    if (!has(column))
      fail(quote(path), " has no column ", quote(column),
           ", only the tokens of ", quote(name), "; to read those, pass ",
           quote(concat("--column ", column, "=", name)));
  }

  int64_t rowCount() const override { return file.size() / stored.rowBytes(); }

  RowValues valuesOf(int64_t row, const std::string &) const override {
    thread_local std::vector<std::byte> bytes;
    bytes.resize(stored.rowBytes());
    file.read(row * stored.rowBytes(), bytes);
    return {stored.element, bytes.data(), stored.rowShape};
  }

  InputFile file;
  std::string name;
  ColumnType stored;
};

} // namespace

std::unique_ptr<ColumnSource> openTokenSource(const std::string &path,
                                              const ColumnRequest &request,
                                              DataNotes &notes) {
  return std::make_unique<TokenSource>(path, request, notes);
}

} // namespace epl::runtime
