// How every value of a function lies along one mesh axis.

#ifndef EPL_LIB_TRANSFORMS_PARTITION_AXISPLAN_H
#define EPL_LIB_TRANSFORMS_PARTITION_AXISPLAN_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// Spreads a split of the inputs' rows through a function, by index factors
/// alone. Any plan is correct once collectives mend its mismatches; this one
/// tries to leave few.
class AxisPlan {
public:
  /// The factor that an operation divides, itself in `groups` equal groups.
  struct Division {
    unsigned factor;
    int64_t groups;
    nn::FactorKind kind;
  };

  /// Devices cannot divide a mean, since each would take its own count; a
  /// caller that corrects for that may ask for it.
  AxisPlan(FunctionOp function, int64_t devices, bool dividesMeans = false);

  Placement placementOf(mlir::Value value) const {
    return placements.lookup(value);
  }
  Placement neededBy(mlir::OpOperand &operand) const {
    return needs.lookup(&operand);
  }
  std::optional<Division> divisionOf(mlir::Operation *op) const;

private:
  void followOperands(nn::MathOpInterface op);
  void followUsers(nn::MathOpInterface op);
  void passPartialSums(nn::MathOpInterface op);

  /// The division that leaves `tensor` split as given, if there is one.
  std::optional<Division> divisionFor(const nn::IndexFactors &rule,
                                      const nn::IndexFactors::Tensor &tensor,
                                      Placement split) const;
  int64_t bytesMoved(mlir::Operation *op, const nn::IndexFactors &rule,
                     Division division) const;
  void divide(mlir::Operation *op, const nn::IndexFactors &rule,
              Division division);

  int64_t devices;
  bool dividesMeans;
  llvm::DenseMap<mlir::Value, Placement> placements;
  llvm::DenseMap<mlir::OpOperand *, Placement> needs;
  llvm::DenseMap<mlir::Operation *, Division> divisions;
};

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_PARTITION_AXISPLAN_H
