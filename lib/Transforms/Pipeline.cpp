// The order of the passes in --parallelize, and why.

#include "epl/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

#include <deque>

using namespace mlir;

namespace epl {

static void addCleanup(OpPassManager &passes) {
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

void buildParallelizePipeline(OpPassManager &passes, Config options) {
  passes.addPass(createConfigure(std::move(options)));
  // Needs dropout whole, to leave it out.
  passes.addPass(createDeriveEvaluation());
  passes.addPass(createDecompose({nn::KeptUntil::Differentiation}));
  // Folds transposes into products, so that gradients inherit none.
  addCleanup(passes);
  // Weighs the products as they will run.
  passes.addPass(createAssignStages());
  // Needs means whole, to divide them by the real rows.
  passes.addPass(createMaskPadding());

  // Global shapes make norms and means right by construction.
  passes.addPass(createDifferentiate());
  passes.addPass(createDecompose({nn::KeptUntil::Layouts}));
  addCleanup(passes);

  // No cleanup from here until the stages are apart: it would merge values that
  // lie in different stages or layouts.
  passes.addPass(createInsertTransfers());
  // Each axis sees one device's program of the axes before it. Sums are
  // resolved in the opposite order, so a gradient is accumulated before it is
  // sent.
  for (StringRef axis : {dataAxis, splitAxis, microAxis}) {
    passes.addPass(createPropagateLayouts({axis.str()}));
    passes.addPass(createInsertCollectives());
    passes.addPass(createLocalize());
  }
  // A bucket has no index factors, so it comes after all axes.
  passes.addPass(createBucketGradients());
  passes.addPass(createOutlineStages());
  addCleanup(passes);
  passes.addPass(createVerifySchedule());
}

namespace {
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
        buildParallelizePipeline(passes, std::move(config));
        return success();
      },
      [](function_ref<void(const mlir::detail::PassOptions &)> show) {
        show(KeyHelp());
      });
}

LogicalResult transformModel(ModuleOp module, StringRef pass,
                             ArrayRef<Form> forms,
                             function_ref<LogicalResult(ModelOp)> transform) {
  ModelOp model = findModel(module);
  if (!model)
    return failure();
  if (llvm::is_contained(forms, model.getForm()))
    return transform(model);
  return emitError(model.getLoc())
         << pass << " takes a model in " << stringifyForm(forms.front())
         << " form, but this one is in " << stringifyForm(model.getForm())
         << " form; "
         << (model.getForm() > forms.front()
                 ? "start from the original model"
                 : "run epl-opt --parallelize on it first");
}

} // namespace epl
