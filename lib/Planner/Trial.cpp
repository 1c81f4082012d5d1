#include "Trial.h"

#include "epl/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace epl {
namespace {

struct Silence : ScopedDiagnosticHandler {
  explicit Silence(MLIRContext *context)
      : ScopedDiagnosticHandler(context, [](Diagnostic &) {}) {}
};

OwningOpRef<ModuleOp> runOnCopy(ModuleOp module,
                                function_ref<void(OpPassManager &)> build) {
  OwningOpRef<ModuleOp> copy = module.clone();
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  build(passes);
  return succeeded(passes.run(*copy)) ? std::move(copy) : nullptr;
}

} // namespace

OwningOpRef<ModuleOp> tryPartition(ModuleOp source, const Config &options) {
  Silence silence(source.getContext());
  return runOnCopy(source, [&](OpPassManager &passes) {
    buildPartitionPipeline(passes, options);
  });
}

std::vector<codegen::MemoryUse> tryMemory(ModuleOp partitioned,
                                          ArrayRef<int64_t> amounts) {
  Silence silence(partitioned.getContext());
  OwningOpRef<ModuleOp> local =
      runOnCopy(partitioned, [&](OpPassManager &passes) {
        buildMemoryPipeline(passes, amounts);
      });
  if (!local)
    return {};
  return codegen::measureMemory(*local).value_or(
      std::vector<codegen::MemoryUse>());
}

} // namespace epl
