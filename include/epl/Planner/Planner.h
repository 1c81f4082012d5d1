// --parallelize: the passes, and the choices that need their real result.

#ifndef EPL_PLANNER_PLANNER_H
#define EPL_PLANNER_PLANNER_H

namespace epl {

void registerParallelizePipeline();

} // namespace epl

#endif // EPL_PLANNER_PLANNER_H
