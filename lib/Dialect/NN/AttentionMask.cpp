// Turns a mask that a model has spelled out as a bias into `causal`, a window
// and segments, which take no memory of queries by keys and let kernels skip
// what is hidden.
//
// No spelling is matched. Each part of the bias's formula is given a value in
// turn, and if the bias then simplifies to minus infinity, that value hides a
// score. If a band or segments can say where the part has it, they take over,
// and the bias is simplified with the part's other value.

#include "ScoreFormula.h"
#include "epl/Dialect/NN/AttentionBand.h"
#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/SetVector.h"

#include <cmath>

using namespace mlir;

namespace epl::nn {
namespace {

using Formula = const ScoreFormula *;

/// A bias this low absorbs any score. So it hides a key as minus infinity
/// does, but only if its row has a key with an ordinary bias.
constexpr double absorbingBias = -1e30;

/// The scores at which `part` has the value `hiding` are hidden.
struct Condition {
  Formula part;
  double hiding;
  /// What it is everywhere else, if that is one value.
  std::optional<double> showing;
};

SmallVector<Condition, 2> conditionsOn(Formula part) {
  if (part->constant)
    return {};
  if (part->type.isInteger(1))
    return {{part, 0, 1}, {part, 1, 0}};
  if (!part->elements)
    return {};
  auto [least, most] = std::ranges::minmax(*part->elements);
  if (llvm::all_of(*part->elements,
                   [&](double each) { return each == least || each == most; }))
    return {{part, least, most}, {part, most, least}};
  return {{part, least, std::nullopt}};
}

/// Each part comes before its operands.
void collectParts(Formula formula, llvm::SetVector<Formula> &parts) {
  if (parts.insert(formula))
    for (Formula operand : formula->operands)
      collectParts(operand, parts);
}

/// The segment numbers of the queries, or of the keys.
struct Side {
  /// Null for all zeros.
  Formula numbers = nullptr;
  /// Each hides some queries, or keys, altogether.
  SmallVector<Condition> conditions;
};

class MaskAnalysis {
public:
  /// A bias of at most `threshold` hides its score.
  MaskAnalysis(AttentionOp op, ScoreFormulas &formulas, double threshold)
      : op(op), formulas(formulas), queryCount(formulas.shape[QueryAxis]),
        keyCount(formulas.shape[KeyAxis]), band(bandOf(op)),
        bias(formulas.parse(op.getBias())) {
    while (extractOne(threshold)) {
    }
  }

  bool hasGained() const {
    return band != bandOf(op) || hasSegments() || bias->constant == 0.0;
  }

  /// Whether no row can tell the lowest floats from minus infinity: each query
  /// sees the key at its own position, with no bias.
  bool showsDiagonal() {
    if (bias->constant != 0.0 || queryCount > keyCount ||
        !band.contains(0, 0) || op.getKeySegments() ||
        !queries.conditions.empty() || !keys.conditions.empty())
      return false;
    return !queries.numbers || agreeOnDiagonal(queries.numbers, keys.numbers);
  }

  void rewrite(PatternRewriter &rewriter) {
    MathBuilder b(op, &rewriter);
    if (hasSegments()) {
      op.getQuerySegmentsMutable().assign(
          buildSegments(b, queries, alongQueries, HUGE_VAL));
      op.getKeySegmentsMutable().assign(
          buildSegments(b, keys, alongKeys, -HUGE_VAL));
    }
    if (bias->constant == 0.0)
      op.getBiasMutable().clear();
    else
      op.getBiasMutable().assign(
          formulas.build(b, bias, (1U << scoreRank) - 1));

    Band before = bandOf(op);
    if (band.low != before.low)
      op.setWindowLeftAttr(b.getI64IntegerAttr(-band.low));
    if (band.high == before.high)
      return;
    op.setCausal(band.high <= 0);
    op.setWindowRightAttr(band.high == 0 ? nullptr
                                         : b.getI64IntegerAttr(band.high));
  }

private:
  bool hasSegments() const {
    return queries.numbers || !queries.conditions.empty() ||
           !keys.conditions.empty();
  }

  bool extractOne(double threshold) {
    llvm::SetVector<Formula> parts;
    collectParts(bias, parts);
    for (Formula part : parts) {
      // Such as `query >= 0`, which is how Transformers spells no mask.
      if (std::optional<double> value = uniformComparison(part)) {
        bias = formulas.assume(bias, part, *value);
        return true;
      }
      if (taken.contains(part))
        continue;
      for (const Condition &condition : conditionsOn(part)) {
        std::optional<double> hidden =
            formulas.assume(bias, part, condition.hiding)->constant;
        if (!hidden || !(*hidden <= threshold) || !take(condition))
          continue;
        taken.insert(part);
        if (condition.showing)
          bias = formulas.assume(bias, part, *condition.showing);
        return true;
      }
    }
    return false;
  }

  /// The value of an ordering of two lines, if it is the same at all corners.
  std::optional<double> uniformComparison(Formula part) const {
    auto compare = dyn_cast_if_present<CompareOp>(part->op);
    if (!compare || compare.getPredicate() == Predicate::EQ ||
        compare.getPredicate() == Predicate::NE || !part->operands[0]->linear ||
        !part->operands[1]->linear)
      return std::nullopt;
    for (AxisSet far = 1; far < 1U << scoreRank; ++far) {
      ScorePoint corner;
      for (int axis = 0; axis < scoreRank; ++axis)
        corner[axis] = far & 1U << axis ? formulas.shape[axis] - 1 : 0;
      if (part->at(corner) != part->at({}))
        return std::nullopt;
    }
    return part->at({});
  }

  bool take(const Condition &condition) {
    Formula part = condition.part;
    if ((part->axes & alongBoth) == alongBoth)
      return takeDiagonals(condition) || takeEquality(condition) ||
             takeTable(condition);
    if (op.getKeySegments())
      return false;
    (part->axes & alongQueries ? queries : keys)
        .conditions.push_back(condition);
    return true;
  }

  bool canTakeNumbers() { return !queries.numbers && !op.getKeySegments(); }

  bool takeDiagonals(const Condition &condition) {
    if (!condition.part->isDiagonal)
      return false;
    std::optional<Band> shown;
    for (int64_t distance = 1 - queryCount; distance < keyCount; ++distance) {
      int64_t query = std::max<int64_t>(-distance, 0);
      std::optional<double> value =
          condition.part->at({0, 0, query, query + distance});
      if (value == condition.hiding)
        continue;
      if (!value || (shown && shown->high != distance - 1))
        return false;
      shown = {shown ? shown->low : distance, distance};
    }
    if (shown)
      band = band.intersect(*shown);
    return shown.has_value();
  }

  bool takeEquality(const Condition &condition) {
    auto compare = dyn_cast_if_present<CompareOp>(condition.part->op);
    if (!compare || !canTakeNumbers() || isFloat(compare.getLhs()) ||
        compare.getPredicate() !=
            (condition.hiding == 0 ? Predicate::EQ : Predicate::NE))
      return false;
    Formula ofQuery = condition.part->operands[0],
            ofKey = condition.part->operands[1];
    if (ofQuery->axes & alongKeys)
      std::swap(ofQuery, ofKey);
    if ((ofQuery->axes & alongKeys) || (ofKey->axes & alongQueries))
      return false;
    queries.numbers = ofQuery;
    keys.numbers = ofKey;
    return true;
  }

  /// For a literal. Its band is the narrowest that holds all that is shown, and
  /// its segments are the queries and keys that shown scores connect.
  bool takeTable(const Condition &condition) {
    Formula table = condition.part;
    if (!table->elements || table->axes != alongBoth)
      return false;
    auto isShown = [&](int64_t query, int64_t key) {
      return (*table->elements)[table->position.at({0, 0, query, key})] !=
             condition.hiding;
    };
    Band shown{keyCount, -queryCount};
    llvm::IntEqClasses segments(queryCount + keyCount);
    for (int64_t query = 0; query < queryCount; ++query)
      for (int64_t key = 0; key < keyCount; ++key)
        if (isShown(query, key)) {
          shown = {std::min(shown.low, key - query),
                   std::max(shown.high, key - query)};
          segments.join(query, queryCount + key);
        }
    segments.compress();

    bool needsSegments = false;
    for (int64_t query = 0; query < queryCount; ++query)
      for (int64_t key = 0; key < keyCount; ++key) {
        if (isShown(query, key) || !shown.contains(query, key))
          continue;
        if (segments[query] == segments[queryCount + key] || !canTakeNumbers())
          return false;
        needsSegments = true;
      }
    band = band.intersect(shown);
    if (!needsSegments)
      return true;
    auto numbers = [&](int64_t first, ScoreAxis axis) {
      Elements elements(formulas.shape[axis]);
      for (double &element : elements)
        element = segments[first++];
      return formulas.literal(std::move(elements), axis,
                              IntegerType::get(op.getContext(), 64));
    };
    queries.numbers = numbers(0, QueryAxis);
    keys.numbers = numbers(queryCount, KeyAxis);
    return true;
  }

  bool agreeOnDiagonal(Formula ofQuery, Formula ofKey) const {
    if (ofQuery->isKnown && ofKey->isKnown &&
        (ofQuery->axes | ofKey->axes) == alongBoth)
      return llvm::all_of(llvm::seq(queryCount), [&](int64_t at) {
        std::optional<double> own = ofQuery->at({0, 0, at, at});
        return own && own == ofKey->at({0, 0, at, at});
      });
    if (!ofQuery->view.tensor || ofQuery->view.tensor != ofKey->view.tensor)
      return false;
    LinearIndex mirrored = ofQuery->view.position();
    std::swap(mirrored.steps[QueryAxis], mirrored.steps[KeyAxis]);
    return mirrored == ofKey->view.position();
  }

  /// What a condition hides gets the number `outcast`, an extreme of i64 that
  /// the other side does not use.
  Value buildSegments(MathBuilder &b, const Side &side, AxisSet along,
                      double outcast) const {
    AxisSet axes = side.numbers ? side.numbers->axes : 0;
    for (const Condition &condition : side.conditions)
      axes |= condition.part->axes;
    Type wide = b.getI64Type();
    Value numbers = side.numbers
                        ? b.cast(formulas.build(b, side.numbers, axes), wide)
                        : b.constant(RankedTensorType::get(
                                         sizesOf(formulas.shape, axes), wide),
                                     0);
    for (const Condition &condition : side.conditions) {
      Value part = formulas.build(b, condition.part, axes);
      bool isMask = condition.part->type.isInteger(1);
      if (isMask && condition.hiding == 0)
        numbers = b.select(part, numbers, outcast);
      else
        numbers = b.select(
            isMask ? part : b.compare(Predicate::EQ, part, condition.hiding),
            outcast, numbers);
    }
    return formulas.widen(b, numbers, axes,
                          1U << BatchAxis | 1U << HeadAxis | along);
  }

  AttentionOp op;
  ScoreFormulas &formulas;
  int64_t queryCount, keyCount;
  Band band;
  Side queries, keys;
  /// What is left of it.
  Formula bias;
  llvm::SmallPtrSet<Formula, 4> taken;
};

/// Once there is a gradient, the bias must stay for that anyway.
bool mayFoldBias(AttentionOp op) {
  return op.getBias() && !op->hasAttr(allQueriesAttrName) &&
         llvm::none_of(op.getLse().getUsers(), llvm::IsaPred<AttentionGradOp>);
}

bool foldBias(AttentionOp op, ScoreFormulas &formulas,
              PatternRewriter &rewriter) {
  for (double threshold : {absorbingBias, -HUGE_VAL}) {
    MaskAnalysis analysis(op, formulas, threshold);
    if (!analysis.hasGained())
      return false;
    if (threshold == absorbingBias && !analysis.showsDiagonal())
      continue;
    rewriter.modifyOpInPlace(op, [&] { analysis.rewrite(rewriter); });
    return true;
  }
  return false;
}

} // namespace

LogicalResult AttentionOp::canonicalize(AttentionOp op,
                                        PatternRewriter &rewriter) {
  if (!mayFoldBias(op))
    return failure();
  ScoreFormulas formulas(shapeOf(op.getBias()));
  if (!foldBias(op, formulas, rewriter))
    return failure();
  // The layers share their mask, whose known parts take long to compute.
  for (AttentionOp other : op->getBlock()->getOps<AttentionOp>())
    if (other != op && mayFoldBias(other) &&
        shapeOf(other.getBias()) == ArrayRef(formulas.shape))
      foldBias(other, formulas, rewriter);
  return success();
}

} // namespace epl::nn
