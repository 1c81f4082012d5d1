// The pass behind --parallelize.

#include "MemoryLimit.h"
#include "epl/Planner/Planner.h"
#include "epl/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

#include <deque>

using namespace mlir;

namespace epl {
namespace {

class Parallelize : public PassWrapper<Parallelize, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Parallelize)

  explicit Parallelize(Config options) : options(std::move(options)) {}

private:
  StringRef getArgument() const override { return "parallelize"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    codegen::registerDialects(registry);
  }

  LogicalResult parallelize(ModuleOp module) {
    OwningOpRef<ModuleOp> source = module.clone();
    OpPassManager partition(ModuleOp::getOperationName());
    buildPartitionPipeline(partition, options);
    Config config;
    if (failed(runPipeline(partition, module)) ||
        failed(readConfig(findModel(module), config)))
      return failure();
    FailureOr<SmallVector<int64_t>> amounts = SmallVector<int64_t>();
    if (!config.get("cluster.memory_limit").empty())
      amounts = fitMemoryLimit(*source, module, config);
    if (failed(amounts))
      return failure();
    OpPassManager memory(ModuleOp::getOperationName());
    buildMemoryPipeline(memory, *amounts);
    return runPipeline(memory, module);
  }

  void runOnOperation() override {
    if (failed(parallelize(getOperation())))
      signalPassFailure();
  }

  Config options;
};

/// The config keys as pass options, for --help alone: MLIR's own parser would
/// suggest nothing for an unknown key.
struct KeyHelp : mlir::detail::PassOptions {
  KeyHelp() {
    options.emplace_back(*this, "config",
                         llvm::cl::desc("A JSON file of config keys."));
    for (const ConfigKey &key : configKeys())
      if (key.support != ConfigKey::Support::Refused)
        options.emplace_back(*this, key.name, llvm::cl::desc(key.help));
  }

  std::deque<Option<std::string>> options;
};
} // namespace

void registerParallelizePipeline() {
  registerPassPipeline(
      "parallelize",
      "Turn a model for one device into the training step of each rank",
      [](OpPassManager &passes, StringRef options,
         function_ref<LogicalResult(const Twine &)> report) {
        Config config;
        if (llvm::Error error = config.addOptions(options))
          return report("--parallelize: " + toString(std::move(error)));
        passes.addPass(std::make_unique<Parallelize>(std::move(config)));
        return success();
      },
      [](function_ref<void(const mlir::detail::PassOptions &)> show) {
        show(KeyHelp());
      });
}

} // namespace epl
