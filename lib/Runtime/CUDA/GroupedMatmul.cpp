// A call of cuBLASLt for each group of sorted rows. cuBLASLt takes sizes from
// the host, which therefore waits for them, once for each table of sizes.

#include "CUDA/LibraryCalls.h"
#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <cstring>

namespace epl::runtime::cuda {
namespace {

class GroupedMatmul {
public:
  explicit GroupedMatmul(const Call &call)
      : call(call), adds(call.attributes.value("adds", false)),
        sizes(call.handles.groupSizes[call.inputs.at(2).data]) {
    if (!call.attributes.value("sizes_known", false))
      landing = Gpu::allocatePinned(call.inputs[2].bytes());
  }

  void operator()() {
    if (landing)
      readSizes();
    const Operand &a = call.inputs[0], &b = call.inputs[1],
                  &c = call.outputs[0];
    bool sumsRows = c.shape.size() == 3;
    call.steps.clear();
    for (int64_t group = 0, first = 0; group < std::ssize(sizes);
         first += sizes[group++]) {
      int64_t rows = sizes[group];
      if (rows < 0 || first + rows > a.shape[sumsRows ? 1 : 0])
        fail("the groups of a matmul have more rows than there are");
      if (rows > 0 && sumsRows)
        call.multiply(a.slice(1, first, rows), b.slice(0, first, rows),
                      c.slice(0, group, 1), adds);
      else if (rows > 0)
        call.multiply(a.slice(0, first, rows), b.slice(0, group, 1),
                      c.slice(0, first, rows), adds);
      else if (sumsRows && !adds)
        call.clear(c.slice(0, group, 1));
    }
    for (const Step &step : call.steps)
      step();
  }

private:
  void readSizes() {
    const Operand &table = call.inputs[2];
    call.gpu.copy(landing.get(), table.data, table.bytes(), call.gpu.compute());
    call.gpu.synchronizeCompute();
    sizes.resize(table.shape[0]);
    std::memcpy(sizes.data(), landing.get(), table.bytes());
  }

  /// Its steps are made anew in each run.
  Call call;
  bool adds;
  std::vector<int64_t> &sizes;
  /// Null if an earlier call has read the sizes.
  Memory landing;
};

} // namespace

void addGroupedMatmul(Call &call) {
  GroupedMatmul matmul(call);
  call.steps.emplace_back(std::move(matmul));
}

} // namespace epl::runtime::cuda
