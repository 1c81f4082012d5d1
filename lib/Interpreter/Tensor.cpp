// Element movement and index arithmetic for the interpreter's tensors.

#include "epl/Interpreter/Tensor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace epl::interpreter {

Tensor::Tensor(mlir::RankedTensorType type) : type(type) {
  if (llvm::isa<mlir::FloatType>(type.getElementType()))
    reals.resize(type.getNumElements());
  else
    integers.resize(type.getNumElements());
}

void Tensor::take(const Tensor &source, const Offsets &offsets) {
  for (size_t i = 0; i < reals.size(); ++i)
    reals[i] = source.reals[offsets[i]];
  for (size_t i = 0; i < integers.size(); ++i)
    integers[i] = source.integers[offsets[i]];
}

void Tensor::put(const Tensor &source, const Offsets &offsets) {
  for (size_t i = 0; i < source.reals.size(); ++i)
    reals[offsets[i]] = source.reals[i];
  for (size_t i = 0; i < source.integers.size(); ++i)
    integers[offsets[i]] = source.integers[i];
}

void Tensor::add(const Tensor &source, const Offsets &offsets) {
  for (size_t i = 0; i < source.reals.size(); ++i)
    reals[offsets[i]] += source.reals[i];
  for (size_t i = 0; i < source.integers.size(); ++i)
    integers[offsets[i]] =
        wrappingAdd(integers[offsets[i]], source.integers[i]);
}

void Tensor::fitToType() {
  unsigned width = type.getElementTypeBitWidth();
  if (width == 16)
    for (double &value : reals) {
      llvm::APFloat rounded(value);
      bool losesInfo = false;
      rounded.convert(llvm::cast<mlir::FloatType>(type.getElementType())
                          .getFloatSemantics(),
                      llvm::APFloat::rmNearestTiesToEven, &losesInfo);
      value = rounded.convertToDouble();
    }
  for (int64_t &value : integers) {
    if (width == 1)
      value &= 1;
    else if (width == 32)
      value = static_cast<int32_t>(value);
  }
}

bool Tensor::equals(const Tensor &other) const {
  return type == other.type && integers == other.integers &&
         std::ranges::equal(reals, other.reals, [](double a, double b) {
           return a == b || (std::isnan(a) && std::isnan(b));
         });
}

int64_t product(llvm::ArrayRef<int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1},
                         std::multiplies<>());
}

llvm::SmallVector<int64_t> rowMajorStrides(llvm::ArrayRef<int64_t> shape) {
  llvm::SmallVector<int64_t> strides;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    strides.push_back(product(shape.drop_front(dim + 1)));
  return strides;
}

Offsets stridedOffsets(llvm::ArrayRef<int64_t> shape,
                       llvm::ArrayRef<int64_t> strides, int64_t base) {
  Offsets offsets = {base};
  for (auto [size, stride] : llvm::zip_equal(shape, strides)) {
    Offsets longer;
    longer.reserve(offsets.size() * size);
    for (int64_t offset : offsets)
      for (int64_t i = 0; i < size; ++i)
        longer.push_back(wrappingAdd(offset, wrappingMul(i, stride)));
    offsets = std::move(longer);
  }
  return offsets;
}

} // namespace epl::interpreter
