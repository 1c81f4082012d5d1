// An embedding's gradient adds a row for each token to the table. Sorted by
// their indices, the rows fall into chunks that can be added at the same time:
// an index belongs to the chunk in which it first occurs. What a chunk has of
// an earlier chunk's index is summed, and those sums are added in the same way,
// until one chunk is left. No atomics are needed, so the order is fixed.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SORTSCATTERS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// The rows that one thread adds in turn.
constexpr int64_t chunkLength = 32;
/// With fewer rows, one thread may as well add them all.
constexpr int64_t minRows = 256;
/// Sorting compares all pairs, so more rows than this are sorted in parts.
constexpr int64_t maxSortedRows = 32768;

using nn::Predicate;

class Sorter {
public:
  explicit Sorter(nn::ScatterAddOp op) : b(op), op(op) {}

  Value build() {
    int64_t count = nn::countOf(op.getIndices()),
            columns = nn::countOf(op.getInput()) / count;
    Value checked =
        b.create<nn::InRangeOp>(op.getIndices().getType(), "index",
                                op.getIndices(), nn::shapeOf(op)[0]);
    Value indices = b.reshape(b.cast(checked, b.getI32Type()), count);
    Value rows = b.reshape(op.getInput(), {count, columns});
    for (int64_t start = 0; start < count; start += maxSortedRows) {
      int64_t length = std::min(maxSortedRows, count - start);
      Value own =
          b.createOrFold<nn::SliceOp>(nn::typeOf(indices).clone(length),
                                      indices, nn::Shape{start}, nn::Shape{1});
      Value order = sortedOrder(own);
      addRounds(gather(own, order), rows,
                b.add(order, static_cast<double>(start)));
    }
    return b.create<fused::ScatterRowsOp>(op.getType(), roundRows,
                                          roundIndices);
  }

private:
  Value gather(Value table, Value indices) {
    nn::Shape shape(nn::shapeOf(indices));
    llvm::append_range(shape, nn::shapeOf(table).drop_front());
    auto entries = b.create<nn::GatherOp>(nn::typeOf(table).clone(shape), table,
                                          indices, 0, 0);
    entries->setDiscardableAttr(inRangeAttrName, b.getUnitAttr());
    return entries;
  }

  Value iota(ArrayRef<int64_t> shape, ArrayRef<int64_t> steps) {
    return b.create<nn::IotaOp>(RankedTensorType::get(shape, b.getI32Type()),
                                steps);
  }

  /// The positions of the indices in ascending order, with equal ones in
  /// theirs.
  Value sortedOrder(Value indices) {
    int64_t count = nn::countOf(indices);
    nn::Shape pairs{count, count};
    Value own = b.broadcast(indices, pairs, 0),
          other = b.broadcast(indices, pairs, 1);
    Value isEarlier =
        b.compare(Predicate::LT, iota(pairs, {0, 1}), iota(pairs, {1, 0}));
    Value precedes = b.compare(
        Predicate::LT, b.sub(other, b.cast(isEarlier, b.getI32Type())), own);
    Value places = b.sum(b.cast(precedes, b.getI32Type()), 1);
    return b.create<fused::ScatterRowsOp>(indices.getType(),
                                          iota({count, 1, 1}, {1, 0, 0}),
                                          b.reshape(places, {count, 1}));
  }

  /// `sorted[n]` is the index of `rows[order[n]]`; without `order`, of
  /// `rows[n]`.
  void addRounds(Value sorted, Value rows, Value order) {
    int64_t count = nn::countOf(sorted),
            chunks = llvm::divideCeilSigned(count, chunkLength);
    nn::Shape shape{chunks, std::min(count, chunkLength)};
    Value places = iota(shape, {chunkLength, 1});
    Value isReal = b.compare(Predicate::LT, places, static_cast<double>(count));
    places = b.binary<nn::MinOp>(places, static_cast<double>(count - 1));
    Value indices = b.select(isReal, gather(sorted, places), -1.0);
    rows = gather(rows, order ? gather(order, places) : places);
    roundRows.push_back(rows);
    if (chunks == 1)
      return roundIndices.push_back(indices);

    // The first chunk has no earlier one, and gets an index that nothing has.
    Value starts = iota(chunks, chunkLength);
    Value before = b.select(
        b.compare(Predicate::GT, starts, 0.0),
        gather(sorted, b.binary<nn::MaxOp>(b.sub(starts, 1.0), 0.0)), -2.0);
    Value continues =
        b.compare(Predicate::EQ, indices, b.broadcast(before, shape, 0));
    roundIndices.push_back(b.select(continues, -1.0, indices));
    Value carried = b.sum(
        b.select(b.broadcast(continues, nn::shapeOf(rows), {0, 1}), rows, 0.0),
        1);
    addRounds(before, carried, Value());
  }

  nn::MathBuilder b;
  nn::ScatterAddOp op;
  SmallVector<Value> roundRows, roundIndices;
};

void sortScatters(FunctionOp function) {
  for (auto op : llvm::to_vector(function.getOps<nn::ScatterAddOp>()))
    if (op.getAxis() == 0 && nn::countOf(op.getIndices()) >= minRows &&
        nn::shapeOf(op)[0] <= INT32_MAX)
      op.replaceAllUsesWith(Sorter(op).build());
}

struct SortScatters : impl::SortScattersBase<SortScatters> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(), sortScatters);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
