#include "FlatShardBuckets.h"

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"

using namespace mlir;

namespace epl {

/// A bucket is a copy, so a tensor that fills a link by itself travels alone.
constexpr int64_t maxBucketBytes = 16 << 20, minBytesAlone = 1 << 20;

static int64_t wholeBytes(Operation *collective) {
  return std::max(nn::bytesOf(collective->getOperand(0)),
                  nn::bytesOf(collective->getResult(0)));
}

// Each tensor is a matrix with a row for each replica, or just the replica's
// own. They travel side by side.
Operation *mergeFlatShards(ArrayRef<Operation *> bucket) {
  Operation *last = bucket.back();
  if (bucket.size() == 1)
    return last;
  bool gathers = isa<AllGatherOp>(last);
  int64_t replicas = axisSizeAt(last, last->getAttrOfType<StringAttr>("axis"));
  int64_t rowsIn = gathers ? 1 : replicas, rowsOut = gathers ? replicas : 1;
  for (Operation *member : bucket)
    sinkUsers(member, last);
  nn::MathBuilder b(last);
  SmallVector<Value> matrices;
  int64_t width = 0;
  for (Operation *member : bucket) {
    int64_t shard = nn::countOf(member->getOperand(0)) / rowsIn;
    matrices.push_back(b.reshape(member->getOperand(0), {rowsIn, shard}));
    width += shard;
  }
  RankedTensorType type = nn::typeOf(last->getResult(0));
  Value joined =
      b.create<nn::ConcatOp>(type.clone({rowsIn, width}), matrices, 1);
  Operation *merged = b.clone(*last);
  merged->setOperand(0, joined);
  merged->getResult(0).setType(type.clone({rowsOut, width}));

  int64_t start = 0;
  for (Operation *member : bucket) {
    Value result = member->getResult(0);
    int64_t shard = nn::countOf(result) / rowsOut;
    Value own = b.create<nn::SliceOp>(type.clone({rowsOut, shard}),
                                      merged->getResult(0), nn::Shape{0, start},
                                      nn::Shape{1, 1});
    result.replaceAllUsesWith(b.reshape(own, nn::shapeOf(result)));
    start += shard;
  }
  for (Operation *member : bucket)
    member->erase();
  return merged;
}

static void bucketSection(ArrayRef<Operation *> collectives, int64_t buckets) {
  int64_t total = 0;
  for (Operation *op : collectives)
    total += wholeBytes(op);
  int64_t most =
      std::min(llvm::divideCeilSigned(total, buckets), maxBucketBytes);

  SmallVector<Operation *> started, filling;
  int64_t bytes = 0;
  for (Operation *op : collectives) {
    if (wholeBytes(op) >= std::min(most, minBytesAlone)) {
      started.push_back(op);
      continue;
    }
    filling.push_back(op);
    bytes += wholeBytes(op);
    if (bytes < most)
      continue;
    started.push_back(mergeFlatShards(std::exchange(filling, {})));
    bytes = 0;
  }
  if (!filling.empty())
    started.push_back(mergeFlatShards(filling));

  // Each travels while the next is being filled.
  llvm::sort(started,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (auto [op, next] : llvm::zip(started, llvm::drop_begin(started)))
    sinkUsers(op, next);
}

void bucketFlatShards(ArrayRef<Operation *> collectives, int64_t buckets) {
  if (collectives.empty())
    return;
  auto function = collectives.front()->getParentOfType<FunctionOp>();
  OpSet repeating = repeatingOps(function);
  OpSet wanted(collectives.begin(), collectives.end());
  std::map<std::tuple<unsigned, bool, bool>, SmallVector<Operation *>> sections;
  for (Operation &op : function.getOps())
    if (wanted.contains(&op))
      sections[{placeOf(&op).getChunk(), placeOf(&op).getBackward(),
                repeating.contains(&op)}]
          .push_back(&op);
  for (ArrayRef<Operation *> section : llvm::make_second_range(sections))
    bucketSection(section, buckets);
}

} // namespace epl
