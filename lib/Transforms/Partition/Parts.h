// Formulas on one device's part of a tensor.

#ifndef EPL_LIB_TRANSFORMS_PARTITION_PARTS_H
#define EPL_LIB_TRANSFORMS_PARTITION_PARTS_H

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Dialect/NN/MathBuilder.h"

namespace epl {

/// The device's place along a mesh axis.
inline mlir::Value rankAlong(nn::MathBuilder &b, llvm::StringRef axis) {
  auto model = b.getBlock()->getParentOp()->getParentOfType<ModelOp>();
  llvm::ArrayRef<mlir::StringAttr> axes = model.getMeshAttr().getAxes();
  return b.create<RunValueOp>(mlir::RankedTensorType::get({}, b.getI64Type()),
                              RunValue::Rank,
                              llvm::find(axes, axis) - axes.begin());
}

/// Makes a reduction ignore what a part holds beyond the `size` of the divided
/// dimension. That may be anything, NaN too, so it is replaced, not multiplied.
inline mlir::Value maskExcess(nn::MathBuilder &b, mlir::Value part,
                              llvm::StringRef axis, int64_t dim, int64_t size,
                              nn::Reduction reduction) {
  int64_t run = nn::shapeOf(part)[dim];
  mlir::Value first = b.mul(rankAlong(b, axis), static_cast<double>(run));
  mlir::Value index = b.add(b.indexAlong(run, 0), first);
  mlir::Value real =
      b.compare(nn::Predicate::LT, index, static_cast<double>(size));
  mlir::Value mask = b.broadcast(real, nn::shapeOf(part), dim);
  return b.select(mask, part, b.identity(part, reduction));
}

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_PARTITION_PARTS_H
