// Follows the indices of attention's scores through views, and back.

#include "ScoreFormula.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numeric>

using namespace mlir;

namespace epl::nn {

int64_t LinearIndex::at(const ScorePoint &point) const {
  return std::inner_product(steps.begin(), steps.end(), point.begin(), offset);
}

LinearIndex LinearIndex::plus(const LinearIndex &other, int64_t factor) const {
  LinearIndex sum{offset + factor * other.offset};
  for (int axis = 0; axis < scoreRank; ++axis)
    sum.steps[axis] = steps[axis] + factor * other.steps[axis];
  return sum;
}

AxisSet LinearIndex::axes() const {
  AxisSet set = 0;
  for (int axis = 0; axis < scoreRank; ++axis)
    set |= steps[axis] != 0 ? 1U << axis : 0;
  return set;
}

AxisSet ScoreView::axes() const { return position().axes(); }

LinearIndex ScoreView::position() const {
  LinearIndex flat;
  for (auto [along, size] : llvm::zip(index, shapeOf(tensor)))
    flat = along.plus(flat, size);
  return flat;
}

Shape sizesOf(ArrayRef<int64_t> shape, AxisSet axes) {
  Shape sizes;
  for (int axis = 0; axis < scoreRank; ++axis)
    if (axes & 1U << axis)
      sizes.push_back(shape[axis]);
  return sizes;
}

/// The axes that an index runs over, from the major one.
static Shape axesIn(const LinearIndex &index) {
  Shape axes;
  for (int axis = 0; axis < scoreRank; ++axis)
    if (index.steps[axis] != 0)
      axes.push_back(axis);
  llvm::sort(axes, [&](int64_t a, int64_t b) {
    return index.steps[a] > index.steps[b];
  });
  return axes;
}

bool isRegular(const ScoreView &view, ArrayRef<int64_t> shape) {
  ScorePoint last;
  llvm::transform(shape, last.begin(), [](int64_t size) { return size - 1; });
  for (auto [index, size] : llvm::zip(view.index, shapeOf(view.tensor))) {
    if (index.at(last) >= size)
      return false;
    Shape axes = axesIn(index);
    for (size_t at = 1; at < axes.size(); ++at)
      if (index.steps[axes[at - 1]] != index.steps[axes[at]] * shape[axes[at]])
        return false;
  }
  return true;
}

std::optional<ScoreView> sourceOf(const ScoreView &view,
                                  ArrayRef<int64_t> shape) {
  Operation *op = view.tensor.getDefiningOp();
  if (!isa_and_present<BroadcastOp, TransposeOp, SliceOp, ReshapeOp>(op))
    return std::nullopt;
  ScoreView source{op->getOperand(0), {}};
  source.index.resize(rankOf(source.tensor));
  if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    for (auto [from, to] : llvm::enumerate(broadcast.getDims()))
      source.index[from] = view.index[to];
  } else if (auto transpose = dyn_cast<TransposeOp>(op)) {
    for (auto [to, from] : llvm::enumerate(transpose.getPermutation()))
      source.index[from] = view.index[to];
  } else if (auto slice = dyn_cast<SliceOp>(op)) {
    for (auto [dim, index] : llvm::enumerate(view.index))
      source.index[dim] = LinearIndex{slice.getStarts()[dim]}.plus(
          index, slice.getSteps()[dim]);
  } else {
    // Each step is taken apart into digits. That is right unless their sums
    // carry, and then an index leaves its dimension.
    LinearIndex rest = view.position();
    for (auto [index, stride] : llvm::zip(
             source.index, computeSuffixProduct(shapeOf(source.tensor)))) {
      index.offset = rest.offset / stride;
      for (int axis = 0; axis < scoreRank; ++axis) {
        index.steps[axis] = rest.steps[axis] / stride;
        if (index.steps[axis] != 0 && rest.steps[axis] % stride != 0)
          return std::nullopt;
      }
      rest = rest.plus(index, -stride);
    }
  }
  return isRegular(source, shape) ? std::optional(source) : std::nullopt;
}

Value buildView(MathBuilder &b, const ScoreView &view,
                ArrayRef<int64_t> shape) {
  Shape starts, steps, sizes, order;
  for (const LinearIndex &index : view.index) {
    Shape axes = axesIn(index);
    starts.push_back(index.offset);
    steps.push_back(axes.empty() ? 1 : index.steps[axes.back()]);
    sizes.push_back(ShapedType::getNumElements(sizesOf(shape, index.axes())));
    order.append(axes);
  }
  Value part = b.createOrFold<SliceOp>(typeOf(view.tensor).clone(sizes),
                                       view.tensor, starts, steps);
  part = b.reshape(part, llvm::map_to_vector(
                             order, [&](int64_t axis) { return shape[axis]; }));
  Shape permutation = otherDims(std::ssize(order), {});
  llvm::sort(permutation,
             [&](int64_t x, int64_t y) { return order[x] < order[y]; });
  return b.transpose(part, permutation);
}

} // namespace epl::nn
