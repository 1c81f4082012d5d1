// Tables whose cells are lists, which may vary in length.

#include "Data/RowSource.h"

#include "Support/Messages.h"

#include <cstring>

namespace epl::runtime {

/// The elements of one place along the dimension that padding fills.
static int64_t elementsPerPlace(const ColumnType &type) {
  int64_t count = elementCount(type.rowShape);
  return type.rowShape.empty() || count == 0 ? 1 : count / type.rowShape[0];
}

std::string describeMisfit(int64_t count, const ColumnType &type,
                           std::string_view noun) {
  int64_t wanted = elementCount(type.rowShape);
  bool isShort = count < wanted && !type.rowShape.empty() &&
                 count % elementsPerPlace(type) == 0;
  if (count == wanted || (isShort && type.padding))
    return "";
  std::string has = "it has " + counted(count, noun);
  if (count > wanted && type.padding)
    return concat(has, ", but the model takes at most ", wanted,
                  "; cut the row, or export the model for longer ones");
  return concat(has, ", but must have ", wanted,
                isShort ? "; to fill short rows, pass --pad INPUT=VALUE" : "");
}

void padRow(int64_t count, const ColumnType &type, std::byte *row) {
  int64_t width = byteWidth(type.element);
  int64_t wanted = elementCount(type.rowShape);
  if (count == wanted)
    return;
  std::byte *first = row + count * width;
  convertElements(ElementType::F64,
                  reinterpret_cast<const std::byte *>(&type.padding.value()),
                  type.element, first, 1);
  for (int64_t i = count + 1; i < wanted; ++i)
    std::memcpy(row + i * width, first, width);
}

std::string RowSource::describeMisshape(const RowValues &values,
                                        const ColumnType &type) {
  int64_t count = elementCount(values.shape);
  if (values.shape.size() > 1 && count > 0) {
    Shape stored = values.shape;
    Shape wanted = type.rowShape;
    if (!wanted.empty() && (type.padding || count < elementCount(wanted)))
      wanted[0] = count / elementsPerPlace(type);
    std::erase(stored, 1);
    std::erase(wanted, 1);
    if (stored != wanted)
      return concat("it has shape ", toString(values.shape), ", but must have ",
                    toString(type.rowShape));
  }
  return describeMisfit(count, type,
                        values.type == ElementType::U8 ? "byte" : "value");
}

void RowSource::rejectCell(const std::string &column, int64_t row,
                           const std::string &reason) const {
  fail(quote(path), ": column ", quote(column), ", row ", row, ": ", reason);
}

class RowSource::Reader final : public ColumnReader {
public:
  Reader(const RowSource &source, std::string column, ColumnType type)
      : source(source), column(std::move(column)), type(std::move(type)) {}

  int64_t rowCount() const override { return source.rowCount(); }

  void read(int64_t first, int64_t count, std::byte *target) override {
    for (int64_t i = 0; i < count; ++i)
      readRow(first + i, target + i * type.rowBytes());
  }

  std::optional<int64_t> length(int64_t row) override {
    return elementCount(source.valuesOf(row, column).shape) /
           elementsPerPlace(type);
  }

private:
  void readRow(int64_t row, std::byte *target) const {
    RowValues values = source.valuesOf(row, column);
    if (std::string why = describeMisshape(values, type); !why.empty())
      source.rejectCell(column, row, why);
    int64_t count = elementCount(values.shape);
    if (count > 0)
      if (auto lost = convertElements(
              values.type, static_cast<const std::byte *>(values.data),
              type.element, target, count))
        source.rejectCell(column, row,
                          concat("the value ", lost->text,
                                 " does not fit the model's type ",
                                 nameOf(type.element)));
    padRow(count, type, target);
  }

  const RowSource &source;
  std::string column;
  ColumnType type;
};

std::unique_ptr<ColumnReader> RowSource::open(const std::string &column,
                                              const ColumnType &type) const {
  return std::make_unique<Reader>(*this, column, type);
}

} // namespace epl::runtime
