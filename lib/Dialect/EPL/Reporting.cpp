#include "epl/Dialect/EPL/Reporting.h"

#include <cmath>

using namespace mlir;

namespace epl {

/// On a model: what the runtime needs to read users' files.
static constexpr StringLiteral paddingAttrName = "epl.padding";
static constexpr StringLiteral startingValuesAttrName = "epl.starting_values";

static constexpr StringLiteral valueCollections[] = {
    "mean", "sum", "concat", "local_mean", "local_sum", "local_concat"};
static constexpr StringLiteral metrics[] = {
    "accuracy",        "auc",          "precision", "recall", "f1",
    "macro_precision", "macro_recall", "macro_f1"};

StringRef collectionOf(OutputOp output) {
  auto all = output->getParentOfType<ModelOp>()->getAttrOfType<DictionaryAttr>(
      collectionsAttrName);
  auto kind = all ? all.getAs<StringAttr>(output.getName()) : StringAttr();
  return kind ? kind.getValue() : "";
}

bool servesMetric(StringRef collection) {
  return collection == "labels" || llvm::is_contained(metrics, collection);
}

DictionaryAttr reportingOf(ModelOp model) {
  Builder b(model.getContext());
  NamedAttrList entries;
  for (StringRef name : {collectionsAttrName, totalsAttrName, paddingAttrName,
                         startingValuesAttrName})
    if (Attribute value = model->getAttr(name))
      entries.set(name.split('.').second, value);
  SmallVector<Attribute> schedules;
  for (OptimizerOp optimizer : model.getOps<OptimizerOp>()) {
    Attribute schedule = optimizer->getAttr(scheduleAttrName);
    schedules.push_back(schedule ? schedule : b.getDictionaryAttr({}));
  }
  if (llvm::any_of(model.getOps<OptimizerOp>(), [](OptimizerOp op) {
        return op->hasAttr(scheduleAttrName);
      }))
    entries.set("schedules", b.getArrayAttr(schedules));
  return entries.getDictionary(model.getContext());
}

static LogicalResult verifySchedule(Operation *op, DictionaryAttr schedule) {
  auto steps = schedule.getAs<DenseI64ArrayAttr>("steps");
  auto factors = schedule.getAs<DenseF64ArrayAttr>("factors");
  if (steps && factors && schedule.size() == 2 && !steps.empty() &&
      steps.size() == factors.size() && steps[0] == 1 &&
      std::adjacent_find(steps.asArrayRef().begin(), steps.asArrayRef().end(),
                         std::greater_equal()) == steps.asArrayRef().end() &&
      llvm::all_of(factors.asArrayRef(), [](double factor) {
        return factor >= 0 && std::isfinite(factor);
      }))
    return success();
  return op->emitOpError("needs a schedule of `steps` that ascend from 1, and "
                         "as many `factors`, which are not negative");
}

/// Each function that has a metric has its labels, in the same shape.
static LogicalResult verifyMetric(ModelOp model, StringRef name,
                                  DictionaryAttr collections) {
  std::string labelsName = (name + ".labels").str();
  auto kind = collections.getAs<StringAttr>(labelsName);
  bool isValid = kind && kind == "labels";
  // The operations inside have not been verified yet.
  model->walk([&](FunctionOp function) {
    DenseMap<Attribute, ShapedType> types;
    function->walk([&](OutputOp output) {
      if (output->getNumOperands() == 1)
        types[output.getNameAttr()] =
            dyn_cast<RankedTensorType>(output->getOperand(0).getType());
    });
    ShapedType values = types.lookup(StringAttr::get(model.getContext(), name));
    ShapedType labels =
        types.lookup(StringAttr::get(model.getContext(), labelsName));
    isValid &= !values || (labels && values.getRank() > 0 &&
                           values.getShape() == labels.getShape());
  });
  if (isValid)
    return success();
  return model.emitOpError()
         << "needs a row for each example in the metric '" << name
         << "', and an output '" << labelsName
         << "' of the same shape in the collection \"labels\"";
}

static LogicalResult verifyCollections(ModelOp model, DictionaryAttr all) {
  for (NamedAttribute entry : all) {
    auto kind = dyn_cast<StringAttr>(entry.getValue());
    if (!kind || !(servesMetric(kind) ||
                   llvm::is_contained(valueCollections, kind.getValue())))
      return model.emitOpError()
             << "puts '" << entry.getName().getValue()
             << "' into the unknown collection " << entry.getValue();
    if (llvm::is_contained(metrics, kind.getValue()) &&
        failed(verifyMetric(model, entry.getName(), all)))
      return failure();
  }
  return success();
}

/// Whether the manifest can hold it.
static bool isPlain(Attribute attribute) {
  if (auto list = dyn_cast<ArrayAttr>(attribute))
    return llvm::all_of(list, isPlain);
  if (auto entries = dyn_cast<DictionaryAttr>(attribute))
    return llvm::all_of(entries, [](NamedAttribute entry) {
      return isPlain(entry.getValue());
    });
  if (auto integer = dyn_cast<IntegerAttr>(attribute))
    return integer.getType().isSignlessInteger(64) || isa<BoolAttr>(attribute);
  return isa<StringAttr, FloatAttr, DenseI64ArrayAttr, DenseF64ArrayAttr>(
      attribute);
}

std::optional<LogicalResult> verifyReporting(Operation *op,
                                             NamedAttribute attribute) {
  StringRef name = attribute.getName();
  auto entries = dyn_cast<DictionaryAttr>(attribute.getValue());
  if (!entries)
    return std::nullopt;
  if (name == scheduleAttrName && isa<OptimizerOp>(op))
    return verifySchedule(op, entries);
  if (name == collectionsAttrName && isa<ModelOp>(op))
    return verifyCollections(cast<ModelOp>(op), entries);
  if (llvm::is_contained({totalsAttrName, reportingAttrName, paddingAttrName,
                          startingValuesAttrName},
                         name) &&
      isPlain(entries))
    return success();
  return std::nullopt;
}

} // namespace epl
