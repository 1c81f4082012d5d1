#include "Tensors.h"

#include "epl/Dialect/NN/MathBuilder.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;

namespace epl::onnx {

/// Leaves letters for a contraction's own dimensions.
constexpr size_t largestRank = 20;

int64_t Tensor::axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank())
    fail("a tensor of shape ", describe(shape()), " has no axis ", axis);
  return axis < 0 ? axis + rank() : axis;
}

Element Tensor::element() const {
  Type type = nn::elementTypeOf(value);
  if (type.isF32())
    return Element::F32;
  if (type.isInteger(1))
    return Element::Bool;
  return type.isInteger(64) ? Element::I64 : Element::I32;
}

Emitter::Emitter(MLIRContext *context)
    : builder(context), location(UnknownLoc::get(context)) {}

RankedTensorType Emitter::type(Dims shape, Element element) {
  countElements(shape.vec());
  if (shape.size() > largestRank)
    fail("a tensor may have at most ", largestRank, " dimensions");
  if (element == Element::F32)
    return RankedTensorType::get(shape, builder.getF32Type());
  int bits = element == Element::Bool ? 1 : 8 * byteWidth(element);
  return RankedTensorType::get(shape, builder.getIntegerType(bits));
}

Tensor Emitter::finish(Operation *op) {
  Tensor result{this, op->getResult(0)};
  if (result.count() == 0) {
    Type type = result.value.getType();
    op->erase();
    return {
        this,
        builder.create<UnrealizedConversionCastOp>(location, type, ValueRange())
            .getResult(0)};
  }
  std::string problem;
  ScopedDiagnosticHandler handler(
      builder.getContext(), [&](Diagnostic &error) { problem = error.str(); });
  if (failed(verify(op)))
    fail(problem);
  return result;
}

Tensor Emitter::constant(const Data &data) {
  RankedTensorType kind = type(data.shape, data.element);
  if (data.bytes.empty())
    return filled(0, data.element, data.shape);
  DenseElementsAttr value =
      data.element == Element::Bool
          ? DenseElementsAttr::get(
                kind, ArrayRef(SmallVector<bool>(data.bytes.begin(),
                                                 data.bytes.end())))
          : DenseElementsAttr::getFromRawBuffer(
                kind, {data.bytes.data(), data.bytes.size()});
  return make<nn::ConstantOp>(data.shape, data.element, value);
}

Tensor Emitter::filled(double number, Element element, Dims shape) {
  RankedTensorType kind = type({}, element);
  mlir::Attribute scalar = nn::scalarAttr(kind.getElementType(), number);
  return expand(
      make<nn::ConstantOp>({}, element, DenseElementsAttr::get(kind, scalar)),
      shape);
}

template <typename Stored, typename Given>
static Data vectorOf(Element element, ArrayRef<Given> values) {
  Data data{element, {std::ssize(values)}};
  for (Given value : values) {
    auto stored = static_cast<Stored>(value);
    data.bytes.append(reinterpret_cast<const char *>(&stored), sizeof stored);
  }
  return data;
}

Tensor Emitter::integers(Dims values) {
  return constant(vectorOf<int64_t>(Element::I64, values));
}

Tensor Emitter::reals(ArrayRef<double> values) {
  return constant(vectorOf<float>(Element::F32, values));
}

Tensor Emitter::range(int64_t count, int64_t axis, int64_t rank) {
  return along(make<nn::IotaOp>({count}, Element::I64, Dims{1}), axis, rank);
}

std::string describe(Dims shape) {
  std::string text;
  for (int64_t size : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

Shape commonShape(Dims a, Dims b) {
  Shape shape(a.size() < b.size() ? b : a);
  for (auto [size, other] : llvm::zip(
           llvm::reverse(shape), llvm::reverse(a.size() < b.size() ? a : b))) {
    if (size != other && size != 1 && other != 1)
      fail("the shapes ", describe(a), " and ", describe(b),
           " do not broadcast");
    size = size == 1 ? other : size;
  }
  return shape;
}

Shape resized(Dims shape, int64_t axis, Dims sizes) {
  Shape result(shape.take_front(axis));
  llvm::append_range(result, sizes);
  llvm::append_range(result, shape.drop_front(axis + 1));
  return result;
}

std::pair<Tensor, Tensor> agree(Operand a, Operand b) {
  Tensor known = a.tensor ? a.tensor : b.tensor;
  for (Operand *each : {&a, &b})
    if (!each->tensor)
      each->tensor = known.emitter->filled(each->number, known.element());
  Shape shape = commonShape(a.tensor.shape(), b.tensor.shape());
  return {expand(a.tensor, shape), expand(b.tensor, shape)};
}

Tensor compare(Predicate predicate, Operand a, Operand b) {
  auto [x, y] = agree(a, b);
  if (x.element() == Element::Bool)
    return compare(predicate, cast(x, Element::I32), cast(y, Element::I32));
  return x.emitter->make<nn::CompareOp>(x.shape(), Element::Bool, predicate,
                                        x.value, y.value);
}

Tensor select(Tensor mask, Operand onTrue, Operand onFalse) {
  auto [x, y] = agree(onTrue, onFalse);
  Shape shape = commonShape(mask.shape(), x.shape());
  Tensor wide[] = {expand(mask, shape), expand(x, shape), expand(y, shape)};
  return x.emitter->make<nn::SelectOp>(shape, x.element(), wide[0].value,
                                       wide[1].value, wide[2].value);
}

Tensor cast(Tensor x, Element element) {
  return x.element() == element
             ? x
             : x.emitter->make<nn::CastOp>(x.shape(), element, x.value);
}

Tensor softplus(Tensor x) {
  Tensor positive = compare(Predicate::GT, x, 0);
  Tensor tail = unary<nn::Log1pOp>(unary<nn::ExpOp>(select(positive, -x, x)));
  return select(positive, x, 0) + tail;
}

Tensor clamp(Tensor x, Operand low, Operand high) {
  x = select(compare(Predicate::LT, x, low), low, x);
  return select(compare(Predicate::GT, x, high), high, x);
}

Tensor reshape(Tensor x, Dims shape) {
  if (Dims(x.shape()) == shape)
    return x;
  if (countElements(shape.vec()) != x.count())
    fail("cannot reshape ", describe(x.shape()), " to ", describe(shape));
  return x.emitter->make<nn::ReshapeOp>(shape, x.element(), x.value);
}

Tensor expand(Tensor x, Dims shape) {
  if (Dims(x.shape()) == shape)
    return x;
  if (Dims(commonShape(x.shape(), shape)) != shape)
    fail("cannot broadcast ", describe(x.shape()), " to ", describe(shape));
  Shape dims, kept;
  for (auto [axis, size] : llvm::enumerate(x.shape())) {
    if (size != 1) {
      dims.push_back(std::ssize(shape) - x.rank() + axis);
      kept.push_back(size);
    }
  }
  return x.emitter->make<nn::BroadcastOp>(shape, x.element(),
                                          reshape(x, kept).value, dims);
}

Tensor along(Tensor vector, int64_t axis, int64_t rank) {
  if (axis >= rank)
    fail("its input has too few dimensions");
  return reshape(vector, resized(Shape(rank, 1), axis, vector.count()));
}

Tensor transpose(Tensor x, Dims permutation) {
  Shape shape = llvm::map_to_vector(permutation,
                                    [&](int64_t axis) { return x.size(axis); });
  return x.emitter->make<nn::TransposeOp>(shape, x.element(), x.value,
                                          permutation);
}

Tensor moveAxis(Tensor x, int64_t from, int64_t to) {
  if (x.axis(from) == x.axis(to))
    return x;
  Shape order = nn::otherDims(x.rank(), x.axis(from));
  order.insert(order.begin() + x.axis(to), x.axis(from));
  return transpose(x, order);
}

Tensor slice(Tensor x, int64_t axis, int64_t start, int64_t count,
             int64_t step) {
  axis = x.axis(axis);
  step = count > 1 ? step : 1;
  if (step < 0) {
    Tensor steps = x.emitter->range(count) * static_cast<double>(step);
    return gather(x, steps + static_cast<double>(start), axis);
  }
  if (start == 0 && count == x.size(axis))
    return x;
  return x.emitter->make<nn::SliceOp>(resized(x.shape(), axis, count),
                                      x.element(), x.value,
                                      resized(Shape(x.rank(), 0), axis, start),
                                      resized(Shape(x.rank(), 1), axis, step));
}

Tensor pick(Tensor x, int64_t axis, int64_t index) {
  return reshape(slice(x, axis, index, 1),
                 resized(x.shape(), x.axis(axis), {}));
}

Tensor concat(ArrayRef<Tensor> parts, int64_t axis) {
  SmallVector<Value> values;
  Tensor first = parts.front();
  int64_t size = 0;
  for (Tensor part : parts) {
    if (part.count() == 0)
      continue;
    first = values.empty() ? part : first;
    values.push_back(part.value);
    size += part.size(axis);
  }
  if (values.size() < 2)
    return first;
  axis = first.axis(axis);
  return first.emitter->make<nn::ConcatOp>(resized(first.shape(), axis, size),
                                           first.element(), values, axis);
}

Tensor gather(Tensor table, Tensor indices, int64_t axis, int64_t batch) {
  axis = table.axis(axis);
  if (batch < 0 || batch > indices.rank())
    fail("the indices have too few dimensions");
  Shape shape =
      resized(table.shape(), axis, Dims(indices.shape()).drop_front(batch));
  return table.emitter->make<nn::GatherOp>(shape, table.element(), table.value,
                                           indices.value, axis, batch);
}

Tensor reduce(Reduction kind, Tensor x, Dims axes, bool keep) {
  if (axes.empty())
    return x;
  if (x.element() == Element::Bool)
    return cast(reduce(kind, cast(x, Element::I32), axes, keep), Element::Bool);
  Shape sorted, kept = x.shape();
  for (int64_t axis : axes)
    kept[sorted.emplace_back(x.axis(axis))] = 1;
  llvm::sort(sorted);
  sorted.erase(llvm::unique(sorted), sorted.end());
  Tensor result = x.emitter->make<nn::ReduceOp>(
      nn::withoutAxes(x.shape(), sorted), x.element(), kind, x.value, sorted);
  return keep ? reshape(result, kept) : result;
}

Tensor reduceAll(Reduction kind, Tensor x) {
  return reduce(kind, x, nn::otherDims(x.rank(), {}));
}

static std::string lettersIn(StringRef letters, StringRef wanted) {
  std::string kept;
  for (char letter : letters)
    if (wanted.contains(letter))
      kept += letter;
  return kept;
}

Tensor rearrange(Tensor x, StringRef letters, StringRef result) {
  Shape summed, order;
  for (auto [axis, letter] : llvm::enumerate(letters))
    if (!result.contains(letter))
      summed.push_back(axis);
  std::string left = lettersIn(letters, result);
  for (char letter : result)
    order.push_back(static_cast<int64_t>(left.find(letter)));
  x = reduce(Reduction::Sum, x, summed);
  return left == result ? x : transpose(x, order);
}

/// Drops the dimensions of `x` that only broadcast against `other`, and sums
/// those that nothing else names.
static std::string narrow(Tensor &x, StringRef letters, Tensor other,
                          StringRef otherLetters, StringRef result) {
  std::string kept;
  Shape shape;
  for (auto [letter, size] : llvm::zip(letters, x.shape())) {
    size_t place = otherLetters.find(letter);
    if (size != 1 || place == StringRef::npos || other.size(place) == 1) {
      kept += letter;
      shape.push_back(size);
    }
  }
  std::string needed = lettersIn(kept, (otherLetters + result).str());
  x = rearrange(reshape(x, shape), kept, needed);
  return needed;
}

Tensor einsum(Tensor a, StringRef aLetters, Tensor b, StringRef bLetters,
              StringRef result) {
  if (std::ssize(aLetters) != a.rank() || std::ssize(bLetters) != b.rank())
    fail("cannot multiply ", describe(a.shape()), " and ", describe(b.shape()));
  std::string left = narrow(a, aLetters, b, bLetters, result);
  std::string right = narrow(b, bLetters, a, left, result);
  left = narrow(a, left, b, right, result);
  Shape shape;
  for (char letter : result)
    shape.push_back(StringRef(left).contains(letter)
                        ? a.size(left.find(letter))
                        : b.size(right.find(letter)));
  return a.emitter->make<nn::ContractOp>(
      shape, a.element(), left + "," + right + "->" + result.str(), a.value,
      b.value);
}

Tensor matmul(Tensor a, Tensor b) {
  auto batch = [](int64_t rank) {
    return StringRef("ABCDEFGHIJKLMNOPQRST")
        .take_back(std::max<int64_t>(rank - 2, 0))
        .str();
  };
  if (a.size(-1) != b.size(b.rank() > 1 ? -2 : -1))
    fail("cannot multiply ", describe(a.shape()), " and ", describe(b.shape()));
  std::string rows = a.rank() > 1 ? "m" : "", columns = b.rank() > 1 ? "n" : "";
  return einsum(a, batch(a.rank()) + rows + "k", b,
                batch(b.rank()) + "k" + columns,
                batch(std::max(a.rank(), b.rank())) + rows + columns);
}

Tensor crossEntropy(Tensor logits, Tensor labels) {
  Emitter &emitter = *logits.emitter;
  return emitter.make<nn::CrossEntropyOp>(
      labels.shape(), Element::F32, emitter.type(labels.shape(), Element::F32),
      logits.value, labels.value);
}

} // namespace epl::onnx
