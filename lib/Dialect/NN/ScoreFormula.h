// One element of attention's bias, as a formula of its batch, head, query and
// key. Views vanish from it, so it shows which axes each part varies along.

#ifndef EPL_LIB_DIALECT_NN_SCOREFORMULA_H
#define EPL_LIB_DIALECT_NN_SCOREFORMULA_H

#include "KnownValues.h"
#include "epl/Dialect/NN/MathBuilder.h"

#include <array>
#include <deque>
#include <map>

namespace epl::nn {

enum ScoreAxis : uint8_t { BatchAxis, HeadAxis, QueryAxis, KeyAxis };
inline constexpr int scoreRank = 4;
/// A number for each axis.
using ScorePoint = std::array<int64_t, scoreRank>;
/// A bit for each axis.
using AxisSet = unsigned;
inline constexpr AxisSet alongQueries = 1U << QueryAxis,
                         alongKeys = 1U << KeyAxis,
                         alongBoth = alongQueries | alongKeys;

/// offset + steps . point
struct LinearIndex {
  auto operator<=>(const LinearIndex &) const = default;
  int64_t at(const ScorePoint &point) const;
  /// This, plus `factor` times the other.
  LinearIndex plus(const LinearIndex &other, int64_t factor = 1) const;
  AxisSet axes() const;

  int64_t offset = 0;
  ScorePoint steps{};
};

/// The element of a tensor that belongs to each score.
struct ScoreView {
  AxisSet axes() const;
  /// Its row-major number.
  LinearIndex position() const;

  mlir::Value tensor;
  llvm::SmallVector<LinearIndex, 4> index;
};

struct ScoreFormula {
  /// Only for a formula that `isKnown`.
  std::optional<double> at(const ScorePoint &point) const;

  mlir::Type type;
  AxisSet axes = 0;
  /// It can be computed now. If `isDiagonal`, from key - query alone.
  bool isKnown = false, isDiagonal = false;
  /// The value, if that is the same everywhere or linear in the axes.
  std::optional<double> constant;
  std::optional<LinearIndex> linear;
  /// A tensor that holds the formula's values, if there is one.
  ScoreView view;
  /// A table of the values, if they are known but follow no rule.
  const Elements *elements = nullptr;
  LinearIndex position;
  /// The elementwise operation that computes it, unless it is a leaf.
  mlir::Operation *op = nullptr;
  llvm::SmallVector<const ScoreFormula *, 3> operands;
  /// Counts a shared operand each time, so it bounds any walk.
  int64_t size = 1;
};

/// Makes and owns the formulas over one shape of scores.
class ScoreFormulas {
public:
  explicit ScoreFormulas(llvm::ArrayRef<int64_t> shape) : shape(shape) {}

  /// Of a tensor with the scores' shape.
  const ScoreFormula *parse(mlir::Value tensor);
  /// A vector along one axis.
  const ScoreFormula *literal(Elements elements, ScoreAxis axis,
                              mlir::Type type);
  /// Simplifies a formula, given that its `part` has this value.
  const ScoreFormula *assume(const ScoreFormula *formula,
                             const ScoreFormula *part, double value);
  /// Builds a tensor with a dimension for each of `axes`, which must include
  /// the formula's.
  mlir::Value build(MathBuilder &b, const ScoreFormula *formula,
                    AxisSet axes) const;
  /// Broadcasts such a tensor to more axes.
  mlir::Value widen(MathBuilder &b, mlir::Value tensor, AxisSet from,
                    AxisSet to) const;

  const Shape shape;

private:
  const ScoreFormula *parse(ScoreView view, int depth);
  const ScoreFormula *leaf(const ScoreView &view);
  const ScoreFormula *constant(mlir::Type type, double value);
  const ScoreFormula *apply(mlir::Operation *op,
                            llvm::ArrayRef<const ScoreFormula *> operands,
                            const ScoreView &view = {});
  const ScoreFormula *keep(ScoreFormula formula);

  std::deque<ScoreFormula> formulas;
  std::deque<Elements> literals;
  std::map<std::pair<void *, std::vector<LinearIndex>>, const ScoreFormula *>
      parsed;
  KnownValues known;
};

// ScoreViews.cpp

/// The sizes of some axes of the scores.
Shape sizesOf(llvm::ArrayRef<int64_t> shape, AxisSet axes);
/// The same elements in the operand of the view's tensor, if that is a view.
std::optional<ScoreView> sourceOf(const ScoreView &view,
                                  llvm::ArrayRef<int64_t> shape);
/// Whether `buildView` can take the elements by a slice.
bool isRegular(const ScoreView &view, llvm::ArrayRef<int64_t> shape);
/// Builds a tensor with a dimension for each of the view's axes.
mlir::Value buildView(MathBuilder &b, const ScoreView &view,
                      llvm::ArrayRef<int64_t> shape);

} // namespace epl::nn

#endif // EPL_LIB_DIALECT_NN_SCOREFORMULA_H
