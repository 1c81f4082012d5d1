// What the trainer is told of a program.

#ifndef EPL_RUNTIME_SERVE_DESCRIPTION_H
#define EPL_RUNTIME_SERVE_DESCRIPTION_H

#include "epl/Runtime/Program.h"

#include <nlohmann/json.hpp>

namespace epl::runtime {

/// How it divides a batch, and what each function takes and gives.
nlohmann::json describe(const Program &program);

/// By name, each state tensor's whole shape, and where it lies.
nlohmann::json describeState(const Program &program);

} // namespace epl::runtime

#endif // EPL_RUNTIME_SERVE_DESCRIPTION_H
