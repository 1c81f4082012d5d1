// The file formats of data, and telling them apart.

#ifndef EPL_RUNTIME_DATA_FORMATS_H
#define EPL_RUNTIME_DATA_FORMATS_H

#include "Support/File.h"
#include "epl/Runtime/ColumnSource.h"

#include <map>

namespace epl::runtime {

struct ColumnRequest {
  std::string name;
  /// Without one, the column is read as it is stored, alike in all files.
  std::optional<ColumnType> type;
  /// Flat files of tokens are this column, in that type.
  std::optional<ElementType> tokenType;
  /// The request whose length each row must share.
  std::optional<size_t> asLongAs;
  /// If so, a file may lack it, and it is 1 wherever that other has a value.
  bool isMask = false;
};

inline constexpr const char *columnAdvice =
    "; to read an input from another column, pass --column INPUT=NAME";
inline constexpr std::string_view byteOrderMark = "\xef\xbb\xbf";

/// How to read CSV and TSV. What is not given is found from the file.
struct TextOptions {
  std::optional<char> delimiter;
  std::optional<char> listSeparator;
  std::optional<char> decimalMark;
  /// Whether a quote at the start of a cell encloses it, or is mere text.
  std::optional<bool> quotesEnclose;
  /// If not empty, the files have no header.
  std::vector<std::string> columnNames;
};

/// What the user should know of how files were read: one line of each kind,
/// however many files and rows it concerns.
class DataNotes {
public:
  enum class Kind : uint8_t {
    MissingValue,
    SkippedRow,
    LeadingZero,
    ShortTail,
    MadeMask
  };

  /// Only the first of a kind is described.
  void add(Kind kind, const std::function<std::string()> &describe);
  std::vector<std::string> lines() const;

private:
  std::map<Kind, std::pair<std::string, int64_t>> byKind;
};

/// A file, or files side by side, with a row for each example.
struct Table {
  std::string path;
  std::unique_ptr<ColumnSource> source;
};

/// Replaces each pattern by its matches, in byte order. A path that exists is
/// no pattern.
std::vector<std::string> expandGlobs(const std::vector<std::string> &patterns);

/// `notes` must outlive the tables.
std::vector<Table> openTables(const std::vector<std::string> &paths,
                              const std::vector<ColumnRequest> &columns,
                              const TextOptions &options, DataNotes &notes);

std::unique_ptr<ColumnSource>
openTextSource(const std::string &path,
               const std::vector<ColumnRequest> &columns,
               const TextOptions &options, DataNotes &notes);

std::unique_ptr<ColumnSource> openTfRecordSource(const std::string &path,
                                                 bool isCompressed);

std::unique_ptr<ColumnSource>
openJsonLinesSource(const std::string &path, bool isCompressed,
                    const std::vector<ColumnRequest> &columns,
                    DataNotes &notes);

/// Parquet too.
std::unique_ptr<ColumnSource>
openArrowSource(const std::string &path,
                const std::vector<ColumnRequest> &columns, DataNotes &notes);

std::unique_ptr<ColumnSource> openTokenSource(const std::string &path,
                                              const ColumnRequest &request,
                                              DataNotes &notes);

/// Whether twelve bytes are a record's length and the checksum of that.
bool isTfRecordHeader(std::string_view bytes);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_FORMATS_H
