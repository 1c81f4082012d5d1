#include "Trial.h"

#include "epl/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace epl {
namespace {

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

std::optional<Grid> tryGrid(ModuleOp source, const Config &options) {
  Silence silence(source.getContext());
  OwningOpRef<ModuleOp> configured =
      runOnCopy(source, [&](OpPassManager &passes) {
        passes.addPass(createConfigure(options));
      });
  return configured ? std::optional(Grid::of(findModel(*configured)))
                    : std::nullopt;
}

std::optional<Figures> tryAmounts(ModuleOp partitioned,
                                  ArrayRef<int64_t> amounts, bool forecasts) {
  Silence silence(partitioned.getContext());
  OwningOpRef<ModuleOp> local =
      runOnCopy(partitioned, [&](OpPassManager &passes) {
        buildMemoryPipeline(passes, amounts);
      });
  return local ? measure(*local, forecasts) : std::optional<Figures>();
}

std::optional<Figures> tryOptions(ModuleOp source, const Config &options,
                                  bool forecasts) {
  OwningOpRef<ModuleOp> partitioned = tryPartition(source, options);
  return partitioned ? tryAmounts(*partitioned, {}, forecasts) : std::nullopt;
}

SmallVector<int64_t> limitsOf(const Figures &figures) {
  int64_t given = figures.config.getInteger("cluster.memory_limit");
  SmallVector<int64_t> limits(figures.stages.size(),
                              given > 0 ? given : INT64_MAX);
  for (auto [stage, limit] : llvm::enumerate(limits))
    if (figures.map)
      limit = std::min(limit, figures.map->memoryOf(stage));
  return limits;
}

std::pair<size_t, double> findFullest(const Figures &figures) {
  std::pair<size_t, double> fullest{0, 0};
  for (auto [index, stage, limit] :
       llvm::enumerate(figures.stages, limitsOf(figures)))
    if (double load =
            static_cast<double>(stage.peak) / static_cast<double>(limit);
        load > fullest.second)
      fullest = {index, load};
  return fullest;
}

} // namespace epl
