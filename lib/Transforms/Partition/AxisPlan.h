// How every value of a function lies along one mesh axis.

#ifndef EPL_LIB_TRANSFORMS_PARTITION_AXISPLAN_H
#define EPL_LIB_TRANSFORMS_PARTITION_AXISPLAN_H

#include "epl/Dialect/EPL/Ops.h"

#include <unordered_map>

namespace epl {

/// The factor that an operation divides, itself in `groups` equal groups.
struct Sharding {
  unsigned factor;
  int64_t groups;
  nn::FactorKind kind;
};

/// The index factors of any operation of a function, collectives included.
nn::IndexFactors factorsOf(mlir::Operation *op);

/// A choice, for each operation, of one index factor to divide or of none. Any
/// plan is correct once collectives mend its mismatches; a good one leaves few.
class AxisPlan {
public:
  /// With `devices`, every stage counts as having that many along the axis.
  AxisPlan(FunctionOp function, llvm::StringRef axis,
           std::optional<int64_t> devices = std::nullopt);

  /// Splits the inputs that `takes` along `dim`, and lets each operation follow
  /// its operands.
  void propagate(int64_t dim, llvm::function_ref<bool(InputOp)> takes = nullptr,
                 int64_t groups = 1);
  void setSharding(mlir::Operation *op, std::optional<Sharding> sharding);
  /// Gives an operation on a parameter, or an input, this placement.
  void setPlacement(mlir::Operation *op, Placement placement);
  /// Lets undivided operations pass partial sums on, or shrink to what their
  /// users take.
  void settle();

  int64_t devicesAt(mlir::Operation *op) const;
  std::optional<Sharding> shardingOf(mlir::Operation *op) const;
  Placement placementOf(mlir::Value value) const {
    return placements.lookup(value);
  }
  Placement neededBy(mlir::OpOperand &operand) const {
    return needs.lookup(&operand);
  }

  /// What the operand would need if its operation were divided in this way.
  Placement neededBy(mlir::OpOperand &operand, Sharding sharding) const;

  /// The sharding that takes or gives a value split in this way, if any does.
  std::optional<Sharding> shardingFor(mlir::OpOperand &operand,
                                      Placement split) const;
  std::optional<Sharding> shardingFor(mlir::OpResult result,
                                      Placement split) const;
  bool canShard(mlir::Operation *op, Sharding sharding) const;

  FunctionOp function;
  llvm::StringRef axis;
  /// Devices cannot divide a mean, since each would take its own count. A
  /// caller that corrects for that may allow it.
  bool dividesMeans = false;
  /// Operations that only `setSharding` may divide.
  llvm::DenseSet<mlir::Operation *> excluded;

private:
  const nn::IndexFactors &ruleOf(mlir::Operation *op) const;
  std::optional<Sharding> shardingFor(mlir::Operation *op,
                                      const nn::IndexFactors::Tensor &tensor,
                                      Placement split) const;
  int64_t bytesMoved(mlir::Operation *op, Sharding sharding) const;
  void followOperands(mlir::Operation *op);
  void followUsers(mlir::Operation *op);
  void passPartialSums(mlir::Operation *op);

  std::optional<int64_t> devices;
  mutable std::unordered_map<mlir::Operation *, nn::IndexFactors> rules;
  llvm::DenseMap<mlir::Value, Placement> placements;
  llvm::DenseMap<mlir::OpOperand *, Placement> needs;
  llvm::DenseMap<mlir::Operation *, Sharding> shardings;
};

/// Divides the weights of `split` scopes, and the batch of the others.
/// `weights` holds the training function's choices, which the others follow.
void planStageAxis(AxisPlan &plan, bool colocated, bool dividesSequence,
                   llvm::DenseMap<mlir::Attribute, Placement> &weights);

/// Divides the batch into micro-batches, or reports what needs all of it.
mlir::LogicalResult planMicroBatches(AxisPlan &plan, bool colocated);

/// Whether it is a grouped product whose rows are not yet sorted.
inline bool isGrouped(mlir::Operation *op) {
  return llvm::isa<nn::GroupedMatmulOp, nn::GroupedOuterOp>(op) &&
         !op->hasAttr("sorted");
}
inline int64_t countGroups(mlir::Operation *grouped) {
  return nn::shapeOf(llvm::isa<nn::GroupedOuterOp>(grouped)
                         ? mlir::Value(grouped->getResult(0))
                         : grouped->getOperand(1))[0];
}

/// Divides the matrices of grouped matmuls by group. `weights` is as above.
mlir::LogicalResult
planExpertAxis(AxisPlan &plan,
               llvm::DenseMap<mlir::Attribute, Placement> &weights);

/// Whether it is a collective that gives all replicas the same result.
bool isSameInAllReplicas(mlir::Operation *op);
/// The operations that read or give what differs from replica to replica.
llvm::DenseSet<mlir::Operation *> findVarying(FunctionOp function);

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_PARTITION_AXISPLAN_H
