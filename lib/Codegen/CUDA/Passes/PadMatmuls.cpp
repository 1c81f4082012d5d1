// cuBLASLt is five times slower on a vocabulary of 50,257 than on one of
// 50,304. The padding lies in temporaries only, so no weight or checkpoint has
// it.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"
#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_PADMATMULS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

constexpr int64_t minPaddedSize = 256, alignment = 8, tile = 128;

nn::Shape paddedShape(Value tensor, int64_t dim) {
  nn::Shape shape(nn::shapeOf(tensor));
  shape[dim] = llvm::divideCeilSigned(shape[dim], tile) * tile;
  return shape;
}

int64_t lastDimOf(Value tensor) { return nn::rankOf(tensor) - 1; }

class Padder {
public:
  void run(FunctionOp function) {
    for (Operation *op : opsOf(function)) {
      if (auto contract = dyn_cast<nn::ContractOp>(op))
        pad(contract);
      else if (llvm::none_of(op->getOperands(), [&](Value operand) {
                 return followers.contains(operand);
               }))
        continue;
      else if (auto reduce = dyn_cast<nn::ReduceOp>(op))
        pad(reduce);
      else if (auto gather = dyn_cast<nn::GatherOp>(op))
        pad(gather);
      else if (op->hasTrait<nn::PerElement>() || keepsLastDim(op))
        followers.insert(op->getResult(0));
    }
  }

private:
  static bool keepsLastDim(Operation *op) {
    if (!isa<nn::ReshapeOp, nn::SliceOp, OptimizationBarrierOp>(op))
      return false;
    ArrayRef<int64_t> from = nn::shapeOf(op->getOperand(0)),
                      to = nn::shapeOf(op->getResult(0));
    return !from.empty() && !to.empty() && from.back() == to.back();
  }

  static Value withZeros(Value tensor, int64_t dim) {
    nn::Shape zeros(nn::rankOf(tensor), 0), ones(nn::rankOf(tensor), 1);
    return nn::BuilderAfter(tensor).create<nn::PadOp>(
        nn::typeOf(tensor).clone(paddedShape(tensor, dim)), tensor, zeros,
        ones);
  }

  /// The operation of `value` again, with a padded last dimension.
  static Value redo(Value value, ValueRange operands) {
    Operation *copy = nn::BuilderAfter(value).clone(*value.getDefiningOp());
    copy->setOperands(operands);
    copy->getResult(0).setType(
        nn::typeOf(value).clone(paddedShape(value, lastDimOf(value))));
    return copy->getResult(0);
  }

  /// The value with a padded last dimension, whatever the padding then holds.
  /// All that is built for a value stands right after it.
  Value widen(Value value) {
    if (Value known = widened.lookup(value))
      return known;
    Value wide = computeWidened(value);
    return widened[value] = wide;
  }

  Value computeWidened(Value value) {
    Operation *op = value.getDefiningOp();
    int64_t last = lastDimOf(value);
    if (auto constant = dyn_cast<nn::ConstantOp>(op);
        constant && constant.getValue().isSplat()) {
      RankedTensorType type =
          constant.getType().clone(paddedShape(value, last));
      return nn::BuilderAfter(value).create<nn::ConstantOp>(
          type, cast<DenseElementsAttr>(constant.getValue()).resizeSplat(type));
    }
    if (auto broadcast = dyn_cast<nn::BroadcastOp>(op))
      return redo(value, llvm::is_contained(broadcast.getDims(), last)
                             ? widen(broadcast.getInput())
                             : broadcast.getInput());
    if (!isa<nn::IotaOp, nn::RandomOp>(op) && !op->hasTrait<nn::PerElement>() &&
        !(keepsLastDim(op) && followers.contains(value)))
      return withZeros(value, last);
    return redo(value,
                llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                  return nn::rankOf(operand) == 0 ? operand : widen(operand);
                }));
  }

  /// The widened value, with what a reduction of this kind ignores as padding.
  Value masked(Value value, nn::Reduction kind) {
    Operation *op = value.getDefiningOp();
    if (nn::isLowPrecision(value))
      return followers.contains(value) &&
                     (isRounding(op) ||
                      (keepsLastDim(op) && !widened.contains(value)))
                 ? redo(value, masked(op->getOperand(0), kind))
                 : withZeros(value, lastDimOf(value));
    Value wide = widen(value);
    nn::BuilderAfter b(wide);
    Value isReal = b.compare(nn::Predicate::LT,
                             b.indexAlong(nn::shapeOf(wide), lastDimOf(wide)),
                             static_cast<double>(nn::shapeOf(value).back()));
    return b.select(isReal, wide, b.identity(wide, kind));
  }

  /// The gradient's two matmuls share their padded operands with each other,
  /// and with the forward pass.
  Value factor(Value tensor, int64_t dim) {
    if (Value known = factors.lookup({tensor, dim}))
      return known;
    Value padded = followers.contains(tensor) && dim == lastDimOf(tensor)
                       ? masked(tensor, nn::Reduction::Sum)
                       : withZeros(tensor, dim);
    return factors[{tensor, dim}] = padded;
  }

  /// Gives a result its padded shape, and its users the part that they know.
  void padResult(Value result, ArrayRef<int64_t> shape) {
    RankedTensorType type = nn::typeOf(result);
    if (type.getShape() == shape)
      return;
    result.setType(type.clone(shape));
    auto part = nn::BuilderAfter(result).create<nn::SliceOp>(
        type, result, nn::Shape(shape.size(), 0), nn::Shape(shape.size(), 1));
    result.replaceAllUsesExcept(part, part);
    if (type.getShape().drop_back() == shape.drop_back()) {
      followers.insert(part);
      widened[part] = result;
    }
  }

  void pad(nn::ContractOp op) {
    nn::Equation letters = op.getLetters();
    std::array<StringRef, 3> words{letters.lhs, letters.rhs, letters.result};
    // By the tensor that lacks it, each letter counts towards N, M or K.
    std::array<std::string, 3> sizes;
    for (char letter :
         std::set<char>(op.getEquation().begin(), op.getEquation().end())) {
      auto lacking = llvm::find_if(
          words, [&](StringRef word) { return !word.contains(letter); });
      if (lacking == words.end())
        return;
      if (llvm::isAlpha(letter))
        sizes[lacking - words.begin()] += letter;
    }
    nn::Shape shape(nn::shapeOf(op));
    for (const std::string &group : sizes) {
      for (OpOperand &operand : op->getOpOperands()) {
        size_t dim = group.size() == 1
                         ? words[operand.getOperandNumber()].find(group)
                         : StringRef::npos;
        if (dim == StringRef::npos)
          continue;
        int64_t size = nn::shapeOf(operand.get())[dim];
        if (size <= minPaddedSize || size % alignment == 0)
          continue;
        operand.set(factor(operand.get(), static_cast<int64_t>(dim)));
        if (letters.result.contains(group))
          shape[letters.result.find(group)] = nn::shapeOf(operand.get())[dim];
      }
    }
    padResult(op, shape);
  }

  void pad(nn::ReduceOp op) {
    Value input = op.getInput();
    if (llvm::is_contained(op.getAxes(), lastDimOf(input)))
      return op.getInputMutable().assign(masked(input, op.getKind()));
    op.getInputMutable().assign(widen(input));
    padResult(op, paddedShape(op, lastDimOf(op)));
  }

  void pad(nn::GatherOp op) {
    // Indices that were checked cannot reach the padding.
    auto checked = op.getIndices().getDefiningOp<nn::InRangeOp>();
    Value table = op.getInput();
    if (checked && std::cmp_equal(op.getAxis(), lastDimOf(table)) &&
        std::cmp_equal(checked.getLimit(), nn::shapeOf(table).back()))
      op.getInputMutable().assign(widen(table));
  }

  /// What follows from a padded result element by element, and so is better
  /// computed in the padded shape than padded afterwards.
  ValueSet followers;
  DenseMap<Value, Value> widened;
  DenseMap<std::pair<Value, int64_t>, Value> factors;
};

struct PadMatmuls : impl::PadMatmulsBase<PadMatmuls> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(),
                     [](FunctionOp function) { Padder().run(function); });
  }
};

} // namespace
} // namespace codegen
} // namespace epl
