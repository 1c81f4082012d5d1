// The pass behind --parallelize.

#include "epl/Pipelines/Parallelize.h"
#include "Planner/Balance.h"
#include "Planner/MemoryLimit.h"
#include "Planner/Options.h"
#include "Planner/Search.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"
#include "mlir/IR/Verifier.h"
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

  /// The options, with all that the planner chooses.
  FailureOr<Config> plan(ModuleOp source) const {
    // What is wrong with a config or a model is for the first pass to say.
    auto models = source.getOps<ModelOp>();
    Config config = options;
    if (!llvm::hasSingleElement(*source.getBody()) || models.empty() ||
        (*models.begin()).getForm() != Form::Source)
      return options;
    ModelOp model = *models.begin();
    if (failed(readConfig(model, config)))
      return failure();
    if (llvm::errorToBool(config.addEnvironment()))
      return options;
    bool hasSpec = !config.get("cluster.spec").empty();
    if (!hasSpec && !config.getFlag("auto.auto_parallel"))
      return options;

    FailureOr<Cluster> cluster = clusterOf(config, model.getLoc());
    if (failed(cluster))
      return failure();
    // The result carries the spec itself, so that no later step needs the file.
    Config settled;
    if (hasSpec)
      llvm::cantFail(settled.add("cluster.spec", cluster->spec));
    settled.addAll(config);
    if (config.getFlag("auto.auto_parallel"))
      return chooseLayout(source, settled, *cluster);
    Config fitted = fitToCluster(source, settled, *cluster);
    if (fitted.given() != settled.given())
      emitRemark(model.getLoc())
          << "fitted to cluster.spec: " << layoutOptions(fitted);
    return fitted;
  }

  LogicalResult parallelize(ModuleOp module) {
    FailureOr<Config> planned = plan(module);
    if (failed(planned))
      return failure();
    OwningOpRef<ModuleOp> source = module.clone();
    OpPassManager partition(ModuleOp::getOperationName());
    buildPartitionPipeline(partition, *planned);
    Config config;
    if (failed(runPipeline(partition, module)) || failed(verify(module)) ||
        failed(readConfig(findModel(module), config)))
      return failure();
    bool hasSpec = !config.get("cluster.spec").empty();
    if (hasSpec && failed(devicesOf(findModel(module), config)))
      return failure();
    FailureOr<SmallVector<int64_t>> amounts = SmallVector<int64_t>();
    if (hasSpec || !config.get("cluster.memory_limit").empty())
      amounts = fitMemoryLimit(*source, module, config);
    if (failed(amounts))
      return failure();
    OpPassManager memory(ModuleOp::getOperationName());
    buildMemoryPipeline(memory, *amounts);
    return failure(failed(runPipeline(memory, module)) ||
                   failed(verify(module)));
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
