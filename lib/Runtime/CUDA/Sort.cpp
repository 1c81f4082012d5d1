// A merge sort of each row's indices, with a thread for each element. The two
// results take turns as its buffers.

#include "CUDA/LibraryCalls.h"

#include <nlohmann/json.hpp>

#include <bit>

namespace epl::runtime::cuda {

void addSort(Call &call) {
  const Operand &keys = call.inputs.at(0);
  SortArguments arguments{.keys = keys.data,
                          .isFloat = keys.type == ElementType::F32,
                          .isI64 = keys.type == ElementType::I64,
                          .descending =
                              call.attributes.value("descending", false),
                          .count = elementCount(keys.shape),
                          .length = keys.shape.at(1),
                          .run = std::min<int64_t>(keys.shape[1], 64)};
  auto merges = std::bit_width(
      static_cast<uint64_t>((arguments.length - 1) / arguments.run));
  arguments.to = reinterpret_cast<int64_t *>(call.outputs.at(merges % 2).data);
  arguments.from =
      reinterpret_cast<int64_t *>(call.outputs.at(1 - merges % 2).data);
  auto add = [&](const char *kernel) {
    call.steps.push_back(call.gpu.step(kernel, arguments.count, arguments));
    std::swap(arguments.from, arguments.to);
  };
  add("eplSortRuns");
  for (; arguments.run < arguments.length; arguments.run *= 2)
    add("eplMergeRuns");
  add("eplInvertOrder");
}

} // namespace epl::runtime::cuda
