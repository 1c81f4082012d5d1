// The devices of one stage, over all replicas, and the collectives between
// them.

#ifndef EPL_LIB_INTERPRETER_DEVICES_H
#define EPL_LIB_INTERPRETER_DEVICES_H

#include "Frame.h"

#include <deque>

namespace epl::interpreter {

/// How a tensor is divided: each of the `groups` of `dim` into equal runs.
struct Cut {
  uint64_t dim = 0;
  uint64_t groups = 1;
};

/// The type with dimension `dim` multiplied by `factor`.
mlir::RankedTensorType scaled(mlir::RankedTensorType type, uint64_t dim,
                              int64_t factor);

/// Combines `other` into `total`, element by element.
void combine(Combiner combiner, const Tensor &other, Tensor &total);

/// Before the local form there is one device, and every axis has size 1, which
/// makes each collective the identity.
class Devices {
public:
  Devices(ModelOp model, int64_t stage, const RunValues &values);

  int64_t count() const { return static_cast<int64_t>(frames.size()); }
  Frame &operator[](int64_t rank) { return frames[rank]; }

  llvm::StringRef axisName(uint64_t index) const;
  int64_t axisSize(llvm::StringRef axis) const;
  int64_t coordinate(int64_t rank, llvm::StringRef axis) const;
  /// The device at these places on the `data` and `split` axes.
  int64_t rankAt(int64_t replica, int64_t place) const;

  /// Sets `part` to what `rank` holds of a tensor that the axis divides.
  void shard(const Tensor &whole, llvm::StringRef axis, int64_t rank, Cut cut,
             Tensor &part) const;
  /// Joins the parts of `value` that `rank` and its peers hold.
  Tensor gather(mlir::Value value, llvm::StringRef axis, int64_t rank,
                Cut cut) const;
  Tensor gather(llvm::StringRef axis, int64_t rank, Cut cut,
                llvm::function_ref<Tensor(int64_t rank)> partOf) const;

  /// Runs the operation on all devices and returns true if it is a collective.
  bool runCollective(mlir::Operation *op);

  /// Whether the device's replica has run its share of the micro-batches.
  bool isDone(int64_t rank) const;

  /// Each replica's count of micro-batches, if they differ.
  std::vector<int64_t> shares;
  /// How many micro-batches each device has run.
  int64_t microBatch = 0;

private:
  int64_t axisStride(llvm::StringRef axis) const;
  /// The device that differs from `rank` only in being at `place` on the axis.
  int64_t peer(int64_t rank, llvm::StringRef axis, int64_t place) const;
  Tensor reduce(Combiner combiner, mlir::Value value, llvm::StringRef axis,
                int64_t rank) const;

  void run(AllReduceOp op, int64_t rank);
  void run(AllGatherOp op, int64_t rank);
  void run(ShardOp op, int64_t rank);
  void run(ReduceScatterOp op, int64_t rank);
  void run(AllToAllOp op, int64_t rank);
  void run(ExchangeRowsOp op, int64_t rank);

  llvm::SmallVector<llvm::StringRef> names;
  /// The devices along each axis, which along `micro` is one.
  llvm::SmallVector<int64_t> sizes;
  int64_t microBatchCount = 1, expertDevices = 1, contextDevices = 1;
  std::deque<Frame> frames;
};

} // namespace epl::interpreter

#endif // EPL_LIB_INTERPRETER_DEVICES_H
