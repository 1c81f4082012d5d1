// Rough time and memory of a layout, from the source model alone. They only
// decide which layouts are worth compiling.

#ifndef EPL_LIB_PLANNER_ESTIMATE_H
#define EPL_LIB_PLANNER_ESTIMATE_H

#include "Placement.h"

namespace epl {

/// Of the forward pass, on the whole batch, in f32.
struct Sizes {
  double flops = 0, weightBytes = 0, optimizerBytes = 0;
  /// What matmuls and other library calls read and write, and the largest of
  /// those.
  double activationBytes = 0, largestBytes = 0;
  /// Over the matmuls with a weight, the narrower side of each: what a split
  /// sums.
  double lowPrecisionBytes = 0;
  /// The typical one of those, which is about what crosses from stage to stage.
  double boundaryBytes = 0;
  /// Of mixtures: their part of the weights and of the activations, and the
  /// rows that go to the experts and come back.
  double expertBytes = 0, expertActivationBytes = 0, routedBytes = 0;
  /// The most devices that can divide every layer's experts; 0 without any.
  int64_t experts = 0;
  /// Of attention: its longest sequence, and the queries, results, keys and
  /// values that a divided context would exchange.
  int64_t length = 0;
  double attendedBytes = 0;
  int64_t layers = 0, operations = 0, batch = 0;
  bool hasScopes = false;
};
Sizes sizesOf(ModelOp source);

struct Candidate {
  Grid grid;
  int64_t microBatches = 1;
  llvm::StringRef strategy, zero, recomputation;
  /// The replicas that divide the experts.
  int64_t experts = 1;
  /// The replicas that divide each sequence.
  int64_t context = 1;
  double seconds = 0, bytes = 0;
};

/// Fills in a candidate's seconds and bytes. `element` is the matmuls' type.
void estimate(Candidate &candidate, const Sizes &sizes, const DeviceMap &map,
              mlir::Type element);

} // namespace epl

#endif // EPL_LIB_PLANNER_ESTIMATE_H
