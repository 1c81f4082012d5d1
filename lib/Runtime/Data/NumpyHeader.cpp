// Reads the header of a .npy file, and trusts nothing in it.

#include "Data/Numpy.h"
#include "Support/Messages.h"

#include <charconv>

namespace epl::runtime {
namespace {

constexpr int64_t largestNpyHeader = 1 << 20;

/// The header is a Python literal, with a fixed set of keys.
class HeaderParser {
public:
  HeaderParser(const std::string &path, std::string_view text)
      : path(path), rest(text) {}

  struct Field {
    std::string name;
    std::string type;
    Shape shape;
  };
  /// One without a name, unless the elements are records.
  std::vector<Field> fields;
  std::optional<Shape> shape;
  bool isColumnMajor = false;

  void parse() {
    parseList("{", "}", [&] {
      std::string key = parseString();
      expect(":");
      if (key == "shape")
        shape = parseShape();
      else if (key == "descr")
        parseFields();
      else if (key == "fortran_order" && take("True"))
        isColumnMajor = true;
      else if (key != "fortran_order" || !take("False"))
        reject();
    });
    if (!shape || fields.empty())
      reject();
  }

private:
  [[noreturn]] void reject() const {
    fail(quote(path),
         " is not a valid NumPy file: its header cannot be read at ",
         quote(rest.substr(0, 20)));
  }

  bool sees(std::string_view word) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \n"), rest.size()));
    return rest.starts_with(word);
  }

  bool take(std::string_view word) {
    bool isThere = sees(word);
    if (isThere)
      rest.remove_prefix(word.size());
    return isThere;
  }

  void expect(std::string_view word) {
    if (!take(word))
      reject();
  }

  template <typename ParseItem>
  void parseList(std::string_view open, std::string_view close,
                 ParseItem parseItem) {
    expect(open);
    while (!take(close)) {
      parseItem();
      if (!sees(close))
        expect(",");
    }
  }

  std::string parseString() {
    std::string_view mark = sees("'") ? "'" : "\"";
    expect(mark);
    std::string text(rest.substr(0, rest.find(mark)));
    rest.remove_prefix(text.size());
    expect(mark);
    return text;
  }

  Shape parseShape() {
    Shape sizes;
    parseList("(", ")", [&] {
      int64_t &size = sizes.emplace_back();
      auto [end, error] =
          std::from_chars(rest.data(), rest.data() + rest.size(), size);
      if (error != std::errc() || size < 0)
        reject();
      rest.remove_prefix(end - rest.data());
      take("L");
    });
    return sizes;
  }

  void parseFields() {
    if (!sees("[")) {
      fields = {{"", parseString()}};
      return;
    }
    parseList("[", "]", [&] {
      Field &field = fields.emplace_back();
      expect("(");
      field.name = parseString();
      expect(",");
      field.type = parseString();
      if (take(","))
        field.shape = parseShape();
      expect(")");
      if (field.name.empty())
        field.name = "(padding)";
    });
  }

  const std::string &path;
  std::string_view rest;
};

/// Sets the array's type from a name such as "<f4", and returns its width.
int64_t readType(NumpyArray &array) {
  const std::string &name = array.typeName;
  int32_t width = 0;
  if (name.size() >= 3)
    std::from_chars(&name[2], name.data() + name.size(), width);
  if (width <= 0 || std::string_view("<>|=").find(name[0]) == std::string::npos)
    fail(quote(array.path), " holds the unsupported type ", quote(name),
         name == "|O" ? ", Python objects; save arrays of numbers" : "");
  array.isBigEndian = name[0] == '>';
  array.type = parseElementType(
      name.substr(1) == "b1" ? "bool" : concat(name[1], int64_t{8} * width));
  return name[1] == 'U' ? int64_t{4} * width : width;
}

/// Sizes of 0 count as 1, so that no part of the shape can overflow either.
int64_t checkedBytes(const std::string &path, int64_t width,
                     const Shape &shape) {
  int64_t bound = width;
  for (int64_t size : shape)
    if (__builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound) ||
        bound > int64_t{1} << 48)
      fail(quote(path), " is not a valid NumPy file: its shape is too large");
  return width * elementCount(shape);
}

} // namespace

NumpyArrays readNpy(const std::shared_ptr<const InputFile> &file,
                    const std::string &path, int64_t offset, int64_t bytes) {
  auto reject = [&](const auto &...parts) {
    fail(quote(path), " is not a valid NumPy file: ", parts...);
  };
  std::string start = file->readText(offset, std::min<int64_t>(bytes, 12));
  if (start.size() < 12 || !start.starts_with("\x93NUMPY"))
    reject("it does not start like one");
  if (start[6] < 1 || start[6] > 3)
    reject("its version is not 1, 2 or 3");
  int64_t headerStart = start[6] == 1 ? 10 : 12;
  int64_t length = start[6] == 1 ? numberAt<uint16_t>(start, 8)
                                 : numberAt<uint32_t>(start, 8);
  if (length > largestNpyHeader)
    reject("it claims a header of ", length, " bytes, and the limit is ",
           largestNpyHeader);
  int64_t dataStart = headerStart + length;
  if (dataStart > bytes)
    reject("it is truncated within its header");
  std::string text = file->readText(offset + headerStart, length);
  HeaderParser header(path, text);
  header.parse();

  const Shape &shape = *header.shape;
  if (!header.fields.front().name.empty() && shape.size() != 1)
    fail(quote(path), " holds records of shape ", toString(shape),
         ", but must have one for each example");
  NumpyArrays arrays;
  int64_t itemBytes = 0;
  for (const HeaderParser::Field &field : header.fields) {
    NumpyArray array{file, path, field.type};
    array.isColumnMajor = header.isColumnMajor && shape.size() > 1;
    array.shape = shape;
    array.shape.insert(array.shape.end(), field.shape.begin(),
                       field.shape.end());
    array.offset = offset + dataStart + itemBytes;
    checkedBytes(path, 1, array.shape);
    itemBytes += checkedBytes(path, readType(array), field.shape);
    checkedBytes(path, itemBytes, {1});
    arrays[field.name] = std::move(array);
  }
  int64_t dataBytes = checkedBytes(path, itemBytes, shape);
  if (dataStart + dataBytes != bytes)
    reject(dataStart + dataBytes > bytes ? "it is truncated: " : "",
           "its array ends at byte ", dataStart + dataBytes, ", and it has ",
           bytes);
  for (auto &[name, array] : arrays)
    array.rowStride =
        dataBytes == 0 || shape.empty() ? 0 : dataBytes / shape[0];
  return arrays;
}

} // namespace epl::runtime
