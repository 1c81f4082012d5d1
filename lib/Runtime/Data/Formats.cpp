// The file formats of data, and telling them apart.

#include "Data/Formats.h"

#include "Data/Compressed.h"
#include "Data/Numpy.h"
#include "Support/ForeignFormats.h"
#include "Support/Messages.h"

#include <algorithm>
#include <filesystem>
#include <glob.h>

namespace epl::runtime {
namespace {

namespace fs = std::filesystem;

enum class Format : uint8_t {
  Safetensors,
  Npy,
  Npz,
  TfRecord,
  CompressedTfRecord,
  JsonLines,
  CompressedJsonLines,
  Arrow,
  Tokens,
  Text
};

bool startsRecord(std::string_view start) {
  return start.size() >= 12 && isTfRecordHeader(start);
}

bool startsJsonObject(std::string_view start) {
  if (start.starts_with(byteOrderMark))
    start.remove_prefix(byteOrderMark.size());
  size_t at = start.find_first_not_of(" \t\r\n");
  return at != std::string_view::npos && start[at] == '{';
}

std::optional<Format> compressedFormatOf(const InputFile &file) {
  std::optional<std::string> start = decompressedStart(file);
  if (start && (start->empty() || startsRecord(*start)))
    return Format::CompressedTfRecord;
  if (start && startsJsonObject(*start))
    return Format::CompressedJsonLines;
  return std::nullopt;
}

std::optional<Format> formatOfExtension(const std::string &extension) {
  if (extension.starts_with(".tfrec"))
    return Format::TfRecord;
  for (auto [name, format] : {std::pair{".npy", Format::Npy},
                              {".npz", Format::Npz},
                              {".csv", Format::Text},
                              {".tsv", Format::Text},
                              {".safetensors", Format::Safetensors},
                              {".parquet", Format::Arrow},
                              {".arrow", Format::Arrow},
                              {".feather", Format::Arrow},
                              {".json", Format::JsonLines},
                              {".jsonl", Format::JsonLines},
                              {".ndjson", Format::JsonLines}})
    if (extension == name)
      return format;
  return std::nullopt;
}

Format formatOf(const std::string &path, bool takesTokens) {
  InputFile file(path);
  std::string start = file.readText(0, std::min<int64_t>(file.size(), 256));
  std::string extension = lowerCase(fs::path(path).extension().string());
  if (startsRecord(start))
    return Format::TfRecord;
  // Tokens could begin like any other format, but for a checksum or an archive.
  if (takesTokens && extension == ".bin" && !start.starts_with("PK\3\4"))
    return Format::Tokens;
  // So could the length of a safetensors header.
  if (start.size() > 8 && start.substr(4, 5) == std::string("\0\0\0\0{", 5))
    return Format::Safetensors;
  refuseForeignFormat(file);
  if (start.starts_with("\x93NUMPY"))
    return Format::Npy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6"))
    return Format::Npz;
  if (std::optional<Format> format = compressedFormatOf(file))
    return *format;
  if (start.starts_with("\x1f\x8b"))
    fail(quote(path), " is compressed; unpack it with gunzip");
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff"))
    fail(quote(path), " is text in UTF-16; save it as UTF-8");
  if (start.starts_with("PAR1") || start.starts_with("ARROW1") ||
      start.starts_with("\xff\xff\xff\xff"))
    return Format::Arrow;

  if (std::optional<Format> format = formatOfExtension(extension))
    return *format;
  if (extension == ".bin" && std::ranges::any_of(start, [](unsigned char sign) {
        return std::iscntrl(sign) != 0 && std::isspace(sign) == 0;
      }))
    fail(quote(path), " has no header; if it is a flat run of tokens, name "
                      "their input and type, as in --tokens input_ids=uint16");
  if (start.empty() || start.substr(0, 12).find('\0') != std::string::npos)
    return Format::Safetensors;
  return startsJsonObject(start) ? Format::JsonLines : Format::Text;
}

bool hasWord(const std::string &text, const std::string &word) {
  auto isLetter = [&](size_t at) {
    return at < text.size() &&
           std::isalpha(static_cast<unsigned char>(text[at])) != 0;
  };
  for (size_t at = text.find(word); at != std::string::npos;
       at = text.find(word, at + 1))
    if (!isLetter(at - 1) && !isLetter(at + word.size()))
      return true;
  return false;
}

/// The column of a file that holds one array: "x" for x.npy and train_x-01.npy.
std::string columnOfFile(const std::string &path,
                         const std::vector<ColumnRequest> &columns) {
  std::string stem = fs::path(path).stem();
  std::vector<std::string> found;
  for (const ColumnRequest &column : columns)
    if (hasWord(lowerCase(stem), lowerCase(column.name)))
      found.push_back(column.name);
  if (found.empty())
    return stem;
  std::string longest = std::ranges::max(found, {}, &std::string::size);
  for (const std::string &name : found)
    if (!hasWord(longest, name))
      fail(quote(path), " could be the column ", quote(longest), " or ",
           quote(name), "; name the file after one of them");
  return longest;
}

} // namespace

void DataNotes::add(Kind kind, const std::function<std::string()> &describe) {
  auto &[text, count] = byKind[kind];
  if (count++ == 0)
    text = describe();
}

std::vector<std::string> DataNotes::lines() const {
  std::vector<std::string> all;
  all.reserve(byKind.size());
  for (const auto &[kind, note] : byKind)
    all.push_back(note.second == 1 ? note.first
                                   : concat(note.first, " (and ",
                                            note.second - 1, " more)"));
  return all;
}

std::vector<std::string> expandGlobs(const std::vector<std::string> &patterns) {
  std::vector<std::string> paths;
  for (const std::string &pattern : patterns) {
    std::error_code ignored;
    if (pattern.find_first_of("*?[") == std::string::npos ||
        fs::exists(pattern, ignored)) {
      paths.push_back(pattern);
      continue;
    }
    glob_t matches{};
    int status = glob(pattern.c_str(), 0, nullptr, &matches);
    if (status == 0)
      paths.insert(paths.end(), matches.gl_pathv,
                   matches.gl_pathv + matches.gl_pathc);
    globfree(&matches);
    if (status != 0)
      fail("no file matches ", quote(pattern));
  }
  return paths;
}

std::vector<Table> openTables(const std::vector<std::string> &paths,
                              const std::vector<ColumnRequest> &columns,
                              const TextOptions &options, DataNotes &notes) {
  std::vector<Table> tables;
  // The k-th file of each column joins the k-th of these.
  std::vector<NumpySource *> sideBySide;
  std::map<std::string, size_t> filesOfColumn;
  auto addArrays = [&](const std::string &path, NumpyArrays arrays) {
    auto source = std::make_unique<NumpySource>(path, std::move(arrays));
    NumpySource *added = source.get();
    tables.push_back({path, std::move(source)});
    return added;
  };
  auto tokens = std::ranges::find_if(columns, [](const ColumnRequest &column) {
    return column.tokenType.has_value();
  });
  for (const std::string &path : paths) {
    switch (Format format = formatOf(path, tokens != columns.end())) {
    case Format::Safetensors:
      tables.push_back({path, openSafetensorsSource(path)});
      break;
    case Format::TfRecord:
    case Format::CompressedTfRecord:
      tables.push_back(
          {path, openTfRecordSource(path, format != Format::TfRecord)});
      break;
    case Format::JsonLines:
    case Format::CompressedJsonLines:
      tables.push_back(
          {path, openJsonLinesSource(path, format != Format::JsonLines, columns,
                                     notes)});
      break;
    case Format::Arrow:
      tables.push_back({path, openArrowSource(path, columns, notes)});
      break;
    case Format::Tokens:
      tables.push_back({path, openTokenSource(path, *tokens, notes)});
      break;
    case Format::Text:
      tables.push_back({path, openTextSource(path, columns, options, notes)});
      break;
    case Format::Npz:
      addArrays(path, readNpz(path, columns));
      break;
    case Format::Npy: {
      auto file = std::make_shared<InputFile>(path);
      NumpyArrays arrays = readNpy(file, path, 0, file->size());
      if (!arrays.contains("")) {
        addArrays(path, std::move(arrays));
        break;
      }
      std::string column = columnOfFile(path, columns);
      size_t turn = filesOfColumn[column]++;
      if (turn == sideBySide.size())
        sideBySide.push_back(addArrays(path, {}));
      sideBySide[turn]->addFile(column, arrays.at(""));
    }
    }
  }
  return tables;
}

} // namespace epl::runtime
