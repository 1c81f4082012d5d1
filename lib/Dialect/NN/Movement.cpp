// Broadcast, reshape, transpose, slice, pad and concat.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numeric>

using namespace mlir;

namespace epl::nn {

/// Folds a move of a uniform constant.
static OpFoldResult foldSplat(Attribute input, RankedTensorType type) {
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(input))
    return splat.resizeSplat(type);
  return {};
}

//===----------------------------------------------------------------------===//
// BroadcastOp
//===----------------------------------------------------------------------===//

LogicalResult BroadcastOp::verify() {
  if (failed(checkAxes(*this, "dimension", getDims(), getType().getRank())))
    return failure();
  Shape kept = llvm::map_to_vector(
      getDims(), [&](int64_t dim) { return getType().getDimSize(dim); });
  return checkShape(*this, "input", getInput(), kept);
}

IndexFactors BroadcastOp::getIndexFactors() {
  IndexFactors rule(*this);
  for (auto [from, to] : llvm::enumerate(getDims()))
    rule.add(FactorKind::Parallel, {operandDim(0, from), resultDim(to)});
  for (int64_t dim : otherDims(getType().getRank(), getDims()))
    rule.add(FactorKind::Parallel, {resultDim(dim)});
  return rule;
}

Value BroadcastOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.sum(grad, otherDims(getType().getRank(), getDims()));
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  if (getInput().getType() == getType())
    return getInput();
  return foldSplat(adaptor.getInput(), getType());
}

//===----------------------------------------------------------------------===//
// ReshapeOp
//===----------------------------------------------------------------------===//

LogicalResult ReshapeOp::verify() {
  if (countOf(getInput()) == countOf(getResult()))
    return success();
  return emitOpError() << "cannot turn " << countOf(getInput())
                       << " elements into " << countOf(getResult());
}

// Walks both shapes from the major end. Where they fall out of step, as from
// 6x4 to 4x6, only the leading common divisor corresponds.
IndexFactors ReshapeOp::getIndexFactors() {
  IndexFactors rule(*this);
  Shape from(shapeOf(getInput())), to(getType().getShape());
  int64_t in = 0, out = 0, doneIn = 1, doneOut = 1;
  while (true) {
    while (in < std::ssize(from) && from[in] == 1)
      ++in;
    while (out < std::ssize(to) && to[out] == 1)
      ++out;
    bool inputLeft = in < std::ssize(from), resultLeft = out < std::ssize(to);
    if (!inputLeft && !resultLeft)
      return rule;
    int64_t common = doneIn == doneOut ? std::gcd(from[in], to[out]) : 1;
    if (common > 1) {
      rule.add(FactorKind::Parallel, common,
               {operandDim(0, in), resultDim(out)});
      from[in] /= common;
      to[out] /= common;
      doneOut = doneIn *= common;
    } else if (doneIn <= doneOut) {
      rule.add(FactorKind::Whole, from[in], {operandDim(0, in)});
      doneIn *= std::exchange(from[in], 1);
    } else {
      rule.add(FactorKind::Whole, to[out], {resultDim(out)});
      doneOut *= std::exchange(to[out], 1);
    }
  }
}

Value ReshapeOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.reshape(grad, shapeOf(getInput()));
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  auto inner = getInput().getDefiningOp<ReshapeOp>();
  Value source = inner ? inner.getInput() : getInput();
  if (source.getType() == getType())
    return source;
  if (auto literal = dyn_cast_if_present<DenseElementsAttr>(adaptor.getInput()))
    return literal.reshape(getType());
  if (!inner)
    return {};
  getInputMutable().assign(source);
  return getResult();
}

//===----------------------------------------------------------------------===//
// TransposeOp
//===----------------------------------------------------------------------===//

LogicalResult TransposeOp::verify() {
  Shape sorted(getPermutation());
  llvm::sort(sorted);
  if (sorted != otherDims(rankOf(getInput()), {}))
    return emitOpError() << "needs a permutation of the input's "
                         << rankOf(getInput()) << " dimensions, not ["
                         << getPermutation() << "]";
  return checkShape(*this, "result", getResult(),
                    applyPermutation(shapeOf(getInput()), getPermutation()));
}

IndexFactors TransposeOp::getIndexFactors() {
  IndexFactors rule(*this);
  for (auto [to, from] : llvm::enumerate(getPermutation()))
    rule.add(FactorKind::Parallel, {operandDim(0, from), resultDim(to)});
  return rule;
}

Value TransposeOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.transpose(grad, invertPermutationVector(getPermutation()));
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (isIdentityPermutation(getPermutation()))
    return getInput();
  return foldSplat(adaptor.getInput(), getType());
}

LogicalResult TransposeOp::canonicalize(TransposeOp op,
                                        PatternRewriter &rewriter) {
  MathBuilder b(op, &rewriter);
  if (auto inner = op.getInput().getDefiningOp<TransposeOp>()) {
    Shape both = applyPermutation(inner.getPermutation(), op.getPermutation());
    rewriter.replaceOp(op, b.transpose(inner.getInput(), both));
    return success();
  }
  auto product = op.getInput().getDefiningOp<ContractOp>();
  if (!product || !product->hasOneUse())
    return failure();
  Equation letters = product.getLetters();
  std::string permuted;
  for (int64_t dim : op.getPermutation())
    permuted += letters.result[dim];
  b.follow(product);
  Value folded = b.contract({letters.lhs, letters.rhs, permuted},
                            product.getLhs(), product.getRhs());
  // Its precision among them.
  folded.getDefiningOp()->setDiscardableAttrs(
      product->getDiscardableAttrDictionary());
  rewriter.replaceOp(op, folded);
  return success();
}

//===----------------------------------------------------------------------===//
// SliceOp and PadOp
//===----------------------------------------------------------------------===//

template <typename Op>
static LogicalResult verifyPart(Op op, Value part, Value whole) {
  int64_t rank = rankOf(whole);
  if (rankOf(part) != rank)
    return op.emitOpError("must keep the input's rank");
  if (failed(checkList(op, "starts", op.getStarts(), rank, 0)) ||
      failed(checkList(op, "steps", op.getSteps(), rank, 1)))
    return failure();
  for (int64_t dim = 0; dim < rank; ++dim) {
    int64_t room = shapeOf(whole)[dim] - 1 - op.getStarts()[dim];
    if (room < 0 || shapeOf(part)[dim] - 1 > room / op.getSteps()[dim])
      return op.emitOpError() << "reaches beyond the " << shapeOf(whole)[dim]
                              << " elements of dimension " << dim;
  }
  return success();
}

/// A dimension divides where the part is all of it, or one of its equal tiles,
/// as the query is of a fused QKV product, or every n-th element, as a gate is
/// that alternates with its values.
template <typename Op>
static IndexFactors partFactors(Op op, bool isSlice) {
  IndexFactors rule(op);
  ArrayRef<int64_t> whole = shapeOf(op.getInput()), part = shapeOf(op);
  if (!isSlice)
    std::swap(whole, part);
  for (int64_t dim = 0; dim < std::ssize(whole); ++dim) {
    int64_t tile = part[dim], step = op.getSteps()[dim];
    if (step == 1 ? whole[dim] % tile != 0 || op.getStarts()[dim] % tile != 0
                  : whole[dim] != tile * step)
      continue;
    IndexFactors::Site inWhole = isSlice ? operandDim(0, dim) : resultDim(dim);
    if (step == 1 && whole[dim] > tile)
      rule.add(FactorKind::Whole, whole[dim] / tile, inWhole);
    rule.add(FactorKind::Parallel, tile, {operandDim(0, dim), resultDim(dim)});
    if (step > 1)
      rule.add(FactorKind::Whole, step, inWhole);
  }
  return rule;
}

template <typename Op>
static void shrinkStart(Op op, const Part &part) {
  if (op.getSteps()[part.resultDim] > 1)
    return;
  Shape starts(op.getStarts());
  starts[part.resultDim] /= part.devices;
  op.setStarts(starts);
}

LogicalResult SliceOp::verify() {
  return verifyPart(*this, getResult(), getInput());
}
LogicalResult PadOp::verify() {
  return verifyPart(*this, getInput(), getResult());
}

IndexFactors SliceOp::getIndexFactors() {
  return partFactors(*this, /*isSlice=*/true);
}
IndexFactors PadOp::getIndexFactors() {
  return partFactors(*this, /*isSlice=*/false);
}

void SliceOp::adaptToPart(MathBuilder &, const Part &part) {
  shrinkStart(*this, part);
}
void PadOp::adaptToPart(MathBuilder &, const Part &part) {
  shrinkStart(*this, part);
}

Value SliceOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.create<PadOp>(getInput().getType(), grad, getStarts(), getSteps());
}
Value PadOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.create<SliceOp>(getInput().getType(), grad, getStarts(), getSteps());
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  if (getInput().getType() == getType())
    return getInput();
  return foldSplat(adaptor.getInput(), getType());
}
OpFoldResult PadOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : OpFoldResult();
}

//===----------------------------------------------------------------------===//
// ConcatOp
//===----------------------------------------------------------------------===//

LogicalResult ConcatOp::verify() {
  auto axis = static_cast<int64_t>(getAxis());
  if (failed(checkAxes(*this, "axis", axis, getType().getRank())))
    return failure();
  Shape expected(getType().getShape());
  int64_t total = 0;
  for (Value input : getInputs()) {
    if (rankOf(input) == getType().getRank())
      expected[axis] = shapeOf(input)[axis];
    if (failed(checkShape(*this, "input", input, expected)))
      return failure();
    total += expected[axis];
  }
  expected[axis] = total;
  return checkShape(*this, "result", getResult(), expected);
}

IndexFactors ConcatOp::getIndexFactors() {
  int64_t axis = getAxis();
  IndexFactors rule = IndexFactors::alongAxis(*this, axis);
  if (!llvm::all_equal(getOperandTypes()))
    return rule;
  // Equal inputs are tiles, of each of which a device can hold its part.
  SmallVector<IndexFactors::Site> sites;
  for (unsigned input = 0; input < getNumOperands(); ++input)
    sites.push_back(operandDim(input, axis));
  sites.push_back(resultDim(axis));
  rule.add(FactorKind::Whole, getNumOperands(), {resultDim(axis)});
  rule.add(FactorKind::Parallel, sites);
  return rule;
}

Value ConcatOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  Shape starts(getType().getRank(), 0), steps(getType().getRank(), 1);
  for (Value earlier : getInputs().take_front(operand))
    starts[getAxis()] += shapeOf(earlier)[getAxis()];
  return b.create<SliceOp>(getOperand(operand).getType(), grad, starts, steps);
}

OpFoldResult ConcatOp::fold(FoldAdaptor) {
  return getNumOperands() == 1 ? getOperand(0) : OpFoldResult();
}

} // namespace epl::nn
