#include "KnownValues.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace epl::nn {

using Element = std::optional<double>;
using Inputs = ArrayRef<const Elements *>;

/// Rounds a float. An integer that would wrap, or lose bits, is unknown.
static Element fitTo(Type element, double value) {
  if (element.isF32())
    return static_cast<float>(value);
  if (element.isInteger(1))
    return value != 0;
  double limit = element.isInteger(32) ? 0x1p31 : 0x1p53;
  if (!element.isInteger() || !(std::abs(value) < limit))
    return std::nullopt;
  return std::trunc(value);
}

static bool holds(Predicate predicate, double lhs, double rhs) {
  switch (predicate) {
  case Predicate::EQ:
    return lhs == rhs;
  case Predicate::NE:
    return lhs != rhs;
  case Predicate::LT:
    return lhs < rhs;
  case Predicate::LE:
    return lhs <= rhs;
  case Predicate::GT:
    return lhs > rhs;
  case Predicate::GE:
    return lhs >= rhs;
  }
  llvm_unreachable("unknown predicate");
}

Element applyToElement(Operation *op, ArrayRef<double> operands) {
  Type element = elementTypeOf(op->getResult(0));
  double x = operands.front(), y = operands.back();
  auto bits = [](double value) { return static_cast<int64_t>(value); };
  bool isUnordered = std::isunordered(x, y);
  Element exact =
      llvm::TypeSwitch<Operation *, Element>(op)
          .Case(
              [&](CompareOp test) { return holds(test.getPredicate(), x, y); })
          .Case([&](SelectOp) { return x != 0 ? operands[1] : y; })
          .Case<CastOp, DetachOp>([&](auto) { return x; })
          .Case([&](AddOp) { return x + y; })
          .Case([&](SubOp) { return x - y; })
          .Case([&](MulOp) { return x * y; })
          .Case([&](DivOp) -> double {
            if (!element.isInteger())
              return x / y;
            int64_t quotient = y == 0 ? 0 : bits(x) / bits(y);
            return quotient;
          })
          .Case([&](NegOp) { return -x; })
          .Case([&](AbsOp) { return std::abs(x); })
          .Case([&](FloorOp) { return std::floor(x); })
          .Case([&](MaxOp) { return isUnordered ? x + y : std::max(x, y); })
          .Case([&](MinOp) { return isUnordered ? x + y : std::min(x, y); })
          .Case([&](AndOp) { return bits(x) & bits(y); })
          .Case([&](OrOp) { return bits(x) | bits(y); })
          .Case([&](XorOp) { return bits(x) ^ bits(y); })
          .Case([&](NotOp) { return element.isInteger(1) ? 1 - x : -1 - x; })
          .Case([&](LogOp) {
            return x == 0 || x == 1 ? Element(std::log(x)) : std::nullopt;
          })
          .Default([](Operation *) { return std::nullopt; });
  return exact ? fitTo(element, *exact) : std::nullopt;
}

static Element numberOf(const APInt &value, Type element) {
  return fitTo(element, static_cast<double>(value.getSExtValue()));
}

Element uniformElement(Value tensor) {
  auto constant = tensor.getDefiningOp<ConstantOp>();
  if (!constant || !constant.getValue().isSplat())
    return std::nullopt;
  if (isFloat(tensor))
    return splatValue(tensor);
  return numberOf(constant.getValue().getSplatValue<APInt>(),
                  elementTypeOf(tensor));
}

/// Calls `visit` with `offset + index . steps` for each index of `shape`, in
/// row-major order.
static void forEachPosition(ArrayRef<int64_t> shape, ArrayRef<int64_t> steps,
                            int64_t offset, function_ref<void(int64_t)> visit) {
  if (shape.empty())
    return visit(offset);
  for (int64_t index = 0; index < shape.front(); ++index)
    forEachPosition(shape.drop_front(), steps.drop_front(),
                    offset + index * steps.front(), visit);
}

/// Visits the positions in `whole` that a slice takes, or that a pad fills.
template <typename Op>
static void forEachInPart(Op op, Value part, Value whole,
                          function_ref<void(int64_t)> visit) {
  Shape strides = computeSuffixProduct(shapeOf(whole));
  forEachPosition(shapeOf(part), computeElementwiseMul(strides, op.getSteps()),
                  linearize(op.getStarts(), strides), visit);
}

/// The result of an operation that only moves elements, or nothing.
static Elements moveElements(Operation *op, Inputs inputs) {
  Value result = op->getResult(0), input = op->getOperand(0);
  ArrayRef<int64_t> shape = shapeOf(result);
  Shape strides = computeSuffixProduct(shapeOf(input));
  const Elements &source = *inputs.front();
  Elements moved;
  auto take = [&](int64_t position) { moved.push_back(source[position]); };
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](ReshapeOp) { moved = source; })
      .Case([&](BroadcastOp broadcast) {
        Shape steps(shape.size(), 0);
        for (auto [dim, stride] : llvm::zip(broadcast.getDims(), strides))
          steps[dim] = stride;
        forEachPosition(shape, steps, 0, take);
      })
      .Case([&](TransposeOp transpose) {
        forEachPosition(shape,
                        applyPermutation(strides, transpose.getPermutation()),
                        0, take);
      })
      .Case([&](SliceOp slice) { forEachInPart(slice, result, input, take); })
      .Case([&](PadOp pad) {
        moved.resize(countOf(result));
        auto next = source.begin();
        forEachInPart(pad, input, result,
                      [&](int64_t position) { moved[position] = *next++; });
      })
      .Case([&](ConcatOp concat) {
        int64_t runs =
            ShapedType::getNumElements(shape.take_front(concat.getAxis()));
        for (int64_t run = 0; run < runs; ++run)
          for (const Elements *part : inputs) {
            size_t length = part->size() / runs;
            llvm::append_range(moved,
                               ArrayRef(*part).slice(run * length, length));
          }
      });
  return moved;
}

/// Nothing where an index is out of range, since that must fail the job.
static Elements gatherElements(GatherOp op, const Elements &table,
                               const Elements &indices) {
  ArrayRef<int64_t> shape = shapeOf(op.getInput());
  int64_t size = shape[op.getAxis()];
  int64_t batches = ShapedType::getNumElements(shape.take_front(op.getBatch()));
  int64_t tables = ShapedType::getNumElements(shape.take_front(op.getAxis()));
  int64_t entry = std::ssize(table) / tables / size;
  int64_t picks = std::ssize(indices) / batches;
  Elements taken;
  for (int64_t each = 0; each < tables; ++each) {
    int64_t batch = each / (tables / batches);
    for (double index : ArrayRef(indices).slice(batch * picks, picks)) {
      if (index < 0 || index >= static_cast<double>(size))
        return {};
      int64_t start = (each * size + static_cast<int64_t>(index)) * entry;
      llvm::append_range(taken, ArrayRef(table).slice(start, entry));
    }
  }
  return taken;
}

/// Of integers only: a sum of floats depends on its order.
static Elements scanElements(ScanOp op, Elements sums) {
  if (isFloat(op))
    return {};
  int64_t size = shapeOf(op)[op.getAxis()];
  int64_t stride = computeSuffixProduct(shapeOf(op))[op.getAxis()];
  // Reversing all elements reverses every dimension.
  if (op.getReverse())
    std::ranges::reverse(sums);
  for (int64_t at = 0; at < std::ssize(sums); ++at) {
    if (at / stride % size == 0)
      continue;
    Element sum = fitTo(elementTypeOf(op), sums[at] + sums[at - stride]);
    if (!sum)
      return {};
    sums[at] = *sum;
  }
  if (op.getReverse())
    std::ranges::reverse(sums);
  return sums;
}

/// An element that is unknown is left out, which the caller sees by the count.
static Elements computeElements(Operation *op, Inputs inputs) {
  Value result = op->getResult(0);
  Type type = elementTypeOf(result);
  Elements elements;
  auto append = [&](Element element) {
    if (element)
      elements.push_back(*element);
  };
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    if (type.isF32())
      llvm::append_range(elements, constant.getValue().getValues<float>());
    else
      for (const APInt &value : constant.getValue().getValues<APInt>())
        append(numberOf(value, type));
  } else if (auto iota = dyn_cast<IotaOp>(op)) {
    constexpr int64_t maxStep = int64_t{1} << 32; // Sums then cannot overflow.
    if (llvm::all_of(iota.getSteps(),
                     [](int64_t step) { return std::abs(step) <= maxStep; }))
      forEachPosition(shapeOf(result), iota.getSteps(), 0, [&](int64_t value) {
        append(fitTo(type, static_cast<double>(value)));
      });
  } else if (op->hasTrait<PerElement>()) {
    SmallVector<double, 3> operands(inputs.size());
    for (size_t at = 0; at < inputs.front()->size(); ++at) {
      for (auto [operand, input] : llvm::zip(operands, inputs))
        operand = (*input)[at];
      append(applyToElement(op, operands));
    }
  } else if (auto gather = dyn_cast<GatherOp>(op)) {
    return gatherElements(gather, *inputs[0], *inputs[1]);
  } else if (auto scan = dyn_cast<ScanOp>(op)) {
    return scanElements(scan, *inputs[0]);
  } else {
    return moveElements(op, inputs);
  }
  return elements;
}

static bool isComputable(Operation *op) {
  return op->hasTrait<PerElement>() ||
         isa<ConstantOp, IotaOp, GatherOp, ScanOp, ReshapeOp, BroadcastOp,
             TransposeOp, SliceOp, PadOp, ConcatOp>(op);
}

const Elements *KnownValues::find(Value tensor, int depth) {
  constexpr int maxDepth = 64;
  constexpr int64_t maxComputed = 1 << 22;
  if (auto found = tensors.find(tensor); found != tensors.end())
    return found->second.get();
  tensors[tensor] = nullptr;
  Operation *op = tensor.getDefiningOp();
  if (!op || !isComputable(op) || depth > maxDepth)
    return nullptr;
  // A literal's elements are in the program already, however many they are.
  auto literal = dyn_cast<ConstantOp>(op);
  if (countOf(tensor) > maxComputed &&
      (!literal || literal.getValue().isSplat()))
    return nullptr;

  SmallVector<const Elements *> inputs;
  for (Value operand : op->getOperands())
    if (!inputs.emplace_back(find(operand, depth + 1)))
      return nullptr;
  Elements elements = computeElements(op, inputs);
  if (std::ssize(elements) != countOf(tensor))
    return nullptr;
  return (tensors[tensor] = std::make_unique<Elements>(std::move(elements)))
      .get();
}

} // namespace epl::nn
