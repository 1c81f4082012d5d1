// Settles the config, and turns the scopes into a mesh.

#include "../Marks.h"
#include "Scopes.h"
#include "epl/Dialect/NN/AttentionBand.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_CONFIGURE
#include "epl/Transforms/Passes.h.inc"

LogicalResult readConfig(ModelOp model, Config &config) {
  if (!model.getConfig())
    return success();
  for (NamedAttribute entry : model.getConfigAttr()) {
    std::string text;
    if (auto string = dyn_cast<StringAttr>(entry.getValue())) {
      text = string.str();
    } else {
      llvm::raw_string_ostream stream(text);
      entry.getValue().print(stream, /*elideType=*/true);
    }
    if (llvm::Error error = config.add(entry.getName(), text))
      return emitError(model.getLoc(), toString(std::move(error)));
  }
  return success();
}

static void storeConfig(ModelOp model, const Config &config) {
  Builder builder(model);
  NamedAttrList entries;
  for (const auto &[key, value] : config.given())
    entries.append(key, builder.getStringAttr(value));
  if (!entries.empty())
    model.setConfigAttr(entries.getDictionary(model.getContext()));
}

/// Warns of keys that do nothing: at all, without another, or without replicas.
static void noteIdleKeys(ModelOp model, const Config &config) {
  for (const ConfigKey &key : configKeys())
    if (key.support == ConfigKey::Support::Noticed &&
        config.get(key.name) != key.defaultValue)
      emitWarning(model.getLoc()) << key.name << "=" << config.get(key.name)
                                  << " changes nothing. " << key.help;
  auto needs = [&](ArrayRef<StringRef> keys, bool isThere, StringRef what) {
    for (const ConfigKey &key : configKeys())
      if (!isThere && llvm::is_contained(keys, key.name) &&
          config.get(key.name) != key.defaultValue)
        emitWarning(model.getLoc()) << key.name << "=" << config.get(key.name)
                                    << " changes nothing without " << what;
  };
  needs({"amp.dtype", "amp.loss_scale", "amp.debug_log"},
        !config.get("amp.level").empty(), "amp.level=O1");
  needs({"gradient_checkpoint.end_taskgraph",
         "gradient_checkpoint.check_gradients"},
        !config.get("gradient_checkpoint.type").empty(),
        "gradient_checkpoint.type");
  needs({"pipeline.stage_speeds"}, config.getInteger("pipeline.num_stages") > 1,
        "pipeline.num_stages");
  needs({"communication.fp16_scale"}, config.getFlag("communication.fp16"),
        "communication.fp16");
  needs({"split.sequence_parallel"}, model.getMeshAttr().getSize(splitAxis) > 1,
        "a split");
  needs({"cluster.device_place_prefer_intra_node"},
        !config.get("cluster.spec").empty(), "cluster.spec");
  needs({"zero.level", "communication.fp16", "communication.max_splits",
         "communication.sparse_as_dense"},
        model.getAxisSize(dataAxis) > 1,
        "data-parallel replicas; raise devices");
  needs({"optimizer.num_apply_group"},
        llvm::is_contained({"v0", "v1"}, config.get("zero.level")),
        "zero.level=v0 or v1, since each weight is updated alone and in place");
}

/// A cast to 16 bits and back, which is how a model rounds.
static bool isRounding(Operation *op) {
  return isa<nn::CastOp>(op) && !op->use_empty() &&
         llvm::all_of(op->getUsers(), llvm::IsaPred<nn::CastOp>);
}

static LogicalResult checkSource(ModelOp model) {
  WalkResult walk = model.walk([](Operation *op) -> WalkResult {
    if (llvm::any_of(op->getResults(), nn::isLowPrecision) && !isRounding(op))
      return emitError(op->getLoc(), "a model is written in f32; amp.level=O1 "
                                     "then brings in 16-bit floats");
    if (Attribute precision = op->getDiscardableAttr(precisionAttrName);
        precision && !(isa<StringAttr>(precision) &&
                       llvm::is_contained({"f32", "f16", "bf16"},
                                          cast<StringAttr>(precision).str())))
      return emitError(op->getLoc())
             << precisionAttrName << R"( must be "f32", "f16" or "bf16")";
    if (isa<OptimizationBarrierOp, ToHostOp, ToDeviceOp, ExchangeRowsOp>(op) ||
        op->hasAttr("sorted") || op->hasAttr(byExpertAttrName) ||
        op->hasAttr("unsharded_shape") || op->hasAttr("host") ||
        op->hasAttr(nn::allQueriesAttrName) ||
        (isa<FunctionOp>(op) &&
         llvm::is_contained({Purpose::Check, Purpose::Calibrate},
                            cast<FunctionOp>(op).getPurpose())))
      return emitError(op->getLoc())
             << "only compilation makes such an " << op->getName();
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

static LogicalResult configure(ModelOp model, Config config) {
  // Values beside the model may form cycles, on which folding never ends.
  if (!llvm::hasSingleElement(*model->getBlock()))
    return emitError(model.getLoc(), "the model must be alone in its file");
  if (failed(checkSource(model)) || failed(readConfig(model, config)))
    return failure();
  if (llvm::Error error = config.addEnvironment())
    return emitError(UnknownLoc::get(model.getContext()),
                     toString(std::move(error)));

  if (failed(arrangeDevices(model, config)) ||
      failed(addExpertAxes(model, config)) ||
      failed(checkDeviceLists(model, config)))
    return failure();
  noteIdleKeys(model, config);
  storeConfig(model, config);
  if (!config.get("amp.level").empty())
    markExactProducts(model);
  // A mark would stand in the way of folding.
  if (config.get("gradient_checkpoint.type") != "collection")
    model.walk([](nn::CheckpointOp mark) { decompose(mark); });
  return success();
}

namespace {
struct Configure : impl::ConfigureBase<Configure> {
  LogicalResult initializeOptions(
      StringRef text,
      function_ref<LogicalResult(const Twine &)> report) override {
    if (llvm::Error error = options.addOptions(text))
      return report(toString(std::move(error)));
    return success();
  }

  void runOnOperation() override {
    if (failed(transformModel(
            getOperation(), "--parallelize", Form::Source,
            [&](ModelOp model) { return configure(model, options); })))
      signalPassFailure();
  }

  Config options;
};
} // namespace

std::unique_ptr<Pass> createConfigure(Config options) {
  auto pass = std::make_unique<Configure>();
  pass->options = std::move(options);
  return pass;
}

} // namespace epl
