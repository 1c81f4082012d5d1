// Amounts as people read them.

#ifndef EPL_LIB_PLANNER_UNITS_H
#define EPL_LIB_PLANNER_UNITS_H

#include <cstdint>
#include <string>

namespace epl {

/// "1.5 GiB", "20.0 ms", "3.1 TFLOP"
std::string formatBytes(int64_t bytes);
std::string formatSeconds(double seconds);
std::string formatFlops(double flops);

} // namespace epl

#endif // EPL_LIB_PLANNER_UNITS_H
