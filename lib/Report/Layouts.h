// How a local model's largest tensors lie on the devices, and why.

#ifndef EPL_LIB_REPORT_LAYOUTS_H
#define EPL_LIB_REPORT_LAYOUTS_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

struct TensorLayout {
  std::string name, type, layout, reason, line;
  /// On one device.
  int64_t bytes, stage;
};

/// Weights, and the results of matmuls and of collectives, largest first.
/// Equal ones from one source line are listed once.
std::vector<TensorLayout> listLargeTensors(ModelOp model);

} // namespace epl

#endif // EPL_LIB_REPORT_LAYOUTS_H
