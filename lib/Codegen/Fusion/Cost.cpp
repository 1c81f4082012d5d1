#include "Cost.h"

#include "Storage.h"

using namespace mlir;

namespace epl::codegen {

Cost costOf(const Kernel &kernel, const Formulas &formulas) {
  Cost cost;
  std::map<std::pair<const Buffer *, bool>, int64_t> touched;
  for (const Nest &nest : kernel.nests) {
    int64_t each = std::ssize(nest.accesses);
    formulas.walk(llvm::map_to_vector(nest.stores, std::mem_fn(&Store::value)),
                  {}, [&](const Scalar &scalar) {
                    each += scalar.kind == Scalar::Kind::Apply
                                ? workOf(scalar.op)
                                : 0;
                  });
    cost.vectorOps += each * nest.work();
    for (const Access &access : nest.accesses)
      if (!access.buffer->isPrivate)
        touched[{access.buffer, access.writes}] += nest.work();
  }
  for (auto [use, elements] : touched)
    cost.bytes += std::min(elements, use.first->count) *
                  nn::elementBytes(use.first->element);
  return cost;
}

} // namespace epl::codegen
