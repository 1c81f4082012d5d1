// Makes evaluation exact over all its batches.

#ifndef EPL_LIB_TRANSFORMS_EVALUATION_TOTALS_H
#define EPL_LIB_TRANSFORMS_EVALUATION_TOTALS_H

#include "../Partition/AxisPlan.h"

namespace epl {

/// Gives the function an output for each reduction over rows behind its scalar
/// outputs, and the model the formulas by which the runtime combines those.
/// `plan` follows the rows.
void addTotals(const AxisPlan &plan, int64_t batch);

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_EVALUATION_TOTALS_H
