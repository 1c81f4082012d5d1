// Gives matmuls 16-bit operands, and keeps their results in 16 bits.
//
// Everything else computes in f32 between casts, which fusion folds into its
// loads and stores. The pass sees one device's whole step, so it can leave in
// f32 whatever is still to be summed, over devices or micro-batches.

#include "../Marks.h"
#include "NarrowFrozen.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_MIXPRECISION
#include "epl/Transforms/Passes.h.inc"

namespace {

/// Rounding keeps a sign, short of underflow, so such a test can read a 16-bit
/// copy.
bool testsSign(Operation *op) {
  auto compare = dyn_cast<nn::CompareOp>(op);
  return compare && nn::splatValue(compare.getRhs()) == 0.0;
}

nn::Precision precisionOf(Operation *op) {
  auto math = dyn_cast<nn::MathOpInterface>(op);
  return math ? math.getPrecision() : nn::Precision::Any;
}

/// The type that a product takes: its own, or else `usual`.
Type operandTypeOf(Operation *op, Type usual) {
  auto mark = op->getAttrOfType<StringAttr>(precisionAttrName);
  if (!mark)
    return usual;
  Builder b(op);
  if (mark == "f32")
    return b.getF32Type();
  return mark == "f16" ? Type(b.getF16Type()) : Type(b.getBF16Type());
}

/// Narrows the products that take one of the two 16-bit types.
class PrecisionMixer {
public:
  PrecisionMixer(FunctionOp function, Type narrow, Type usual)
      : function(function), narrow(narrow), usual(usual) {
    for (Operation &op : function.getOps())
      for (Value result : op.getResults())
        if (nn::isLowPrecision(result)) {
          narrowAlready.insert(result);
          settled.insert(&op);
          settled.insert_range(result.getUsers());
        }
    findReducedOps();
    findDemands();
  }

  void rewrite() {
    for (Operation *op : opsOf(function)) {
      bool narrows = reduced.contains(op) || movesLowPrecision(op);
      for (OpOperand &operand : op->getOpOperands()) {
        Value value = operand.get();
        if (narrowAlready.contains(value))
          continue;
        bool rounds =
            narrows ? canLowerPrecision(op, value)
                    : testsSign(op) && wantedInLowPrecision.contains(value);
        if (rounds)
          value = convert(value, narrow);
        if (nn::isLowPrecision(value) && !(narrows && rounds))
          value = convert(value, Float32Type::get(op->getContext()));
        operand.set(value);
      }
      // Only matmuls can give f32 from 16-bit operands.
      bool mustMatch =
          op->getNumResults() > 1 || precisionOf(op) != nn::Precision::Reduced;
      for (Value result : op->getResults())
        if (narrows && canLowerPrecision(op, result) &&
            (mustMatch || !summed.contains(result)))
          result.setType(nn::typeOf(result).clone(narrow));
    }
  }

  void explain() {
    DenseSet<std::pair<Location, OperationName>> told;
    for (Operation &op : function.getOps()) {
      bool isKept = precisionOf(&op) == nn::Precision::Full ||
                    operandTypeOf(&op, usual).isF32();
      if ((!reduced.contains(&op) && !isKept) ||
          !nn::isFloat(op.getResult(0)) ||
          !told.insert({op.getLoc(), op.getName()}).second)
        continue;
      InFlightDiagnostic remark = emitRemark(op.getLoc()) << op.getName();
      if (!reduced.contains(&op))
        remark << " stays in f32, whose range or precision it needs";
      else if (nn::isLowPrecision(op.getResult(0)))
        remark << " takes and gives " << narrow;
      else
        remark << " takes " << narrow << " and gives f32, to be summed";
    }
  }

private:
  static bool canLowerPrecision(Operation *op, Value tensor) {
    auto math = dyn_cast<nn::MathOpInterface>(op);
    return nn::isFloat(tensor) && !(math && math.staysF32(tensor));
  }

  /// Matmuls, and the library calls that follow one with nothing between that
  /// needs 32 bits.
  void findReducedOps() {
    auto isNarrowProduct = [&](Operation *op) {
      return precisionOf(op) == nn::Precision::Reduced &&
             operandTypeOf(op, usual) == narrow;
    };
    OpSet following =
        downstreamOf(function, isNarrowProduct, [](Operation *op) {
          return precisionOf(op) != nn::Precision::Full;
        });
    for (Operation &op : function.getOps())
      if (isNarrowProduct(&op) ||
          (op.hasTrait<nn::OnePrecision>() && !settled.contains(&op) &&
           precisionOf(&op) != nn::Precision::Reduced &&
           following.contains(op.getOperand(0).getDefiningOp())))
        reduced.insert(&op);
  }

  void findDemands() {
    for (Operation &op : llvm::reverse(*function.getBody())) {
      for (Value value : op.getResults()) {
        auto takesLowPrecision = [&](Operation *user) {
          return reduced.contains(user)
                     ? canLowerPrecision(user, value)
                     : isMovement(user) && onlyWantedInLowPrecision.contains(
                                               user->getResult(0));
        };
        if (nn::isFloat(value) &&
            llvm::any_of(value.getUsers(), takesLowPrecision)) {
          wantedInLowPrecision.insert(value);
          if (llvm::all_of(value.getUsers(), [&](Operation *user) {
                return takesLowPrecision(user) || testsSign(user);
              }))
            onlyWantedInLowPrecision.insert(value);
        }
        if (llvm::any_of(value.getUsers(), [&](Operation *user) {
              return isa<AllReduceOp, ReduceScatterOp, AccumulateOp,
                         GradientOp>(user) ||
                     ((isMovement(user) || user->hasTrait<nn::PerElement>()) &&
                      summed.contains(user->getResult(0)));
            }))
          summed.insert(value);
      }
    }
  }

  /// Rounding comes before a move, to halve its bytes, unless the move takes a
  /// part of something that others need whole.
  bool movesLowPrecision(Operation *op) const {
    if (!isMovement(op) || settled.contains(op))
      return false;
    if (llvm::all_of(op->getOperands(), nn::isLowPrecision) ||
        (isa<ExchangeRowsOp>(op) && nn::isLowPrecision(op->getOperand(0))))
      return true;
    return onlyWantedInLowPrecision.contains(op->getResult(0)) &&
           (!isa<nn::SliceOp, ShardOp>(op) ||
            onlyWantedInLowPrecision.contains(op->getOperand(0)));
  }

  /// Right after the value is made, so that the other form can be dropped.
  Value convert(Value value, Type element) {
    if (nn::elementTypeOf(value) == element)
      return value;
    Value &cast = casts[value];
    if (!cast) {
      nn::BuilderAfter b(value);
      cast = b.cast(value, element);
    }
    return cast;
  }

  FunctionOp function;
  Type narrow, usual;
  OpSet reduced;
  /// What the model's own casts, or the other 16-bit type, have narrowed, and
  /// the operations that make or take it.
  ValueSet narrowAlready;
  OpSet settled;
  ValueSet wantedInLowPrecision, onlyWantedInLowPrecision, summed;
  DenseMap<Value, Value> casts;
};

} // namespace

Type factorType(const Config &config, MLIRContext *context) {
  Builder b(context);
  if (config.get("amp.level").empty())
    return b.getF32Type();
  return config.get("amp.dtype") == "f16" ? b.getF16Type() : b.getBF16Type();
}

static LogicalResult mixPrecision(ModelOp model, const Config &config) {
  Type usual = factorType(config, model.getContext());
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    llvm::SmallSetVector<Type, 3> types;
    types.insert(usual);
    for (Operation &op : function.getOps())
      types.insert(operandTypeOf(&op, usual));
    for (Type narrow : types) {
      if (narrow.isF32())
        continue;
      PrecisionMixer mixer(function, narrow, usual);
      mixer.rewrite();
      if (config.getFlag("amp.debug_log") && narrow == usual &&
          function.getPurpose() == Purpose::Train)
        mixer.explain();
    }
  }
  return narrowFrozenWeights(model);
}

namespace {
struct MixPrecision : impl::MixPrecisionBase<MixPrecision> {
  void runOnOperation() override {
    if (failed(
            transformLocalModel(getOperation(), getArgument(), mixPrecision)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
