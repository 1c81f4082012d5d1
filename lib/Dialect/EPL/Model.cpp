// The model, its parameters and its functions.

#include "epl/Dialect/EPL/Context.h"
#include "epl/Dialect/EPL/Ops.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace epl {

/// Names end up in JSON and in safetensors headers.
static LogicalResult checkName(Operation *op, StringRef name) {
  if (name.empty() || name == "__metadata__" || !llvm::json::isUTF8(name))
    return op->emitOpError(
        "needs a name that is UTF-8, not empty and not '__metadata__'");
  return success();
}

//===----------------------------------------------------------------------===//
// ModelOp
//===----------------------------------------------------------------------===//

FunctionOp ModelOp::getFunction(Purpose purpose, int64_t stage) {
  for (FunctionOp function : getOps<FunctionOp>())
    if (function.getPurpose() == purpose &&
        std::cmp_equal(function.getStage(), stage))
      return function;
  return {};
}

int64_t ModelOp::getAxisSize(StringRef axis) {
  return getMesh() ? getMeshAttr().getSize(axis) : 1;
}

int64_t ModelOp::getStageCount() {
  return getTensorParallelSizes() ? getTensorParallelSizesAttr().size() : 1;
}

int64_t ModelOp::getAxisSize(StringRef axis, int64_t stage) {
  return axis == splitAxis && getTensorParallelSizes()
             ? getTensorParallelSizesAttr()[stage]
             : getAxisSize(axis);
}

int64_t ModelOp::getBatchSize() {
  for (FunctionOp function : getOps<FunctionOp>())
    for (InputOp input : function.getOps<InputOp>())
      return input.getType().getDimSize(0) *
             (getForm() == Form::Local ? countBatchShards(*this) : 1);
  return 0;
}

LogicalResult ModelOp::verify() {
  if (getVersion() < 1 || getVersion() > currentVersion)
    return emitOpError() << "has the unknown format version "
                         << getVersionAttr().getInt();
  if (std::optional<APFloat> norm = getClipNorm())
    if (!(norm->convertToDouble() > 0))
      return emitOpError("needs a clip_norm above 0");
  if (getForm() == Form::Local && !getMesh())
    return emitOpError("in local form needs a mesh");
  if (getTensorParallelSizes() || getSplits()) {
    ArrayRef<int64_t> widths =
        getTensorParallelSizes().value_or(ArrayRef<int64_t>());
    if (widths.empty() || !getSplits() ||
        getSplits()->size() != widths.size() ||
        *llvm::min_element(widths) < 1 ||
        *llvm::max_element(widths) != getAxisSize(splitAxis))
      return emitOpError(
          "needs for each stage a flag in 'splits' and a positive width, of "
          "which the largest is the mesh's split axis");
  }
  for (auto [within, across] : {std::pair(expertAxis, expertDataAxis),
                                std::pair(contextAxis, contextDataAxis)})
    if (int64_t grouped = getAxisSize(within) * getAxisSize(across);
        grouped != 1 && grouped != getAxisSize(dataAxis))
      return emitOpError() << "needs the axes " << within << " and " << across
                           << " to divide data";
  // Everything in the body looks its stage up in the widths.
  for (Operation &op : getOps())
    if (auto stage = op.getAttrOfType<IntegerAttr>("stage"))
      if (stage.getInt() < 0 || stage.getInt() >= getStageCount())
        return op.emitOpError() << "is in stage " << stage.getInt()
                                << " of a model with " << getStageCount();
  return success();
}

static LogicalResult verifyNames(ModelOp model) {
  llvm::StringSet<> names;
  for (ParameterOp parameter : model.getOps<ParameterOp>()) {
    SmallVector<StringRef> own{parameter.getSymName()};
    if (ArrayAttr aliases = parameter.getAliasesAttr())
      llvm::append_range(own, aliases.getAsValueRange<StringAttr>());
    for (StringRef name : own) {
      if (failed(checkName(parameter, name)))
        return failure();
      if (!names.insert(name).second)
        return parameter.emitOpError()
               << "uses the name '" << name << "' again";
    }
  }
  return success();
}

static LogicalResult verifyBatch(ModelOp model) {
  InputOp first;
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    for (InputOp input : function.getOps<InputOp>()) {
      first = first ? first : input;
      if (input.getType().getDimSize(0) != first.getType().getDimSize(0))
        return input.emitOpError()
               << "has a batch of " << input.getType().getDimSize(0)
               << ", but '" << first.getName() << "' has one of "
               << first.getType().getDimSize(0);
    }
  }
  return success();
}

LogicalResult ModelOp::verifyRegions() {
  for (Operation &op : getOps()) {
    if (!isa<ParameterOp, OptimizerOp, UpdateOp, FunctionOp>(op))
      return op.emitOpError("must stand in an epl.function");
    auto function = dyn_cast<FunctionOp>(op);
    if (function &&
        getFunction(function.getPurpose(), function.getStage()) != function)
      return function.emitOpError()
             << "is the model's second '"
             << stringifyPurpose(function.getPurpose()) << "'";
  }
  if (!getFunction(Purpose::Train))
    return emitOpError("needs an 'epl.function train'");
  return failure(failed(verifyNames(*this)) || failed(verifyBatch(*this)));
}

LogicalResult ParameterOp::verify() {
  if (Type element = getType().getElementType();
      (element.isF16() || element.isBF16()) &&
      getParentOp().getForm() != Form::Local)
    return emitOpError("must be f32 in a source; to store a frozen weight in "
                       "16 bits, give it the attribute nn.storage");
  InitAttr init = getInitAttr();
  if (init && init.getKind() != InitKind::Constant &&
      !isa<FloatType>(getType().getElementType()))
    return emitOpError("needs floats for a random initialiser");
  if (std::optional<ArrayRef<int64_t>> spread = getUnshardedShape()) {
    int64_t replicas = getParentOp().getAxisSize(replicaAxisOf(*this));
    if (llvm::any_of(*spread, [](int64_t size) { return size < 1; }) ||
        !nn::hasWorkableShape(getType().clone(*spread)) ||
        getType() != getType().clone(llvm::divideCeilSigned(
                         ShapedType::getNumElements(*spread), replicas)))
      return emitOpError() << "is not one of " << replicas
                           << " runs of the shape [" << *spread << "]";
  }
  nn::Shape shape(getReplicaShape());
  if ((*this)->hasAttr(byExpertAttrName)) {
    if (shape.empty())
      return emitOpError("has no dimension for the experts to divide");
    shape[0] *= getParentOp().getAxisSize(expertAxis);
  }
  std::optional<ArrayRef<int64_t>> shard = getShard();
  if (!shard)
    return success();
  int64_t devices = getParentOp().getAxisSize(splitAxis, getStage());
  auto fits = [&](int64_t dim, int64_t groups, int64_t size) {
    return dim >= 0 && dim < std::ssize(shape) && groups >= 1 && size >= 1 &&
           (groups == 1 ||
            (size % groups == 0 && size / groups % devices == 0)) &&
           shape[dim] == llvm::divideCeilSigned(size, devices);
  };
  if (shard->size() != 3 || !fits((*shard)[0], (*shard)[1], (*shard)[2]))
    return emitOpError() << "is not one of " << devices
                         << " parts of the shard [dim, groups, size] = ["
                         << *shard << "]";
  return success();
}

//===----------------------------------------------------------------------===//
// FunctionOp
//===----------------------------------------------------------------------===//

RegionKind FunctionOp::getRegionKind(unsigned) { return RegionKind::SSACFG; }

static LogicalResult verifyPorts(FunctionOp function) {
  llvm::StringSet<> outputs;
  DenseSet<std::pair<Attribute, int64_t>> inputs;
  for (InputOp input : function.getOps<InputOp>())
    if (!inputs.insert({input.getNameAttr(), stageOf(input)}).second)
      return input.emitOpError()
             << "repeats the input '" << input.getName() << "'";
  for (OutputOp output : function.getOps<OutputOp>()) {
    if (failed(checkName(output, output.getName())))
      return failure();
    if (!outputs.insert(output.getName()).second)
      return output.emitOpError()
             << "repeats the output '" << output.getName() << "'";
    if (output.getName() == "loss" &&
        (nn::rankOf(output.getValue()) != 0 || !nn::isFloat(output.getValue())))
      return output.emitOpError() << "needs a loss of type tensor<f32>, not "
                                  << output.getValue().getType();
  }
  if (function.getPurpose() != Purpose::Predict && function.getStage() == 0 &&
      !outputs.contains("loss"))
    return function.emitOpError("needs an output named \"loss\"");
  return success();
}

LogicalResult FunctionOp::verifyRegions() {
  DenseSet<Attribute> written;
  bool isLocal = getParentOp().getForm() == Form::Local;
  WalkResult walk = getBody()->walk([&](Operation *op) -> WalkResult {
    bool isOfBackEnd =
        isLocal && op->getName().getDialectNamespace() == "fused";
    if (!isOfBackEnd &&
        !isa_and_present<EPLDialect, nn::NNDialect>(op->getDialect()))
      return op->emitOpError("cannot stand in an epl.function, which takes "
                             "the nn and epl dialects");
    auto write = dyn_cast<WriteOp>(op);
    if (write && getPurpose() != Purpose::Train &&
        getPurpose() != Purpose::Calibrate)
      return write.emitOpError("may stand in the training function only");
    if (write && !written.insert(write.getParameterAttr()).second)
      return write.emitOpError()
             << "writes " << write.getParameterAttr() << " a second time";
    return WalkResult::advance();
  });
  return walk.wasInterrupted() ? failure() : verifyPorts(*this);
}

//===----------------------------------------------------------------------===//
// Values that enter and leave a function
//===----------------------------------------------------------------------===//

LogicalResult InputOp::verify() {
  if (getType().getRank() == 0)
    return emitOpError("needs the batch as its first dimension");
  return checkName(*this, getName());
}

LogicalResult RunValueOp::verify() {
  bool isRate = getKind() == RunValue::LearningRate;
  if (isRate != nn::isFloat(getResult()))
    return emitOpError() << "gives " << (isRate ? "f32" : "i64") << " for "
                         << stringifyRunValue(getKind());
  auto model = (*this)->getParentOfType<ModelOp>();
  size_t count = 1;
  if (model && isRate)
    count = llvm::range_size(model.getOps<OptimizerOp>());
  else if (model && getKind() == RunValue::Rank)
    count = model.getMesh() ? model.getMeshAttr().getAxes().size() : 0;
  if (getIndex() >= count)
    return emitOpError() << "needs an index below " << count;
  return success();
}

static LogicalResult verifyAccess(Operation *op, SymbolTableCollection &symbols,
                                  FlatSymbolRefAttr name, Type type) {
  auto parameter = symbols.lookupNearestSymbolFrom<ParameterOp>(op, name);
  if (!parameter)
    return op->emitOpError() << "names " << name << ", which is no parameter";
  if (parameter.getType() != type)
    return op->emitOpError() << "takes " << name << " as " << type
                             << ", but it is " << parameter.getType();
  return success();
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyAccess(*this, symbols, getParameterAttr(), getType());
}
LogicalResult ReadGradientOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyAccess(*this, symbols, getParameterAttr(), getType());
}
LogicalResult WriteOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyAccess(*this, symbols, getParameterAttr(), getValue().getType());
}
LogicalResult GradientOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto weight =
      symbols.lookupNearestSymbolFrom<ParameterOp>(*this, getParameterAttr());
  if (weight && getFlatShard() &&
      getType() ==
          weight.getType().clone(llvm::divideCeilSigned(
              ShapedType::getNumElements(weight.getReplicaShape()),
              weight.getParentOp().getAxisSize(replicaAxisOf(weight)))))
    return success();
  if (weight && getFlatShard())
    return emitOpError() << "is not one replica's run of "
                         << getParameterAttr();
  return verifyAccess(*this, symbols, getParameterAttr(), getType());
}

} // namespace epl
