#include "ScoreFormula.h"

#include <cmath>

using namespace mlir;

namespace epl::nn {

using Formula = const ScoreFormula *;

std::optional<double> ScoreFormula::at(const ScorePoint &point) const {
  if (constant)
    return constant;
  if (linear)
    return linear->at(point);
  if (elements)
    return (*elements)[position.at(point)];
  SmallVector<double, 3> values;
  for (Formula operand : operands) {
    std::optional<double> value = operand->at(point);
    if (!value)
      return std::nullopt;
    values.push_back(*value);
  }
  return applyToElement(op, values);
}

/// Whether `holds` does at every point of these axes.
template <typename Test>
static bool holdsEverywhere(ArrayRef<int64_t> shape, AxisSet axes, Test holds) {
  ScorePoint point{};
  while (holds(point)) {
    int axis = scoreRank - 1;
    for (; axis >= 0; point[axis--] = 0)
      if ((axes & 1U << axis) && ++point[axis] < shape[axis])
        break;
    if (axis < 0)
      return true;
  }
  return false;
}

/// Up to here, every element type but i1 computes with integers exactly.
constexpr double maxLinear = 1 << 24;

static bool isSmallInteger(double value) {
  return std::abs(value) < maxLinear && value == std::trunc(value);
}

static bool staysSmall(const LinearIndex &linear, ArrayRef<int64_t> shape) {
  double reach = std::abs(static_cast<double>(linear.offset));
  for (auto [step, size] : llvm::zip(linear.steps, shape))
    reach +=
        std::abs(static_cast<double>(step) * static_cast<double>(size - 1));
  return reach < maxLinear;
}

static bool isDiagonal(const LinearIndex &linear) {
  return (linear.axes() & ~alongBoth) == 0 &&
         linear.steps[QueryAxis] == -linear.steps[KeyAxis];
}

static std::optional<LinearIndex> linearOf(Operation *op,
                                           ArrayRef<Formula> operands) {
  std::optional<LinearIndex> x = operands.front()->linear,
                             y = operands.back()->linear;
  if (!x || !y)
    return std::nullopt;
  if (isa<AddOp, SubOp>(op))
    return x->plus(*y, isa<AddOp>(op) ? 1 : -1);
  if (isa<NegOp, CastOp>(op))
    return LinearIndex().plus(*x, isa<CastOp>(op) ? 1 : -1);
  if (!isa<MulOp>(op) || (x->axes() != 0 && y->axes() != 0))
    return std::nullopt;
  return x->axes() == 0 ? LinearIndex().plus(*y, x->offset)
                        : LinearIndex().plus(*x, y->offset);
}

/// The line through a table's first elements, if all others lie on it.
static std::optional<LinearIndex> fitLine(const ScoreFormula &table,
                                          ArrayRef<int64_t> shape) {
  double first = *table.at({});
  if (!isSmallInteger(first))
    return std::nullopt;
  LinearIndex line{static_cast<int64_t>(first)};
  for (int axis = 0; axis < scoreRank; ++axis) {
    ScorePoint next{};
    next[axis] = 1;
    double step = *table.at(next) - first;
    if (!isSmallInteger(step))
      return std::nullopt;
    line.steps[axis] = static_cast<int64_t>(step);
  }
  bool fits = holdsEverywhere(shape, table.axes, [&](const ScorePoint &point) {
    return table.at(point) == static_cast<double>(line.at(point));
  });
  return fits ? std::optional(line) : std::nullopt;
}

Formula ScoreFormulas::keep(ScoreFormula formula) {
  if (formula.linear &&
      (formula.type.isInteger(1) || !staysSmall(*formula.linear, shape)))
    formula.linear.reset();
  if (formula.linear && formula.linear->axes() == 0)
    return constant(formula.type, formula.linear->offset);
  formula.isKnown |= formula.linear.has_value();
  formula.isDiagonal |= formula.linear && isDiagonal(*formula.linear);
  return &formulas.emplace_back(std::move(formula));
}

Formula ScoreFormulas::constant(Type type, double value) {
  ScoreFormula &formula = formulas.emplace_back();
  formula.type = type;
  formula.constant = value;
  formula.isKnown = formula.isDiagonal = true;
  if (isSmallInteger(value))
    formula.linear = {static_cast<int64_t>(value)};
  return &formula;
}

Formula ScoreFormulas::literal(Elements elements, ScoreAxis axis, Type type) {
  ScoreFormula formula;
  formula.type = type;
  formula.axes = 1U << axis;
  formula.isKnown = true;
  formula.elements = &literals.emplace_back(std::move(elements));
  formula.position.steps[axis] = 1;
  return keep(std::move(formula));
}

Formula ScoreFormulas::leaf(const ScoreView &view) {
  ScoreFormula formula;
  formula.type = elementTypeOf(view.tensor);
  if (std::optional<double> value = uniformElement(view.tensor))
    return constant(formula.type, *value);
  formula.view = view;
  formula.axes = view.axes();
  if (auto iota = view.tensor.getDefiningOp<IotaOp>();
      iota && llvm::all_of(iota.getSteps(), isSmallInteger)) {
    formula.linear.emplace();
    for (auto [index, step] : llvm::zip(view.index, iota.getSteps()))
      formula.linear = formula.linear->plus(index, step);
    return keep(std::move(formula));
  }
  formula.elements = known.find(view.tensor);
  if (!formula.elements)
    return keep(std::move(formula));

  formula.isKnown = true;
  formula.position = view.position();
  // Models expand position ids over the batch before they compute on them.
  for (int axis = 0; axis < scoreRank; ++axis) {
    ScoreView first = formula.view;
    for (LinearIndex &index : first.index)
      index.steps[axis] = 0;
    LinearIndex position = first.position();
    if (position == formula.position || !isRegular(first, shape) ||
        !holdsEverywhere(shape, formula.axes, [&](const ScorePoint &point) {
          return formula.at(point) == (*formula.elements)[position.at(point)];
        }))
      continue;
    formula.view = first;
    formula.position = position;
    formula.axes = position.axes();
  }
  if (formula.axes == 0)
    return constant(formula.type, *formula.at({}));
  formula.linear = fitLine(formula, shape);
  return keep(std::move(formula));
}

/// The operand that is also the result, if one constant decides that.
static Formula decidingOperand(Operation *op, ArrayRef<Formula> operands) {
  if (isa<SelectOp>(op)) {
    if (std::optional<double> mask = operands[0]->constant)
      return operands[*mask != 0 ? 1 : 2];
    bool agree =
        operands[1]->constant && operands[1]->constant == operands[2]->constant;
    return agree ? operands[1] : nullptr;
  }
  if (!isa<AndOp, OrOp, AddOp, MulOp, MinOp>(op))
    return nullptr;
  for (int side : {0, 1}) {
    Formula own = operands[side], other = operands[1 - side];
    if (!own->constant)
      continue;
    double value = *own->constant;
    bool isFinite =
        other->type.isInteger() || (isa_and_present<CastOp>(other->op) &&
                                    other->operands[0]->type.isInteger());
    if (isa<AndOp, OrOp>(op) && own->type.isInteger(1))
      return (value != 0) == isa<OrOp>(op) ? own : other;
    if ((isa<AddOp>(op) && value == 0) || (isa<MulOp>(op) && value == 1))
      return other;
    if ((isa<AddOp, MinOp>(op) && value == -HUGE_VAL) ||
        (isa<MulOp>(op) && value == 0 && isFinite))
      return own;
  }
  return nullptr;
}

Formula ScoreFormulas::apply(Operation *op, ArrayRef<Formula> operands,
                             const ScoreView &view) {
  if (Formula decided = decidingOperand(op, operands))
    return decided;
  ScoreFormula formula;
  formula.type = elementTypeOf(op->getResult(0));
  formula.op = op;
  formula.operands.assign(operands.begin(), operands.end());
  formula.isKnown = formula.isDiagonal = true;
  for (Formula operand : operands) {
    formula.axes |= operand->axes;
    formula.size += operand->size;
    formula.isKnown &= operand->isKnown;
    formula.isDiagonal &= operand->isDiagonal;
  }
  if (formula.isKnown && formula.axes == 0)
    if (std::optional<double> value = formula.at({}))
      return constant(formula.type, *value);
  if (isa<CompareOp>(op) && operands[0]->linear && operands[1]->linear)
    formula.isDiagonal =
        isDiagonal(operands[0]->linear->plus(*operands[1]->linear, -1));
  formula.linear = linearOf(op, operands);
  if (view.tensor && view.axes() == formula.axes)
    formula.view = view;
  return keep(std::move(formula));
}

Formula ScoreFormulas::parse(Value tensor) {
  ScoreView view{tensor, SmallVector<LinearIndex, 4>(scoreRank)};
  for (int axis = 0; axis < scoreRank; ++axis)
    view.index[axis].steps[axis] = shape[axis] > 1 ? 1 : 0;
  return parse(std::move(view), 0);
}

Formula ScoreFormulas::parse(ScoreView view, int depth) {
  constexpr int maxDepth = 32, maxSize = 256;
  while (std::optional<ScoreView> source = sourceOf(view, shape))
    view = *source;
  Formula &formula = parsed[{view.tensor.getAsOpaquePointer(),
                             {view.index.begin(), view.index.end()}}];
  if (formula)
    return formula;

  // Vectors are cheap to compute, and squares are not.
  Operation *op = view.tensor.getDefiningOp();
  bool isVector = (view.axes() & alongBoth) != alongBoth;
  if (!op || !op->hasTrait<PerElement>() || depth > maxDepth ||
      (isVector && known.find(view.tensor)))
    return formula = leaf(view);
  SmallVector<Formula, 3> operands;
  for (Value operand : op->getOperands())
    operands.push_back(parse({operand, view.index}, depth + 1));
  Formula applied = apply(op, operands, view);
  return formula = applied->size <= maxSize ? applied : leaf(view);
}

Formula ScoreFormulas::assume(Formula formula, Formula part, double value) {
  if (formula == part)
    return constant(part->type, value);
  auto operands = llvm::map_to_vector<3>(formula->operands, [&](Formula each) {
    return assume(each, part, value);
  });
  return operands == formula->operands ? formula : apply(formula->op, operands);
}

Value ScoreFormulas::widen(MathBuilder &b, Value tensor, AxisSet from,
                           AxisSet to) const {
  Shape dims;
  for (int axis = 0; axis < scoreRank; ++axis)
    if (from & 1U << axis)
      dims.push_back(llvm::popcount(to & ((1U << axis) - 1)));
  return b.broadcast(tensor, sizesOf(shape, to), dims);
}

Value ScoreFormulas::build(MathBuilder &b, Formula formula,
                           AxisSet axes) const {
  auto type =
      RankedTensorType::get(sizesOf(shape, formula->axes), formula->type);
  Value own;
  if (formula->constant) {
    own = b.constant(type, *formula->constant);
  } else if (formula->view.tensor) {
    own = buildView(b, formula->view, shape);
  } else if (formula->elements) {
    SmallVector<int64_t> numbers(formula->elements->begin(),
                                 formula->elements->end());
    own = b.create<ConstantOp>(type,
                               DenseElementsAttr::get(type, ArrayRef(numbers)));
  } else {
    SmallVector<Value> operands;
    for (Formula operand : formula->operands)
      operands.push_back(build(b, operand, formula->axes));
    Operation *copy = formula->op->clone();
    copy->setOperands(operands);
    own = copy->getResult(0);
    own.setType(type);
    b.insert(copy);
  }
  return widen(b, own, formula->axes, axes);
}

} // namespace epl::nn
