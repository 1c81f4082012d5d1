#include "SequenceSplit.h"

#include "../Partition/Parts.h"

#include <numeric>

using namespace mlir;

namespace epl::context {

static RankedTensorType withSize(RankedTensorType type, int64_t dim,
                                 int64_t size) {
  nn::Shape shape(type.getShape());
  shape[dim] = size;
  return type.clone(shape);
}

Split Split::of(int64_t dim, int64_t size, int64_t devices, int64_t groups) {
  int64_t length = size / groups, run = llvm::divideCeilSigned(length, devices);
  int64_t common = std::gcd(length, run);
  return {dim, groups, length / common, run / common};
}

PartBuilder::PartBuilder(Operation *op)
    : MathBuilder(op), devices(axisSizeAt(op, contextAxis)) {}

PartBuilder::PartBuilder(Value value) : PartBuilder(value.getDefiningOp()) {
  setInsertionPointAfterValue(value);
}

Value PartBuilder::rank() { return rankAlong(*this, contextAxis); }

Value PartBuilder::resize(Value tensor, int64_t dim, int64_t groups,
                          int64_t size) {
  RankedTensorType type = nn::typeOf(tensor);
  int64_t before = type.getDimSize(dim);
  if (size == before)
    return tensor;
  nn::Shape shape(type.getShape());
  shape[dim] /= groups;
  shape.insert(shape.begin() + dim, groups);
  Value grouped = reshape(tensor, shape);
  shape[dim + 1] = size / groups;
  nn::Shape starts(shape.size(), 0), steps(shape.size(), 1);
  Value resized;
  if (size > before)
    resized = create<nn::PadOp>(type.clone(shape), grouped, starts, steps);
  else
    resized = create<nn::SliceOp>(type.clone(shape), grouped, starts, steps);
  return reshape(resized, withSize(type, dim, size).getShape());
}

Value PartBuilder::shard(Value whole, Split split) {
  int64_t own = split.partOf(nn::shapeOf(whole)[split.dim]);
  Value padded = resize(whole, split.dim, split.groups, own * devices);
  return create<ShardOp>(withSize(nn::typeOf(whole), split.dim, own),
                         contextAxis, padded, split.dim, split.groups);
}

Value PartBuilder::gather(const Part &part) {
  auto [value, split, size] = part;
  Value padded = create<AllGatherOp>(
      withSize(nn::typeOf(value), split.dim, split.partOf(size) * devices),
      contextAxis, value, split.dim, split.groups);
  return resize(padded, split.dim, split.groups, size);
}

Value PartBuilder::exchange(const Part &part, Split to) {
  auto [value, from, size] = part;
  int64_t own = to.partOf(nn::shapeOf(value)[to.dim]);
  RankedTensorType type = withSize(withSize(nn::typeOf(value), to.dim, own),
                                   from.dim, from.partOf(size) * devices);
  Value sent = resize(value, to.dim, to.groups, own * devices);
  Value padded = create<AllToAllOp>(type, contextAxis, sent, from.dim,
                                    from.groups, to.dim, to.groups);
  return resize(padded, from.dim, from.groups, size);
}

Value PartBuilder::mask(const Part &part, nn::Reduction reduction) {
  auto [value, split, size] = part;
  if (!split.isPadded(devices))
    return value;
  int64_t own = split.partOf(size), run = own / split.groups,
          length = size / split.groups;
  Value first = mul(rank(), static_cast<double>(run));
  Value index = add(indexAlong({split.groups, run}, 1), first);
  Value real = compare(nn::Predicate::LT, index, static_cast<double>(length));
  real = broadcast(reshape(real, own), nn::shapeOf(value), split.dim);
  return select(real, value, identity(value, reduction));
}

} // namespace epl::context
