// Settles the config, and turns the scopes into a mesh.

#include "epl/Transforms/Passes.h"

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

static LogicalResult checkSupport(const Config &config, Location loc) {
  bool supported = true;
  for (const ConfigKey &key : configKeys()) {
    StringRef value = config.get(key.name);
    if (value == key.defaultValue ||
        (key.name == "pipeline.num_stages" && value == "-1"))
      continue;
    if (key.support == ConfigKey::Support::Noticed)
      emitWarning(loc) << key.name << "=" << value << " changes nothing. "
                       << key.help;
    if (key.support == ConfigKey::Support::Refused) {
      emitError(loc) << key.name << "=" << value
                     << " is not supported yet; leave the key out";
      supported = false;
    }
  }
  return success(supported);
}

/// Dissolves the function's scope, and returns its device count.
static FailureOr<int64_t> inlineScope(FunctionOp function) {
  std::optional<int64_t> devices;
  for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
    if (!isa<ReplicateOp, SplitOp>(op))
      continue;
    if (devices)
      return emitError(op.getLoc(), "a second scope makes a pipeline, which is "
                                    "not supported yet; use one epl.replicate");
    devices = op.getAttrOfType<IntegerAttr>("devices").getInt();
    if (isa<SplitOp>(op) && *devices > 1)
      return emitError(op.getLoc(), "splitting weights among devices is not "
                                    "supported yet; use epl.replicate");
    Block &body = op.getRegion(0).front();
    op.replaceAllUsesWith(body.getTerminator()->getOperands());
    body.getTerminator()->erase();
    op.getBlock()->getOperations().splice(op.getIterator(),
                                          body.getOperations());
    op.erase();
  }
  return devices.value_or(1);
}

static LogicalResult checkBatch(ModelOp model, int64_t devices,
                                int64_t replica) {
  auto inputs = model.getFunction(Purpose::Train).getOps<InputOp>();
  if (inputs.empty())
    return emitError(model.getLoc(), "the training function has no epl.input");
  int64_t batch = model.getBatchSize();
  if (batch % devices == 0)
    return success();

  InFlightDiagnostic error = emitError((*inputs.begin()).getLoc());
  error << "a batch of " << batch << " cannot be divided among " << devices
        << " devices; a batch of ";
  int64_t below = batch / devices * devices;
  if (below > 0)
    error << below << " or ";
  error << below + devices << " would do";
  constexpr int64_t mostListed = 4096;
  SmallVector<int64_t> counts;
  for (int64_t count = replica; count <= std::min(batch, mostListed);
       count += replica)
    if (batch % count == 0)
      counts.push_back(count);
  if (!counts.empty())
    error << ", as would any of devices=" << counts;
  return error;
}

static LogicalResult configure(ModelOp model, Config config) {
  // Values beside the model may form cycles, on which folding never ends.
  if (!llvm::hasSingleElement(*model->getBlock()))
    return emitError(model.getLoc(), "the model must be alone in its file");
  if (failed(readConfig(model, config)))
    return failure();
  if (llvm::Error error = config.addEnvironment())
    return emitError(UnknownLoc::get(model.getContext()),
                     toString(std::move(error)));
  if (failed(checkSupport(config, model.getLoc())))
    return failure();

  int64_t replica = 1;
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    FailureOr<int64_t> devices = inlineScope(function);
    if (failed(devices))
      return failure();
    if (function.getPurpose() == Purpose::Train)
      replica = *devices;
  }
  int64_t devices =
      config.get("devices").empty() ? replica : config.getInteger("devices");
  if (devices % replica != 0)
    return emitError(model.getLoc())
           << "devices=" << devices << " does not fit replicate(" << replica
           << "); use a multiple of " << replica;
  if (failed(checkBatch(model, devices, replica)))
    return failure();

  MLIRContext *context = model.getContext();
  model.setMeshAttr(
      MeshAttr::get(context, StringAttr::get(context, dataAxis), devices));
  storeConfig(model, config);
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
