// A safetensors file as a table: each tensor is a column.

#include "Safetensors/Safetensors.h"
#include "Support/Messages.h"
#include "epl/Runtime/ColumnSource.h"

namespace epl::runtime {
namespace {

class TensorColumn final : public ColumnReader {
public:
  TensorColumn(const SafetensorsReader &file, std::string name,
               const StoredTensor &tensor, const ColumnType &type)
      : file(file), name(std::move(name)), tensor(tensor), type(type.element),
        rowElements(elementCount(type.rowShape)) {}

  int64_t rowCount() const override { return tensor.shape.front(); }

  void read(int64_t first, int64_t count, std::byte *target) override {
    if (auto lost = file.read(tensor, first * rowElements, count * rowElements,
                              type, target))
      fail(quote(file.path()), ": column ", quote(name), ", row ",
           lost->index / rowElements, ": the value ", lost->text,
           " does not fit the model's type ", nameOf(type));
  }

private:
  const SafetensorsReader &file;
  std::string name;
  const StoredTensor &tensor;
  ElementType type;
  int64_t rowElements;
};

class SafetensorsSource final : public ColumnSource {
public:
  explicit SafetensorsSource(const std::string &path) : file(path) {}

  ColumnType storedType(const std::string &column) const override {
    const StoredTensor &tensor = lookUp(column);
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `find` checks it.
    return {*tensor.type, Shape(tensor.shape.begin() + 1, tensor.shape.end())};
  }

  std::unique_ptr<ColumnReader> open(const std::string &column,
                                     const ColumnType &type) const override {
    const StoredTensor &tensor = lookUp(column);
    Shape wanted = type.rowShape;
    wanted.insert(wanted.begin(), tensor.shape.front());
    if (tensor.shape != wanted)
      fail(quote(file.path()), ": column ", quote(column), " has shape ",
           toString(tensor.shape), ", but must have ", toString(wanted));
    return std::make_unique<TensorColumn>(file, column, tensor, type);
  }

private:
  const StoredTensor &lookUp(const std::string &column) const {
    const StoredTensor *tensor = file.find(column);
    if (tensor == nullptr)
      fail(quote(file.path()), " has no column ", quote(column), "; it has ",
           quoteList(file.names()));
    if (tensor->shape.empty())
      fail(quote(file.path()), ": column ", quote(column),
           " is a single value, but must have one row for each example");
    return *tensor;
  }

  SafetensorsReader file;
};

} // namespace

std::unique_ptr<ColumnSource> openSafetensorsSource(const std::string &path) {
  return std::make_unique<SafetensorsSource>(path);
}

} // namespace epl::runtime
