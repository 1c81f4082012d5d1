// An optimizer's settings, its group of weights, and a custom update.

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Support/Config.h"

#include <cmath>

using namespace mlir;

namespace epl {
namespace {

struct Setting {
  enum Range : uint8_t { Flag, NotNegative, BelowOne };

  StringRef name;
  Range range;
  double fallback = 0;
};

} // namespace

static SmallVector<Setting> settingsOf(Algorithm algorithm) {
  if (algorithm == Algorithm::Custom)
    return {{"lr", Setting::NotNegative, 1e-3}};
  SmallVector<Setting> settings{{"lr", Setting::NotNegative,
                                 algorithm == Algorithm::RMSprop ? 1e-2 : 1e-3},
                                {"weight_decay", Setting::NotNegative,
                                 algorithm == Algorithm::AdamW ? 1e-2 : 0},
                                {"maximize", Setting::Flag}};
  if (algorithm == Algorithm::SGD)
    settings.append({{"momentum", Setting::NotNegative},
                     {"dampening", Setting::NotNegative},
                     {"nesterov", Setting::Flag}});
  else if (algorithm == Algorithm::RMSprop)
    settings.append({{"alpha", Setting::NotNegative, 0.99},
                     {"eps", Setting::NotNegative, 1e-8},
                     {"momentum", Setting::NotNegative},
                     {"centered", Setting::Flag}});
  else
    settings.append({{"beta1", Setting::BelowOne, 0.9},
                     {"beta2", Setting::BelowOne, 0.999},
                     {"eps", Setting::NotNegative, 1e-8},
                     {"amsgrad", Setting::Flag}});
  return settings;
}

double OptimizerOp::getSetting(StringRef name) {
  if (auto flag = getSettings().getAs<BoolAttr>(name))
    return flag.getValue() ? 1 : 0;
  if (auto number = getSettings().getAs<FloatAttr>(name))
    return number.getValueAsDouble();
  for (Setting setting : settingsOf(getAlgorithm()))
    if (setting.name == name)
      return setting.fallback;
  llvm_unreachable("not a setting of this algorithm");
}

static LogicalResult verifySetting(OptimizerOp op, Setting setting,
                                   Attribute value) {
  if (setting.range == Setting::Flag) {
    if (isa<BoolAttr>(value))
      return success();
    return op.emitOpError()
           << "needs true or false for '" << setting.name << "', not " << value;
  }
  auto number = dyn_cast<FloatAttr>(value);
  double limit = setting.range == Setting::BelowOne ? 1 : HUGE_VAL;
  if (number && number.getValueAsDouble() >= 0 &&
      number.getValueAsDouble() < limit)
    return success();
  return op.emitOpError() << "needs a number from 0.0"
                          << (limit == 1 ? " to below 1.0" : " up") << " for '"
                          << setting.name << "', not " << value;
}

LogicalResult OptimizerOp::verify() {
  SmallVector<Setting> known = settingsOf(getAlgorithm());
  for (NamedAttribute given : getSettings()) {
    auto *setting = llvm::find_if(
        known, [&](Setting each) { return each.name == given.getName(); });
    if (setting == known.end())
      return emitOpError() << stringifyAlgorithm(getAlgorithm())
                           << " has no setting '" << given.getName().getValue()
                           << "'"
                           << suggestNearest(
                                  given.getName(),
                                  llvm::map_to_vector(known, [](Setting each) {
                                    return each.name;
                                  }));
    if (failed(verifySetting(*this, *setting, given.getValue())))
      return failure();
  }
  if (getAlgorithm() == Algorithm::SGD && getSetting("nesterov") != 0 &&
      (getSetting("momentum") == 0 || getSetting("dampening") != 0))
    return emitOpError("needs a momentum and no dampening for 'nesterov'");
  if (getAlgorithm() == Algorithm::Custom &&
      getParentOp().getForm() == Form::Source &&
      getParentOp().getOps<UpdateOp>().empty())
    return emitOpError("is custom, but the model has no epl.update");
  return success();
}

static bool isTrainable(ParameterOp parameter) {
  return parameter.getRole() == Role::Weight &&
         isa<FloatType>(parameter.getType().getElementType());
}

LogicalResult OptimizerOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!getParameters())
    return success();
  for (auto name : getParametersAttr().getAsRange<FlatSymbolRefAttr>()) {
    auto parameter = symbols.lookupNearestSymbolFrom<ParameterOp>(*this, name);
    if (!parameter || !isTrainable(parameter))
      return emitOpError() << "lists " << name << ", which is no f32 weight";
  }
  return success();
}

SmallVector<ParameterOp, 4> OptimizerOp::getGroup() {
  ModelOp model = getParentOp();
  SmallVector<ParameterOp, 4> group;
  if (ArrayAttr names = getParametersAttr()) {
    SymbolTable symbols(model);
    for (auto name : names.getAsRange<FlatSymbolRefAttr>())
      group.push_back(symbols.lookup<ParameterOp>(name.getAttr()));
    return group;
  }
  DenseSet<StringRef> written;
  model.walk([&](WriteOp write) { written.insert(write.getParameter()); });
  for (ParameterOp parameter : model.getOps<ParameterOp>())
    if (isTrainable(parameter) && !written.contains(parameter.getSymName()))
      group.push_back(parameter);
  return group;
}

LogicalResult UpdateOp::verifyRegions() {
  ModelOp model = getParentOp();
  if (*model.getOps<UpdateOp>().begin() != *this)
    return emitOpError("is the model's second");
  if (model.getForm() != Form::Source)
    return emitOpError("may stand in a model of source form only");
  DenseSet<Attribute> written;
  for (Operation &op : getOps()) {
    auto value = dyn_cast<RunValueOp>(op);
    bool isAllowed =
        value ? value.getKind() == RunValue::Step ||
                    value.getKind() == RunValue::LearningRate
              : isa<nn::MathOpInterface, ReadOp, ReadGradientOp, WriteOp>(op);
    if (!isAllowed)
      return op.emitOpError("cannot stand in an epl.update");
    if (auto write = dyn_cast<WriteOp>(op);
        write && !written.insert(write.getParameterAttr()).second)
      return write.emitOpError()
             << "writes " << write.getParameterAttr() << " a second time";
  }
  return success();
}

} // namespace epl
