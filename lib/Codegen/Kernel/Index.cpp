#include "Index.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace epl::codegen {

Index::Index(Variable variable) : terms{{variable, 1, variable.range, 1}} {
  normalize();
}

Index::Index(int64_t offset, std::vector<Digit> digits)
    : terms(std::move(digits)), constant(offset) {
  normalize();
}

Index Index::operator+(const Index &other) const {
  Index sum = *this;
  sum.constant += other.constant;
  llvm::append_range(sum.terms, other.terms);
  sum.normalize();
  return sum;
}

Index Index::operator*(int64_t factor) const {
  Index product = *this;
  product.constant *= factor;
  for (Digit &digit : product.terms)
    digit.factor *= factor;
  product.normalize();
  return product;
}

void Index::normalize() {
  llvm::sort(terms);
  std::vector<Digit> merged;
  for (Digit digit : terms) {
    if (digit.extent == 1 || digit.factor == 0)
      continue;
    Digit *last = merged.empty() ? nullptr : &merged.back();
    if (last && last->variable == digit.variable &&
        last->divisor * last->extent == digit.divisor &&
        last->factor * last->extent == digit.factor)
      last->extent *= digit.extent;
    else
      merged.push_back(digit);
  }
  terms = std::move(merged);
}

int64_t Index::lowest() const { return -(*this * -1).highest(); }

int64_t Index::highest() const {
  int64_t value = constant;
  for (Digit digit : terms)
    value += std::max<int64_t>(digit.factor, 0) * (digit.extent - 1);
  return value;
}

std::optional<Coordinates>
Index::tryCoordinates(ArrayRef<int64_t> shape) const {
  if (lowest() < 0)
    return std::nullopt;
  Coordinates coordinates(shape.size());
  // What is left of the position, in units of the dimension at hand.
  Index rest = *this;
  for (auto [coordinate, size] : llvm::reverse(llvm::zip(coordinates, shape))) {
    coordinate.constant = rest.constant % size;
    Index above(rest.constant / size);
    for (Digit digit : rest.terms) {
      if (digit.factor % size == 0) {
        digit.factor /= size;
        above.terms.push_back(digit);
        continue;
      }
      if (digit.factor * (digit.extent - 1) >= size) {
        int64_t within = size / digit.factor;
        if (size % digit.factor != 0 || digit.extent % within != 0)
          return std::nullopt;
        above.terms.push_back(
            {digit.variable, digit.divisor * within, digit.extent / within, 1});
        digit.extent = within;
      }
      coordinate.terms.push_back(digit);
    }
    coordinate.normalize();
    if (coordinate.lowest() < 0 || coordinate.highest() >= size)
      return std::nullopt;
    above.normalize();
    rest = std::move(above);
  }
  return coordinates;
}

int64_t Index::strideAt(Variable variable, int64_t unit) const {
  int64_t stride = 0;
  for (Digit digit : terms)
    if (digit.variable == variable && digit.divisor <= unit &&
        unit < digit.divisor * digit.extent)
      stride += digit.factor * (unit / digit.divisor);
  return stride;
}

int64_t Index::matchingRuns(Variable variable, int64_t size) const {
  for (auto [position, digit] : llvm::enumerate(terms)) {
    if (digit.variable != variable ||
        digit.divisor * digit.extent != variable.range ||
        digit.factor * digit.extent != size)
      continue;
    Index rest = *this;
    rest.terms.erase(std::next(rest.terms.begin(), position));
    if (rest.lowest() >= 0 && rest.highest() < digit.factor)
      return digit.extent;
  }
  return 1;
}

Index dot(ArrayRef<Index> coordinates, ArrayRef<int64_t> strides) {
  Index sum;
  for (auto [coordinate, stride] : llvm::zip_equal(coordinates, strides))
    sum = sum + coordinate * stride;
  return sum;
}

Index flatten(ArrayRef<Index> coordinates, ArrayRef<int64_t> shape) {
  return dot(coordinates, computeSuffixProduct(shape));
}

Coordinates unflatten(Variable variable, ArrayRef<int64_t> shape) {
  std::optional<Coordinates> coordinates =
      Index(variable).tryCoordinates(shape);
  if (!coordinates)
    llvm_unreachable("a whole variable always divides into a shape");
  return *coordinates;
}

Coordinates coordinatesIn(Variable variable, ArrayRef<int64_t> shape,
                          ArrayRef<int64_t> order) {
  return applyPermutation(unflatten(variable, applyPermutation(shape, order)),
                          invertPermutationVector(order));
}

} // namespace epl::codegen
