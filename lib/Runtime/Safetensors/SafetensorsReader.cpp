// Reads safetensors files, and trusts nothing in their headers.

#include "Safetensors/Safetensors.h"
#include "Support/ForeignFormats.h"
#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

namespace epl::runtime {
namespace {

using nlohmann::json;

template <typename... Parts>
[[noreturn]] void reject(const std::string &path, const Parts &...parts) {
  fail(quote(path), " is not a valid safetensors file: ", parts...);
}

/// Finds what a parsed document would hide or choke on: repeated keys and deep
/// nesting.
class HeaderScreen final : public json::json_sax_t {
public:
  explicit HeaderScreen(const std::string &path) : path(path) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string &) override { return true; }
  bool string(std::string &) override { return true; }
  bool binary(json::binary_t &) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string &name) override {
    if (!keysByDepth.back().insert(name).second)
      reject(path, "its header has ", quote(name), " twice");
    return true;
  }

  bool parse_error(size_t position, const std::string &,
                   const json::exception &) override {
    reject(path, "its header stops being JSON at byte ", position);
  }

private:
  bool enter() {
    constexpr size_t deepest = 3;
    if (keysByDepth.size() == deepest)
      reject(path, "its header is nested too deeply");
    keysByDepth.emplace_back();
    return true;
  }

  bool leave() {
    keysByDepth.pop_back();
    return true;
  }

  const std::string &path;
  std::vector<std::set<std::string>> keysByDepth;
};

std::string readHeaderText(const InputFile &file) {
  uint64_t length = 0;
  if (file.size() < 8)
    reject(file.path(), "it is truncated, at ", counted(file.size(), "byte"));
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (std::cmp_greater(length, file.size()))
    refuseForeignFormat(file);
  if (length > SafetensorsReader::largestHeader)
    reject(file.path(), "it claims a header of ", length,
           " bytes, and the limit is ", SafetensorsReader::largestHeader);
  if (std::cmp_greater(8 + length, file.size()))
    reject(file.path(), "it is truncated: its header ends at byte ", 8 + length,
           ", and it has ", file.size());
  return file.readText(8, length);
}

std::optional<Shape> parseSizes(const json &entry, const char *key) {
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array())
    return std::nullopt;
  Shape sizes;
  for (const json &size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX / 2)
      return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

/// Sizes of 0 are passed over, so that no part of the shape can overflow
/// either.
bool overflows(const Shape &shape) {
  int64_t bytes = sizeof(double);
  return std::ranges::any_of(shape, [&](int64_t size) {
    return size != 0 && __builtin_mul_overflow(bytes, size, &bytes);
  });
}

StoredTensor parseTensor(const std::string &path, const std::string &name,
                         const json &entry, int64_t dataStart) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string())
    reject(path, quote(name), " has no dtype");
  std::optional<Shape> shape = parseSizes(entry, "shape");
  if (!shape || overflows(*shape))
    reject(path, quote(name), " has no valid shape");
  std::optional<Shape> range = parseSizes(entry, "data_offsets");
  if (!range || range->size() != 2 || range->front() > range->back())
    reject(path, quote(name), " has no valid data_offsets");

  StoredTensor tensor;
  tensor.typeName = entry["dtype"].get<std::string>();
  std::string typeName = lowerCase(tensor.typeName);
  tensor.type = parseElementType(typeName);
  tensor.shape = *shape;
  tensor.offset = dataStart + range->front();
  tensor.bytes = range->back() - range->front();
  if (tensor.type &&
      tensor.bytes != elementCount(*shape) * byteWidth(*tensor.type))
    reject(path, quote(name), " has ", tensor.bytes,
           " bytes, which does not fit ", typeName, " of shape ",
           toString(*shape));
  return tensor;
}

/// The format wants the tensors to fill the file, without gaps or overlaps.
void checkCoverage(const InputFile &file,
                   const std::map<std::string, StoredTensor> &tensors,
                   int64_t dataStart) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> extents;
  extents.reserve(tensors.size());
  for (const auto &[name, tensor] : tensors)
    extents.emplace_back(tensor.offset, tensor.bytes, name);
  std::ranges::sort(extents);
  int64_t end = dataStart;
  for (auto [offset, bytes, name] : extents) {
    if (offset != end)
      reject(file.path(), quote(name),
             offset < end ? " overlaps another tensor" : " follows a gap");
    end += bytes;
  }
  if (end > file.size())
    reject(file.path(), "it is truncated: its tensors end at byte ", end,
           ", and it has ", file.size());
  if (end < file.size())
    reject(file.path(), "it has ", counted(file.size() - end, "byte"),
           " after its last tensor");
}

} // namespace

SafetensorsReader::SafetensorsReader(const std::string &path) : file(path) {
  std::string text = readHeaderText(file);
  HeaderScreen screen(path);
  json::sax_parse(text, &screen);
  json header = json::parse(text);
  if (!header.is_object())
    reject(path, "its header is not a JSON object");

  auto dataStart = static_cast<int64_t>(8 + text.size());
  for (const auto &[name, entry] : header.items())
    if (name != "__metadata__")
      tensors.emplace(name, parseTensor(path, name, entry, dataStart));
  checkCoverage(file, tensors, dataStart);
  for (const auto &[key, value] : header["__metadata__"].items())
    if (value.is_string())
      notes[key] = value;
}

std::string SafetensorsReader::metadata(const std::string &key) const {
  auto found = notes.find(key);
  return found == notes.end() ? "" : found->second;
}

std::vector<std::string> SafetensorsReader::names() const {
  std::vector<std::string> all;
  all.reserve(tensors.size());
  for (const auto &[name, tensor] : tensors)
    all.push_back(name);
  return all;
}

const StoredTensor *SafetensorsReader::find(const std::string &name) const {
  auto found = tensors.find(name);
  if (found == tensors.end())
    return nullptr;
  if (!found->second.type)
    fail(quote(path()), ": ", quote(name), " has the unsupported type ",
         quote(found->second.typeName));
  return &found->second;
}

std::optional<LostValue> SafetensorsReader::read(const StoredTensor &tensor,
                                                 int64_t first, int64_t count,
                                                 ElementType type,
                                                 std::byte *target) const {
  ElementType stored = tensor.type.value_or(type);
  int64_t width = byteWidth(stored);
  if (stored == type && type != ElementType::Bool) {
    file.read(tensor.offset + first * width, std::span(target, count * width));
    return std::nullopt;
  }
  constexpr int64_t bufferBytes = 64 << 10;
  std::array<std::byte, bufferBytes> buffer;
  for (int64_t done = 0; done < count; done += bufferBytes / width) {
    int64_t piece = std::min(count - done, bufferBytes / width);
    file.read(tensor.offset + (first + done) * width,
              std::span(buffer).first(piece * width));
    if (auto lost = convertElements(stored, buffer.data(), type,
                                    target + done * byteWidth(type), piece)) {
      lost->index += first + done;
      return lost;
    }
  }
  return std::nullopt;
}

} // namespace epl::runtime
