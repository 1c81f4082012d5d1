// Settles the config, and turns the scopes into a mesh.

#include "Scopes.h"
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

  if (failed(arrangeDevices(model, config)))
    return failure();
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
