// All devices of a mesh in one process, and the collectives between them.

#ifndef EPL_LIB_INTERPRETER_DEVICES_H
#define EPL_LIB_INTERPRETER_DEVICES_H

#include "Frame.h"

#include <deque>

namespace epl::interpreter {

/// Before the local form there is one device, and every axis has size 1, which
/// makes each collective the identity.
class Devices {
public:
  Devices(ModelOp model, const RunValues &values);

  int64_t count() const { return static_cast<int64_t>(frames.size()); }
  Frame &operator[](int64_t rank) { return frames[rank]; }

  llvm::StringRef axisName(uint64_t index) const;
  int64_t axisSize(llvm::StringRef axis) const;
  int64_t coordinate(int64_t rank, llvm::StringRef axis) const;
  /// The device that differs from `rank` only in being at `place` on the axis.
  int64_t peer(int64_t rank, llvm::StringRef axis, int64_t place) const;

  /// Part `place` of a tensor that is split along the axis, into `part`.
  void shard(const Tensor &whole, llvm::StringRef axis, int64_t rank,
             uint64_t dim, uint64_t groups, Tensor &part) const;
  /// Joins the parts of `value` that `rank` and its peers hold, into `whole`.
  void gather(mlir::Value value, llvm::StringRef axis, int64_t rank,
              uint64_t dim, uint64_t groups, Tensor &whole) const;

  /// Runs the operation on all devices and returns true if it is a collective.
  bool runCollective(mlir::Operation *op);

private:
  int64_t axisStride(llvm::StringRef axis) const;
  void run(AllReduceOp op, int64_t rank);
  void run(AllGatherOp op, int64_t rank);
  void run(ShardOp op, int64_t rank);

  llvm::SmallVector<llvm::StringRef> names;
  llvm::SmallVector<int64_t> sizes;
  std::deque<Frame> frames;
};

} // namespace epl::interpreter

#endif // EPL_LIB_INTERPRETER_DEVICES_H
