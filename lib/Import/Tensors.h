// Writes nn operations with NumPy's broadcasting. Each is verified as it is
// made, since its shapes come from a file.

#ifndef EPL_LIB_IMPORT_TENSORS_H
#define EPL_LIB_IMPORT_TENSORS_H

#include "Network.h"
#include "epl/Dialect/EPL/Ops.h"

namespace epl::onnx {

using Dims = llvm::ArrayRef<int64_t>;
using nn::Predicate;
using nn::Reduction;
using nn::Shape;

class Emitter;

/// It may be empty, as long as no output comes to depend on it.
struct Tensor {
  Emitter *emitter = nullptr;
  mlir::Value value;

  explicit operator bool() const { return emitter != nullptr; }
  Shape shape() const { return Shape(nn::shapeOf(value)); }
  int64_t rank() const { return nn::rankOf(value); }
  int64_t count() const { return nn::countOf(value); }
  /// Counts from the end if `axis` is negative. Fails if there is no such axis.
  int64_t axis(int64_t axis) const;
  int64_t size(int64_t axis) const { return shape()[this->axis(axis)]; }
  Element element() const;
  bool isFloat() const { return element() == Element::F32; }
};

class Emitter {
public:
  explicit Emitter(mlir::MLIRContext *context);

  mlir::RankedTensorType type(Dims shape, Element element);

  template <typename Op, typename... Arguments>
  Tensor make(Dims shape, Element element, Arguments &&...arguments) {
    return finish(builder.create<Op>(location, type(shape, element),
                                     std::forward<Arguments>(arguments)...));
  }
  /// Gives the operation's first result.
  Tensor finish(mlir::Operation *op);

  Tensor constant(const Data &data);
  /// Infinities stand for an integer type's extremes.
  Tensor filled(double number, Element element, Dims shape = {});
  Tensor integers(Dims values);
  Tensor reals(llvm::ArrayRef<double> values);
  /// 0, 1, ... along one axis of a tensor of that rank.
  Tensor range(int64_t count, int64_t axis = 0, int64_t rank = 1);

  mlir::OpBuilder builder;
  mlir::Location location;
};

/// A tensor, or a number that takes the type of the tensor beside it.
struct Operand {
  Operand(Tensor tensor) : tensor(tensor) {}
  Operand(double number) : number(number) {}

  Tensor tensor;
  double number = 0;
};

std::string describe(Dims shape);
/// The shape that both broadcast to.
Shape commonShape(Dims a, Dims b);
/// The shape with these sizes in the place of one axis.
Shape resized(Dims shape, int64_t axis, Dims sizes);
std::pair<Tensor, Tensor> agree(Operand a, Operand b);

template <typename Op>
Tensor unary(Tensor x) {
  return x.emitter->make<Op>(x.shape(), x.element(), x.value);
}
template <typename Op>
Tensor binary(Operand a, Operand b) {
  auto [x, y] = agree(a, b);
  return x.emitter->make<Op>(x.shape(), x.element(), x.value, y.value);
}
inline Tensor operator+(Operand a, Operand b) {
  return binary<nn::AddOp>(a, b);
}
inline Tensor operator-(Operand a, Operand b) {
  return binary<nn::SubOp>(a, b);
}
inline Tensor operator*(Operand a, Operand b) {
  return binary<nn::MulOp>(a, b);
}
inline Tensor operator/(Operand a, Operand b) {
  return binary<nn::DivOp>(a, b);
}
inline Tensor operator-(Tensor x) { return unary<nn::NegOp>(x); }

Tensor compare(Predicate predicate, Operand a, Operand b);
Tensor select(Tensor mask, Operand onTrue, Operand onFalse);
Tensor cast(Tensor x, Element element);
Tensor softplus(Tensor x);
/// The whole gradient goes to `x` at a bound.
Tensor clamp(Tensor x, Operand low, Operand high);

Tensor reshape(Tensor x, Dims shape);
Tensor expand(Tensor x, Dims shape);
/// A vector, placed to broadcast along one axis of a tensor of that rank.
Tensor along(Tensor vector, int64_t axis, int64_t rank);
Tensor transpose(Tensor x, Dims permutation);
Tensor moveAxis(Tensor x, int64_t from, int64_t to);
/// The step may be negative.
Tensor slice(Tensor x, int64_t axis, int64_t start, int64_t count,
             int64_t step = 1);
/// One entry along an axis, which is dropped.
Tensor pick(Tensor x, int64_t axis, int64_t index);
Tensor concat(llvm::ArrayRef<Tensor> parts, int64_t axis);
Tensor gather(Tensor table, Tensor indices, int64_t axis, int64_t batch = 0);

/// The axes may come in any order, and count from the end.
Tensor reduce(Reduction kind, Tensor x, Dims axes, bool keep = false);
Tensor reduceAll(Reduction kind, Tensor x);
/// A letter stands at most once in a term. Dimensions of size 1 broadcast.
Tensor einsum(Tensor a, llvm::StringRef aLetters, Tensor b,
              llvm::StringRef bLetters, llvm::StringRef result);
/// Sums the letters that `result` lacks, and orders the rest.
Tensor rearrange(Tensor x, llvm::StringRef letters, llvm::StringRef result);
Tensor matmul(Tensor a, Tensor b);
/// The loss of each row of logits, whose last axis is the classes.
Tensor crossEntropy(Tensor logits, Tensor labels);

} // namespace epl::onnx

#endif // EPL_LIB_IMPORT_TENSORS_H
