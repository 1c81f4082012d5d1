// --parallelize: the phases of the compiler, with the planner's choices.

#ifndef EPL_PIPELINES_PARALLELIZE_H
#define EPL_PIPELINES_PARALLELIZE_H

namespace epl {

void registerParallelizePipeline();

} // namespace epl

#endif // EPL_PIPELINES_PARALLELIZE_H
