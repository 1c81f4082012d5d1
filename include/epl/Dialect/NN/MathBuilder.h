// Writes nn operations as formulas, inferring their types.

#ifndef EPL_DIALECT_NN_MATHBUILDER_H
#define EPL_DIALECT_NN_MATHBUILDER_H

#include "epl/Dialect/NN/Ops.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace epl::nn {

/// An integer saturates, so infinities stand for its type's extremes.
mlir::TypedAttr scalarAttr(mlir::Type element, double number);
/// The element that a reduction of this kind ignores.
mlir::TypedAttr identityOf(Reduction kind, mlir::Type element);

/// A tensor, or a number that takes the type of the tensor beside it.
struct Term {
  Term(mlir::Value tensor) : tensor(tensor) {}
  template <typename Type>
  Term(mlir::detail::TypedValue<Type> tensor) : tensor(tensor) {}
  Term(double number) : number(number) {}

  mlir::Value tensor;
  double number = 0;
};

/// In elementwise formulas, a tensor of rank 0 is broadcast to the other's
/// shape.
class MathBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using Value = mlir::Value;
  using Dims = llvm::ArrayRef<int64_t>;

  /// Inserts before `op`, and follows it. A pattern passes its rewriter.
  explicit MathBuilder(mlir::Operation *op,
                       const mlir::OpBuilder *rewriter = nullptr);
  MathBuilder(const MathBuilder &) = delete;

  /// Gives what is built next the location and the place of `op`.
  void follow(mlir::Operation *op);
  void setPlace(mlir::Attribute place) { tagger.place = place; }

  /// Infinities stand for an integer type's extremes.
  Value constant(mlir::Type type, double number);
  Value like(Value tensor, double number) {
    return constant(tensor.getType(), number);
  }
  /// What a reduction of this kind ignores.
  Value identity(Value tensor, Reduction kind);
  /// Each element's index along `dim`.
  Value indexAlong(Dims shape, int64_t dim);
  /// Each element's row-major number.
  Value positions(Dims shape);

  template <typename Op>
  Value unary(Value input) {
    return create<Op>(input.getType(), input);
  }
  template <typename Op>
  Value binary(Term lhs, Term rhs) {
    auto [left, right] = agree(lhs, rhs);
    return createOrFold<Op>(left.getType(), left, right);
  }
  Value neg(Value x) { return unary<NegOp>(x); }
  Value exp(Value x) { return unary<ExpOp>(x); }
  Value log(Value x) { return unary<LogOp>(x); }
  Value sqrt(Value x) { return unary<SqrtOp>(x); }
  Value square(Value x) { return mul(x, x); }
  Value add(Term lhs, Term rhs) { return binary<AddOp>(lhs, rhs); }
  Value sub(Term lhs, Term rhs) { return binary<SubOp>(lhs, rhs); }
  Value mul(Term lhs, Term rhs) { return binary<MulOp>(lhs, rhs); }
  Value div(Term lhs, Term rhs) { return binary<DivOp>(lhs, rhs); }
  Value compare(Predicate predicate, Term lhs, Term rhs);
  Value select(Value mask, Term onTrue, Term onFalse);
  Value cast(Value input, mlir::Type element);

  Value broadcast(Value input, Dims shape, Dims dims);
  /// Undoes a reduction's dropping of `axes` from `full`.
  Value broadcastAlong(Value reduced, Value full, Dims axes);
  Value reshape(Value input, Dims shape);
  Value transpose(Value input, Dims permutation);
  Value reduce(Reduction kind, Value input, Dims axes);
  Value sum(Value input, Dims axes) {
    return reduce(Reduction::Sum, input, axes);
  }
  Value contract(Equation letters, Value lhs, Value rhs);

  /// Drops elements as nn.dropout does, by this key and these positions.
  Value dropout(Value input, double rate, Value key, Value positions);

private:
  struct Tagger : Listener {
    void notifyOperationInserted(mlir::Operation *op,
                                 InsertPoint previous) override;

    mlir::Attribute place;
    Listener *next = nullptr;
  };

  std::pair<Value, Value> agree(Term lhs, Term rhs);

  Tagger tagger;
};

/// Builds right after a value, in its place.
struct BuilderAfter : MathBuilder {
  explicit BuilderAfter(Value value) : MathBuilder(value.getDefiningOp()) {
    setInsertionPointAfterValue(value);
  }
};

} // namespace epl::nn

#endif // EPL_DIALECT_NN_MATHBUILDER_H
