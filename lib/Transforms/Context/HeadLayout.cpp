#include "HeadLayout.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numeric>

using namespace mlir;

namespace epl::context {

using nn::Shape;

static Value pick(PartBuilder &b, Value table, Value indices, int64_t axis) {
  Shape shape(nn::shapeOf(table).take_front(axis));
  llvm::append_range(shape, nn::shapeOf(indices));
  llvm::append_range(shape, nn::shapeOf(table).drop_front(axis + 1));
  return b.create<nn::GatherOp>(nn::typeOf(table).clone(shape), table, indices,
                                axis, 0);
}

static Value pick(PartBuilder &b, Value table, ArrayRef<int64_t> indices,
                  int64_t axis) {
  auto type = RankedTensorType::get(std::ssize(indices), b.getI64Type());
  Value literal =
      b.create<nn::ConstantOp>(type, DenseElementsAttr::get(type, indices));
  return pick(b, table, literal, axis);
}

static Value iota(PartBuilder &b, ArrayRef<int64_t> shape,
                  ArrayRef<int64_t> steps) {
  return b.create<nn::IotaOp>(RankedTensorType::get(shape, b.getI64Type()),
                              steps);
}

/// The device's place among `count`, each of which has `stride` neighbours.
static Value placeAmong(PartBuilder &b, int64_t count, int64_t stride) {
  Value place = b.div(b.rank(), static_cast<double>(stride));
  Value rounds = b.div(place, static_cast<double>(count));
  return b.sub(place, b.mul(rounds, static_cast<double>(count)));
}

/// 0, 2n - 1, 1, 2n - 2, ...
static Shape zigzag(int64_t stripes) {
  Shape order;
  for (int64_t stripe = 0; stripe < stripes; ++stripe)
    order.append({stripe, 2 * stripes - 1 - stripe});
  return order;
}

HeadLayout::HeadLayout(Operation *attention, Split queries, Split keys)
    : queries(queries), keys(keys), devices(axisSizeAt(attention, contextAxis)),
      batch(nn::shapeOf(attention->getOperand(0))[0]),
      keyHeads(nn::shapeOf(attention->getOperand(1))[headDim]),
      group(nn::shapeOf(attention->getOperand(0))[headDim] / keyHeads),
      queryCount(nn::shapeOf(attention->getOperand(0))[rowDim]),
      keyCount(nn::shapeOf(attention->getOperand(1))[rowDim]),
      keyParts(std::gcd(batch * keyHeads, devices)),
      queryParts(std::gcd(group, devices / keyParts)),
      stripes(devices / keyParts / queryParts) {}

int64_t HeadLayout::blockRows() const {
  if (!dividesQueries())
    return queryCount;
  return llvm::divideCeilSigned(queries.partOf(queryCount) / queries.groups,
                                2 * stripes);
}

Value HeadLayout::spreadQueries(PartBuilder &b, Value part) const {
  Shape result{ownKeyHeads(), ownQueryHeads() * blockCount(), blockRows()};
  llvm::append_range(result, nn::shapeOf(part).drop_front(rowDim + 1));
  int64_t width = ShapedType::getNumElements(ArrayRef(result).drop_front(3));
  int64_t rows = queries.partOf(queryCount) / queries.groups;
  Part sent{part, queries, queryCount};
  if (dividesQueries()) {
    // Padding takes part in attention. Zeros add nothing to a key's gradient.
    rows = 2 * blockRows();
    part = b.resize(b.mask(sent, nn::Reduction::Sum), rowDim, queries.groups,
                    queries.groups * stripes * rows);
    part = b.reshape(part, {batch * keyHeads * group * queries.groups,
                            2 * stripes, blockRows() * width});
    part = pick(b, part, zigzag(stripes), 1);
    sent.size = blockCount() * blockRows();
    sent.split = Split::of(rowDim, sent.size, devices);
  }
  part = b.reshape(part, {keyParts, ownKeyHeads(), queryParts, ownQueryHeads(),
                          queries.groups, stripes, rows, width});
  part = b.transpose(part, {0, 2, 5, 1, 3, 4, 6, 7});
  sent.value = b.reshape(part, {devices, ownKeyHeads() * ownQueryHeads(),
                                queries.groups * rows, width});
  return b.reshape(b.exchange(sent, Split::of(0, devices, devices)), result);
}

Value HeadLayout::collectQueries(PartBuilder &b, Value own) const {
  Shape result{batch, keyHeads * group, queries.partOf(queryCount)};
  llvm::append_range(result, nn::shapeOf(own).drop_front(rowDim + 1));
  int64_t width = ShapedType::getNumElements(ArrayRef(result).drop_front(3));
  int64_t size = blockCount() * blockRows();
  Split to = dividesQueries() ? Split::of(rowDim, size, devices) : queries;
  int64_t rows = to.partOf(size) / queries.groups;
  own = b.reshape(own, {1, ownKeyHeads() * ownQueryHeads(), size, width});
  Value part = b.exchange({own, Split::of(0, devices, devices), devices}, to);
  part = b.reshape(part, {keyParts, queryParts, stripes, ownKeyHeads(),
                          ownQueryHeads(), queries.groups, rows, width});
  part = b.transpose(part, {0, 3, 1, 4, 5, 2, 6, 7});
  if (dividesQueries()) {
    part = b.reshape(part, {batch * keyHeads * group * queries.groups,
                            2 * stripes, blockRows() * width});
    part = pick(b, part, invertPermutationVector(zigzag(stripes)), 1);
    part = b.reshape(part, {batch, keyHeads * group,
                            queries.groups * stripes * rows, width});
    part = b.resize(part, rowDim, queries.groups, result[rowDim]);
  }
  return b.reshape(part, result);
}

Value HeadLayout::spreadKeys(PartBuilder &b, Value part) const {
  int64_t rows = keys.partOf(keyCount), width = nn::shapeOf(part).back();
  part = b.reshape(part, {keyParts, ownKeyHeads(), rows, width});
  if (sharers() > 1)
    part = b.broadcast(part, {keyParts, sharers(), ownKeyHeads(), rows, width},
                       {0, 2, 3, 4});
  part = b.reshape(part, {devices, ownKeyHeads(), rows, width});
  Value own =
      b.exchange({part, keys, keyCount}, Split::of(0, devices, devices));
  return b.reshape(own, {ownKeyHeads(), 1, keyCount, width});
}

Value HeadLayout::collectKeys(PartBuilder &b, Value own) const {
  int64_t rows = keys.partOf(keyCount), width = nn::shapeOf(own).back();
  own = b.reshape(own, {1, ownKeyHeads(), keyCount, width});
  Value part = b.exchange({own, Split::of(0, devices, devices), devices}, keys);
  if (sharers() > 1)
    part = b.sum(
        b.reshape(part, {keyParts, sharers(), ownKeyHeads(), rows, width}), 1);
  return b.reshape(part, {batch, keyHeads, rows, width});
}

Value HeadLayout::firstQueries(PartBuilder &b) const {
  Shape shape{devices, queries.groups, 2};
  Value runs = iota(b, shape,
                    {queries.partOf(queryCount) / queries.groups,
                     queryCount / queries.groups, 0});
  Value stripe = b.broadcast(placeAmong(b, stripes, 1), shape, {});
  Value isFirst = b.compare(nn::Predicate::EQ, b.indexAlong(shape, 2), 0.0);
  Value mirrored = b.sub(static_cast<double>(2 * stripes - 1), stripe);
  Value block = b.select(isFirst, stripe, mirrored);
  return b.reshape(b.add(runs, b.mul(block, static_cast<double>(blockRows()))),
                   blockCount());
}

/// Their numbers among all examples' heads.
Value HeadLayout::ownHeads(PartBuilder &b, bool ofQueries) const {
  Value first = b.mul(placeAmong(b, keyParts, sharers()),
                      static_cast<double>(ownKeyHeads()));
  if (!ofQueries)
    return b.add(b.indexAlong(ownKeyHeads(), 0), first);
  Value within = b.mul(placeAmong(b, queryParts, stripes),
                       static_cast<double>(ownQueryHeads()));
  first = b.add(b.mul(first, static_cast<double>(group)), within);
  return b.add(iota(b, {ownKeyHeads(), ownQueryHeads()}, {group, 1}), first);
}

Value HeadLayout::select(PartBuilder &b, Value source, ArrayRef<int64_t> dims,
                         ArrayRef<int64_t> shape, bool hasQueries) const {
  bool byHead = llvm::is_contained(dims, headDim),
       byExample = byHead || llvm::is_contained(dims, 0),
       byBlock =
           hasQueries && dividesQueries() && llvm::is_contained(dims, rowDim);
  // The dimensions of the scores along which it varies, which come last.
  Shape inner(dims);
  llvm::erase_if(inner, [](int64_t dim) { return dim < rowDim; });
  auto withInner = [&](Shape leading) {
    llvm::append_range(leading, nn::shapeOf(source).take_back(inner.size()));
    return leading;
  };
  auto beforeInner = [&](Shape leading, int64_t rank) {
    llvm::append_range(leading, llvm::seq(rank, rank + std::ssize(inner)));
    return leading;
  };

  if (byExample) {
    int64_t heads = byHead ? keyHeads * group : keyHeads;
    source = b.broadcast(source, withInner({batch, heads}),
                         beforeInner(Shape(dims.drop_back(inner.size())), 2));
    source = b.reshape(source, withInner({batch * heads}));
    source = pick(b, source, ownHeads(b, byHead), 0);
  }
  // Those of [key heads, query heads, blocks] that it has by now.
  Shape outer;
  std::array varies{byExample, byHead, byBlock};
  for (auto [dim, has] : llvm::enumerate(varies))
    if (has)
      outer.push_back(static_cast<int64_t>(dim));
  if (byBlock) {
    Shape blocks{blockCount(), blockRows()};
    Value firsts = b.broadcast(firstQueries(b), blocks, 0);
    Value rows = b.add(firsts, b.indexAlong(blocks, 1));
    rows = b.binary<nn::MinOp>(rows, static_cast<double>(queryCount - 1));
    source = pick(b, source, rows, std::ssize(outer) - 1);
  }

  Shape result{ownKeyHeads(), ownQueryHeads() * blockCount()};
  if (byHead || byBlock) {
    int64_t examples = byExample ? ownKeyHeads() : 1;
    source = b.broadcast(source,
                         withInner({examples, ownQueryHeads(), blockCount()}),
                         beforeInner(outer, 3));
    outer = byExample ? Shape{0, headDim} : Shape{headDim};
    source = b.reshape(
        source, withInner(Shape(ArrayRef(result).take_back(outer.size()))));
  }
  llvm::append_range(result, shape.drop_front(rowDim));
  if (hasQueries)
    result[rowDim] = blockRows();
  llvm::append_range(outer, inner);
  return b.broadcast(source, result, outer);
}

Value HeadLayout::describeBlocks(PartBuilder &b, Value heads) const {
  Shape shape{ownKeyHeads(), ownQueryHeads() * blockCount(), 2};
  Value firsts = b.broadcast(
      firstQueries(b), {ownKeyHeads(), ownQueryHeads(), blockCount(), 2}, 2);
  firsts = b.reshape(firsts, shape);
  Value isHead = b.compare(nn::Predicate::EQ, b.indexAlong(shape, 2), 0.0);
  heads = heads ? b.broadcast(heads, shape, {0, 1}) : b.like(firsts, 0);
  return b.select(isHead, heads, firsts);
}

} // namespace epl::context
