// A mean over tokens is a quotient of two sums, and the mean of such quotients
// is not the quotient over all batches. So the sums leave the function, and the
// arithmetic after them is repeated on their totals.

#include "Totals.h"

#include "../Marks.h"
#include "epl/Dialect/EPL/Reporting.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;

namespace epl {
namespace {

struct Formula {
  Attribute text;
  /// The power of the number of examples with which it grows.
  double degree = 0;
  /// Otherwise the mean over the batches gives the same.
  bool isNeeded = false;
  bool hasRows = false;
};

std::optional<double> literalOf(Value value) {
  DenseElementsAttr literal;
  if (!matchPattern(value, m_Constant(&literal)) || !literal.isSplat())
    return std::nullopt;
  double number = nn::isFloat(value)
                      ? literal.getSplatValue<FloatAttr>().getValueAsDouble()
                      : literal.getSplatValue<APInt>().roundToDouble(
                            !literal.getElementType().isInteger(1));
  return std::isfinite(number) ? std::optional(number) : std::nullopt;
}

/// The name under which the runtime knows the operation, if it does.
StringRef operatorOf(Operation *op) {
  if (auto compare = dyn_cast<nn::CompareOp>(op))
    return stringifyPredicate(compare.getPredicate());
  bool isKnown =
      isa<nn::AddOp, nn::SubOp, nn::MulOp, nn::NegOp, nn::AbsOp, nn::SqrtOp,
          nn::ExpOp, nn::LogOp, nn::PowOp, nn::MaxOp, nn::MinOp, nn::SelectOp>(
          op) ||
      (isa<nn::DivOp>(op) && nn::isFloat(op->getResult(0)));
  return isKnown ? op->getName().stripDialect() : "";
}

class FormulaBuilder {
public:
  FormulaBuilder(const AxisPlan &plan, int64_t batch)
      : plan(plan), batch(batch), b(plan.function->getContext()) {}

  /// Null if the mean over the batches is right.
  Attribute totalOf(OutputOp output) {
    size_t known = parts.size();
    size = 0;
    Formula formula = formulaOf(output.getValue());
    // The collection of means takes the mean even of a sum.
    StringRef collection = collectionOf(output);
    bool takesTotal = collection.empty() ||
                      (collection.ends_with("mean") && formula.degree == 0);
    if (!formula.isNeeded || !takesTotal) {
      keepParts(known);
      return {};
    }
    nn::MathBuilder outputs(output);
    for (size_t i = known; i < parts.size(); ++i) {
      // An output is a scalar or has rows, so a tensor repeats in each row.
      Value part = parts[i];
      if (nn::rankOf(part) > 0)
        part = outputs.broadcast(outputs.reshape(part, nn::countOf(part)),
                                 {batch, nn::countOf(part)}, 1);
      outputs.create<OutputOp>(nameOfPart(i), part);
    }
    return formula.text;
  }

private:
  static std::string nameOfPart(size_t index) {
    return "epl.part." + std::to_string(index);
  }

  void keepParts(size_t count) {
    while (parts.size() > count)
      parts.pop_back();
  }

  Attribute call(StringRef name, ArrayRef<Attribute> operands = {}) {
    SmallVector<Attribute> words{b.getStringAttr(name)};
    llvm::append_range(words, operands);
    return b.getArrayAttr(words);
  }

  /// How the value reduces the rows; Parallel if it does not.
  nn::FactorKind reductionBehind(Value value) const {
    Operation *op = value.getDefiningOp();
    if (std::optional<Sharding> sharding = plan.shardingOf(op))
      return sharding->kind;
    auto reduce = dyn_cast<nn::ReduceOp>(op);
    bool isLinear = isa<nn::ReshapeOp, nn::BroadcastOp>(op) ||
                    (reduce && (reduce.getKind() == nn::Reduction::Sum ||
                                reduce.getKind() == nn::Reduction::Mean));
    nn::FactorKind before = isLinear ? reductionBehind(op->getOperand(0))
                                     : nn::FactorKind::Parallel;
    return before == nn::FactorKind::Sum || before == nn::FactorKind::Mean
               ? before
               : nn::FactorKind::Parallel;
  }

  Formula partFor(Value value) {
    using enum nn::FactorKind;
    nn::FactorKind kind = reductionBehind(value);
    parts.insert(value);
    StringRef name = kind == Sum   ? "sum"
                     : kind == Max ? "largest"
                     : kind == Min ? "smallest"
                                   : "mean";
    size_t index = llvm::find(parts, value) - parts.begin();
    return {call(name, b.getStringAttr(nameOfPart(index))),
            kind == Sum ? 1.0 : 0.0, name != "mean", kind != Parallel};
  }

  /// A model that divides a sum by `len(x)` has the batch size as a literal.
  bool isExampleCount(double number) const {
    double batches = number / static_cast<double>(batch);
    return batches > 0.5 &&
           std::abs(batches - std::round(batches)) < 2e-7 * batches;
  }

  bool dividesByExamples(Operation *op) const {
    if (op->hasAttr(fixedLiteralAttrName))
      return false;
    if (isa<nn::DivOp>(op))
      return isExampleCount(literalOf(op->getOperand(1)).value_or(0));
    return isa<nn::MulOp>(op) &&
           llvm::any_of(op->getOperands(), [&](Value factor) {
             return isExampleCount(1 / literalOf(factor).value_or(-1));
           });
  }

  /// For a sum or mean of a small tensor that is made of reductions over rows,
  /// such as the balancing loss of experts.
  Formula formulaOfReduction(nn::ReduceOp reduce) {
    constexpr int64_t largestOutput = 1 << 20;
    Value input = reduce.getInput();
    bool isMean = reduce.getKind() == nn::Reduction::Mean;
    if (nn::countOf(reduce) != 1 ||
        (!isMean && reduce.getKind() != nn::Reduction::Sum) ||
        plan.placementOf(input).isSplit() ||
        nn::countOf(input) * batch > largestOutput)
      return partFor(reduce);
    size_t known = parts.size();
    Formula result = formulaOf(input);
    if (!result.isNeeded) {
      keepParts(known);
      return partFor(reduce);
    }
    result.text = call("average", result.text);
    if (!isMean)
      result.text = call(
          "mul", {result.text,
                  b.getF64FloatAttr(static_cast<double>(nn::countOf(input)))});
    return result;
  }

  Formula formulaOf(Value value) {
    // Shared values repeat in a formula, which could then grow without bound.
    constexpr int largestSize = 1000;
    if (std::optional<double> literal = literalOf(value))
      return {b.getF64FloatAttr(*literal)};
    Operation *op = value.getDefiningOp();
    if (++size > largestSize ||
        reductionBehind(value) != nn::FactorKind::Parallel)
      return partFor(value);
    if (auto reduce = dyn_cast<nn::ReduceOp>(op))
      return formulaOfReduction(reduce);
    if (isa<nn::DetachOp, nn::ReshapeOp>(op) ||
        (isa<nn::CastOp>(op) && nn::isFloat(value)) ||
        (isa<nn::BroadcastOp>(op) && nn::countOf(op->getOperand(0)) == 1))
      return formulaOf(op->getOperand(0));
    StringRef name = operatorOf(op);
    if (name.empty())
      return partFor(value);

    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return formulaOf(operand); });
    Formula result{
        call(name, llvm::map_to_vector(operands, [](const Formula &each) {
               return each.text;
             }))};
    int withRows = 0;
    for (const Formula &operand : operands) {
      result.degree = std::max(result.degree, operand.degree);
      result.isNeeded |= operand.isNeeded;
      withRows += operand.hasRows ? 1 : 0;
    }
    result.hasRows = withRows > 0;
    bool isLinear = isa<nn::AddOp, nn::SubOp, nn::NegOp>(op) ||
                    (isa<nn::MulOp>(op) && withRows == 1) ||
                    (isa<nn::DivOp>(op) && !operands[1].hasRows);
    result.isNeeded |= result.hasRows && !isLinear;
    if (isa<nn::MulOp, nn::DivOp>(op))
      result.degree = operands[0].degree +
                      (isa<nn::MulOp>(op) ? 1 : -1) * operands[1].degree;
    else if (isa<nn::SqrtOp>(op))
      result.degree /= 2;
    else if (isa<nn::CompareOp>(op))
      result.degree = 0;
    if (result.degree == 1 && dividesByExamples(op)) {
      result.text = call("div", {result.text, call("batches")});
      result.degree = 0;
    }
    return result;
  }

  const AxisPlan &plan;
  int64_t batch;
  Builder b;
  llvm::SetVector<Value> parts;
  int size = 0;
};

} // namespace

void addTotals(const AxisPlan &plan, int64_t batch) {
  FunctionOp function = plan.function;
  FormulaBuilder builder(plan, batch);
  NamedAttrList totals;
  for (OutputOp output : llvm::to_vector(function.getOps<OutputOp>()))
    if (nn::rankOf(output.getValue()) == 0)
      if (Attribute total = builder.totalOf(output))
        totals.set(output.getName(), total);
  if (!totals.empty())
    function->getParentOp()->setAttr(
        totalsAttrName, totals.getDictionary(function.getContext()));
}

} // namespace epl
