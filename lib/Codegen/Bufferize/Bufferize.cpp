// Replaces a local model by an exec program.

#include "Lowering.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Codegen/Passes.h"
#include "epl/Dialect/EPL/Reporting.h"
#include "epl/Transforms/PipelineSchedule.h"
#include "epl/Transforms/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_BUFFERIZE
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// Owns what the functions share: state and constants.
class ProgramBuilder : public Globals {
public:
  ProgramBuilder(ModelOp model, const Config &config) : b(model) {
    SmallVector<double> rates;
    for (OptimizerOp optimizer : model.getOps<OptimizerOp>())
      rates.push_back(optimizer.getSetting("lr"));
    const int64_t one = 1;
    auto program = b.create<exec::ProgramOp>(
        model.getLoc(), model.getMeshAttr(),
        model.getTensorParallelSizes().value_or(ArrayRef<int64_t>(one)),
        model.getBatchSize(), rates, DenseI64ArrayAttr(), DenseI64ArrayAttr());
    if (DictionaryAttr reporting = reportingOf(model); !reporting.empty())
      program->setAttr(reportingAttrName, reporting);
    for (auto [name, key] :
         {std::pair(sharesAttrName, "pipeline.replica_shares"),
          std::pair(placementAttrName, "cluster.placement")})
      if (!config.get(key).empty())
        program->setDiscardableAttr(
            name, b.getDenseI64ArrayAttr(config.getIntegers(key)));
    b.setInsertionPointToEnd(&program.getRegion().emplaceBlock());
    for (ParameterOp parameter : model.getOps<ParameterOp>()) {
      StringAttr name = numbered("state", states.size());
      states[parameter.getSymNameAttr()] = name;
      if (parameter.getHost())
        hosted.insert(parameter.getSymNameAttr());
      RankedTensorType type = parameter.getType();
      auto state = b.create<exec::StateOp>(
          parameter.getLoc(), name, parameter.getSymNameAttr(),
          denseType(type.getShape(), type.getElementType(),
                    parameter.getHost()),
          parameter.getRole(), parameter.getInitAttr(),
          parameter.getAliasesAttr(), parameter.getStage(),
          parameter.getShardAttr(), parameter.getUnshardedShapeAttr(),
          IntegerAttr());
      if (Attribute mark = parameter->getDiscardableAttr(byExpertAttrName))
        state->setDiscardableAttr(byExpertAttrName, mark);
    }
  }

  StringAttr stateOf(StringAttr parameter) override {
    return states.lookup(parameter);
  }

  bool isOnHost(StringAttr parameter) override {
    return hosted.contains(parameter);
  }

  StringAttr constantOf(DenseElementsAttr value, int64_t stage) override {
    StringAttr &name = constants[{value, stage}];
    if (name)
      return name;
    name = numbered("constant", constants.size() - 1);
    if (value.getElementType().isInteger(1))
      value = value.mapValues(b.getI8Type(),
                              [](const APInt &bit) { return bit.zext(8); });
    b.create<exec::ConstantOp>(b.getUnknownLoc(), name, value, stage,
                               IntegerAttr());
    return name;
  }

  exec::FunctionOp addFunction(FunctionOp source, DenseI64ArrayAttr schedule) {
    b.setInsertionPointToEnd(b.getBlock());
    auto function = b.create<exec::FunctionOp>(
        source.getLoc(), static_cast<exec::Purpose>(source.getPurpose()),
        source.getPadded(), source.getStage(), schedule, DenseI64ArrayAttr());
    Block &body = function.getRegion().emplaceBlock();
    if (schedule)
      OpBuilder::atBlockEnd(&body).create<exec::SectionOp>(b.getUnknownLoc());
    // Constants that it asks for come before it.
    b.setInsertionPoint(function);
    return function;
  }

private:
  StringAttr numbered(StringRef prefix, size_t number) {
    return b.getStringAttr(prefix + Twine(number));
  }

  OpBuilder b;
  DenseMap<Attribute, StringAttr> states;
  DenseSet<Attribute> hosted;
  DenseMap<std::pair<Attribute, int64_t>, StringAttr> constants;
};

bool inMicroBatch(Operation *op) {
  while (op && !isa<SectionOp>(op))
    op = op->getPrevNode();
  return op && isPerMicroBatch(cast<SectionOp>(op).getPhase());
}

LogicalResult checkRunnable(ModelOp model) {
  for (StringRef axis : model.getMeshAttr().getAxes())
    if (!llvm::is_contained({dataAxis, splitAxis, microAxis, ownerAxis,
                             expertAxis, expertDataAxis, contextAxis,
                             contextDataAxis},
                            axis))
      return emitError(model.getLoc()) << "the runtime takes meshes with the "
                                          "axes data, split and micro, not '"
                                       << axis << "'";
  if (model.getAxisSize(splitAxis) > 1 && !model.getTensorParallelSizes())
    return emitError(model.getLoc(), "a mesh with a split axis needs 'widths'");
  SymbolTable symbols(model);
  WalkResult walk = model.walk([&](Operation *op) -> WalkResult {
    auto name = op->getAttrOfType<FlatSymbolRefAttr>("parameter");
    if (name && std::cmp_not_equal(
                    symbols.lookup<ParameterOp>(name.getAttr()).getStage(),
                    stageOf(op)))
      return emitError(op->getLoc()) << name << " lies in another stage";
    auto axis = op->getAttrOfType<StringAttr>("axis");
    if ((isTotal(op) || (axis && isInTime(axis))) &&
        (!(isTotal(op) || isa<ShardOp>(op)) || !inMicroBatch(op)))
      return emitError(op->getLoc())
             << op->getName() << " cannot work on micro-batches here";
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

DenseI64ArrayAttr scheduleOf(const StagePlan &stage, MLIRContext *context) {
  if (stage.sections.size() == 1)
    return {};
  SmallVector<int64_t> table;
  for (ScheduleEntry run : stage.entries)
    table.append({static_cast<int64_t>(run.section), run.microBatch, run.slot});
  return DenseI64ArrayAttr::get(context, table);
}

LogicalResult bufferize(ModelOp model) {
  Config config;
  if (failed(checkRunnable(model)) || failed(readConfig(model, config)) ||
      failed(checkDeviceLists(model, config)))
    return failure();
  std::map<Purpose, PipelineSchedule> pipelineSchedules;
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    if (pipelineSchedules.contains(function.getPurpose()))
      continue;
    FailureOr<PipelineSchedule> pipelineSchedule =
        pipelineScheduleOf(model, function.getPurpose());
    if (failed(pipelineSchedule))
      return failure();
    pipelineSchedules[function.getPurpose()] = std::move(*pipelineSchedule);
  }

  ProgramBuilder program(model, config);
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    const StagePlan &stage =
        pipelineSchedules[function.getPurpose()][function.getStage()];
    Lowering lowering(
        program.addFunction(function, scheduleOf(stage, model.getContext())),
        program, config.getInteger("communication.num_communicators"));
    if (failed(lowering.lower(function)))
      return failure();
  }
  model.erase();
  return success();
}

struct Bufferize : impl::BufferizeBase<Bufferize> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Local,
                              bufferize)))
      signalPassFailure();
  }
};

} // namespace
} // namespace codegen

} // namespace epl
