// NumPy's arrays as a table.

#include "Data/Numpy.h"
#include "Support/Messages.h"

#include <algorithm>
#include <cstring>
#include <ranges>

namespace epl::runtime {
namespace {

class ArrayColumn final : public ColumnReader {
public:
  ArrayColumn(const NumpyArray &array, std::string name, const ColumnType &type)
      : array(array), name(std::move(name)), type(type.element),
        width(byteWidth(*array.type)),
        rowElements(elementCount(type.rowShape)) {}

  int64_t rowCount() const override { return array.shape.front(); }

  void read(int64_t first, int64_t count, std::byte *target) override {
    stored.resize(count * rowElements * width);
    if (stored.empty())
      return;
    fetch(first, count);
    for (size_t at = 0; array.isBigEndian && at < stored.size(); at += width)
      std::ranges::reverse(std::span(stored).subspan(at, width));
    if (auto lost = convertElements(*array.type, stored.data(), type, target,
                                    count * rowElements))
      fail(quote(array.path), ": column ", quote(name), ", row ",
           first + lost->index / rowElements, ": the value ", lost->text,
           " does not fit the model's type ", nameOf(type));
  }

private:
  void fetch(int64_t first, int64_t count) {
    if (array.isColumnMajor)
      return fetchColumnMajor(first, count);
    int64_t rowBytes = rowElements * width;
    int64_t start = array.offset + first * array.rowStride;
    if (array.rowStride == rowBytes)
      return array.file->read(start, stored);
    for (int64_t row = 0; row < count; ++row)
      array.file->read(start + row * array.rowStride,
                       std::span(stored).subspan(row * rowBytes, rowBytes));
  }

  void fetchColumnMajor(int64_t first, int64_t count) {
    strip.resize(count * width);
    for (int64_t element = 0; element < rowElements; ++element) {
      // The same indices, with the first as the fastest.
      int64_t place = 0;
      int64_t rest = element;
      for (size_t dim = array.shape.size() - 1; dim > 0; --dim) {
        place = place * array.shape[dim] + rest % array.shape[dim];
        rest /= array.shape[dim];
      }
      array.file->read(array.offset + (place * rowCount() + first) * width,
                       strip);
      for (int64_t row = 0; row < count; ++row)
        std::memcpy(&stored[(row * rowElements + element) * width],
                    &strip[row * width], width);
    }
  }

  const NumpyArray &array;
  std::string name;
  ElementType type;
  int64_t width;
  int64_t rowElements;
  std::vector<std::byte> stored;
  std::vector<std::byte> strip;
};

Shape withoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

} // namespace

void NumpySource::addFile(const std::string &column, const NumpyArray &array) {
  arrays[column] = array;
  isFilePerColumn = true;
}

const NumpyArray &NumpySource::lookUp(const std::string &column) const {
  auto found = arrays.find(column);
  if (found == arrays.end() && isFilePerColumn)
    fail(quote(path), " comes with no file for the column ", quote(column),
         "; a .npy file is the column that its name contains, as in ",
         quote(column + ".npy"));
  if (found == arrays.end()) {
    auto names = std::views::keys(arrays);
    fail(quote(path), " has no column ", quote(column), "; it has ",
         quoteList({names.begin(), names.end()}));
  }
  const NumpyArray &array = found->second;
  if (!array.type)
    fail(quote(array.path), ": column ", quote(column),
         " has the unsupported type ", quote(array.typeName));
  if (array.shape.empty())
    fail(quote(array.path), ": column ", quote(column),
         " is a single value, but must have one row for each example");
  return array;
}

ColumnType NumpySource::storedType(const std::string &column) const {
  const NumpyArray &array = lookUp(column);
  return {*array.type, Shape(array.shape.begin() + 1, array.shape.end())};
}

std::unique_ptr<ColumnReader> NumpySource::open(const std::string &column,
                                                const ColumnType &type) const {
  const NumpyArray &array = lookUp(column);
  if (withoutOnes(storedType(column).rowShape) != withoutOnes(type.rowShape)) {
    Shape wanted = type.rowShape;
    wanted.insert(wanted.begin(), array.shape.front());
    fail(quote(array.path), ": column ", quote(column), " has shape ",
         toString(array.shape), ", but must have ", toString(wanted));
  }
  return std::make_unique<ArrayColumn>(array, column, type);
}

} // namespace epl::runtime
