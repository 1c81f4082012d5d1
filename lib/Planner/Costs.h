// What a kernel or a library call does, and how long a device takes for it.

#ifndef EPL_LIB_PLANNER_COSTS_H
#define EPL_LIB_PLANNER_COSTS_H

#include "Cluster.h"
#include "epl/Dialect/Exec/Ops.h"

namespace epl {

struct Work {
  enum class Kind : uint8_t { Product, Convolution, Attention };

  double secondsOn(const Device &device) const;

  Kind kind = Kind::Product;
  /// Of the factors. Null counts as f32.
  mlir::Type element;
  double flops = 0, vectorOps = 0, bytes = 0;
  bool isOnHost = false;
};

Work workOf(exec::LaunchOp launch, mlir::SymbolTable &kernels);
Work workOf(exec::CallOp call);

/// The data sheet's rate for matmuls of this type.
double peakFlops(const Device &device, mlir::Type element);

} // namespace epl

#endif // EPL_LIB_PLANNER_COSTS_H
