// What a kernel or a library call does, and how long a device takes for it.

#ifndef EPL_LIB_PLANNER_COSTS_H
#define EPL_LIB_PLANNER_COSTS_H

#include "Cluster.h"
#include "epl/Codegen/Codegen.h"

namespace epl {

struct Work {
  enum class Kind : uint8_t { Matmul, Convolution, Attention, Kernel };

  double secondsOn(const Device &device) const;

  Kind kind = Kind::Matmul;
  /// Of the factors. Null counts as f32.
  mlir::Type element;
  double flops = 0, vectorOps = 0, bytes = 0;
  bool isOnHost = false;

  // The rest matters on a GPU only.
  codegen::MemoryPattern pattern = codegen::MemoryPattern::Streaming;
  /// The loop iterations that one thread runs one after another.
  double serialSteps = 0;
  /// A size that 8 does not divide keeps a library off its fast kernels.
  bool isMisaligned = false;
  /// Of attention: the scores of the tiles that are not skipped.
  double scores = 0;
  int64_t headSize = 0;
  bool isBackward = false, usesCudnn = false, hasBias = false,
       hasDropout = false;
};

Work workOf(exec::LaunchOp launch, mlir::SymbolTable &kernels);
Work workOf(exec::LibraryCall call);

/// The data sheet's rate for matmuls of this type.
double peakFlops(const Device &device, mlir::Type element);

/// How long a GPU's host takes to gather so many bytes of a batch.
double inputSeconds(const Device &device, double bytes);

} // namespace epl

#endif // EPL_LIB_PLANNER_COSTS_H
