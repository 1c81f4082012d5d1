// Replaces a local model by an exec program.

#include "CPU/EmitKernel.h"
#include "CUDA/Blocks.h"
#include "CUDA/EmitKernel.h"
#include "Fusion/Cost.h"
#include "Lowering.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Codegen/Passes.h"
#include "epl/Dialect/EPL/Reporting.h"
#include "epl/Transforms/PipelineSchedule.h"
#include "epl/Transforms/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_LOWERTOEXEC
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

MemRefType denseType(ArrayRef<int64_t> shape, Type element, bool onHost) {
  return MemRefType::get(
      shape, storageType(element), MemRefLayoutAttrInterface(),
      onHost ? StringAttr::get(element.getContext(), exec::hostSpace)
             : Attribute());
}

/// Owns what the functions share: state, constants and kernels.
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
      b.create<exec::StateOp>(parameter.getLoc(), name,
                              parameter.getSymNameAttr(),
                              denseType(type.getShape(), type.getElementType(),
                                        parameter.getHost()),
                              parameter.getRole(), parameter.getInitAttr(),
                              parameter.getAliasesAttr(), parameter.getStage(),
                              parameter.getShardAttr(),
                              parameter.getUnshardedShapeAttr(), IntegerAttr());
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

  /// Equal kernels, as those of equal layers are, are kept once.
  StringAttr addKernel(OwningOpRef<func::FuncOp> kernel) {
    llvm::hash_code hash{};
    kernel->walk([&](Operation *op) {
      hash =
          llvm::hash_combine(hash, op->getName(), op->getRawDictionaryAttrs(),
                             op->hashProperties());
    });
    SmallVector<func::FuncOp, 1> &alike = kernels[hash];
    for (func::FuncOp known : alike) {
      kernel->setSymNameAttr(known.getSymNameAttr());
      if (OperationEquivalence::isEquivalentTo(
              known, *kernel, OperationEquivalence::IgnoreLocations))
        return known.getSymNameAttr();
    }
    StringAttr name = numbered("kernel", kernelCount++);
    kernel->setSymNameAttr(name);
    alike.push_back(*kernel);
    b.insert(kernel.release());
    return name;
  }

  void addFunction(OwningOpRef<exec::FunctionOp> function) {
    b.insert(function.release());
  }

private:
  StringAttr numbered(StringRef prefix, size_t number) {
    return b.getStringAttr(prefix + Twine(number));
  }

  OpBuilder b;
  DenseMap<Attribute, StringAttr> states;
  DenseSet<Attribute> hosted;
  DenseMap<std::pair<Attribute, int64_t>, StringAttr> constants;
  DenseMap<llvm::hash_code, SmallVector<func::FuncOp, 1>> kernels;
  size_t kernelCount = 0;
};

/// Writes a schedule as an exec function.
class FunctionBuilder {
public:
  FunctionBuilder(ProgramBuilder &program, exec::FunctionOp function)
      : program(program), b(function.getContext()) {
    b.setInsertionPointToEnd(&function.getRegion().emplaceBlock());
  }

  void build(const Schedule &schedule, bool hasSections) {
    if (hasSections)
      b.create<exec::SectionOp>(b.getUnknownLoc());
    for (const Step &step : schedule.steps) {
      if (const auto *kernel = std::get_if<Kernel>(&step.work))
        launch(*kernel, schedule);
      else
        act(std::get<Action>(step.work));
    }
    for (const Buffer &buffer : schedule.buffers)
      if (Value own = memory.lookup(&buffer);
          own && buffer.isOfWeights && !buffer.isGlobal())
        exec::rootOf(own).getDefiningOp()->setDiscardableAttr(ofWeightsAttrName,
                                                              b.getUnitAttr());
  }

private:
  Value memoryOf(const Buffer *buffer, Location loc) {
    if (Value known = memory.lookup(buffer))
      return known;
    MemRefType type =
        denseType(buffer->count, buffer->element, buffer->isOnHost);
    Value value;
    if (buffer->host)
      value = viewOf(memoryOf(buffer->host, loc), buffer->start, type, loc);
    else if (buffer->isGlobal())
      value = b.create<exec::GlobalOp>(loc, type, buffer->global.getValue());
    else
      value = b.create<exec::BufferOp>(loc, type, IntegerAttr());
    return memory[buffer] = value;
  }

  Value viewOf(Value source, int64_t start, MemRefType type, Location loc) {
    if (source.getType() == type)
      return source;
    return b.create<exec::ViewOp>(loc, type, source, start);
  }

  Value viewOf(const View &view, Location loc) {
    MemRefType type =
        denseType(view.shape, view.buffer->element, view.buffer->isOnHost);
    if (!view.isRowMajor())
      type = MemRefType::Builder(type).setLayout(
          StridedLayoutAttr::get(b.getContext(), 0, view.strides));
    return viewOf(memoryOf(view.buffer, loc), view.offset, type, loc);
  }

  void launch(const Kernel &kernel, const Schedule &schedule) {
    EmittedKernel emitted = schedule.targetOf(kernel.nests.front()).isGpu
                                ? cuda::emitKernel(kernel, schedule.formulas)
                                : emitKernel(kernel, schedule.formulas);
    Cost cost = costOf(kernel, schedule.formulas);
    auto pattern = MemoryPattern::Streaming;
    int64_t steps = 0;
    if (schedule.targetOf(kernel.nests.front()).isGpu) {
      cuda::Grid grid = cuda::chooseGrid(kernel, schedule.formulas);
      int64_t most = 0;
      for (const Nest &nest : kernel.nests)
        most = std::max(most, nest.work());
      for (const Nest &nest : kernel.nests) {
        cuda::Walk walk = cuda::chooseWalk(nest, grid, schedule.formulas);
        steps += llvm::divideCeilSigned(
                     grid.shareOf(nest.parallel.range) * walk.team,
                     grid.threads * (walk.alongRows ? 1 : walk.lanes)) *
                 llvm::divideCeilSigned(nest.serial.range,
                                        walk.team *
                                            (walk.alongRows ? walk.lanes : 1));
        if (nest.work() < most)
          continue;
        if (nest.kind == Nest::Kind::Reduce && !walk.alongRows)
          pattern = MemoryPattern::ColumnSums;
        else if (walk.lanes == 1 && pattern == MemoryPattern::Streaming)
          pattern = MemoryPattern::Unvectorised;
      }
    }
    emitted.function.get()->setDiscardableAttr(
        costAttrName,
        b.getDenseI64ArrayAttr({cost.vectorOps, cost.bytes,
                                static_cast<int64_t>(pattern), steps}));
    Location loc = emitted.function->getLoc();
    SmallVector<Value> buffers = llvm::map_to_vector(
        emitted.arguments, [&](const View &each) { return viewOf(each, loc); });
    b.create<exec::LaunchOp>(
        loc, program.addKernel(std::move(emitted.function)).getValue(),
        emitted.tasks, buffers);
  }

  void act(const Action &action) {
    auto view = [&](const View &each) { return viewOf(each, action.loc); };
    SmallVector<Value> reads = llvm::map_to_vector(action.reads, view);
    SmallVector<Value> writes = llvm::map_to_vector(action.writes, view);
    action.build(b, action.loc, reads, writes);
  }

  ProgramBuilder &program;
  OpBuilder b;
  DenseMap<const Buffer *, Value> memory;
};

bool inMicroBatch(Operation *op) {
  while (op && !isa<SectionOp>(op))
    op = op->getPrevNode();
  return op && isPerMicroBatch(cast<SectionOp>(op).getPhase());
}

LogicalResult checkRunnable(ModelOp model) {
  for (StringRef axis : model.getMeshAttr().getAxes())
    if (!llvm::is_contained({dataAxis, splitAxis, microAxis, ownerAxis}, axis))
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

LogicalResult lowerToExec(ModelOp model) {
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
    Schedule schedule(targetOf(model));
    if (failed(Lowering(schedule, program,
                        config.getInteger("communication.num_communicators"))
                   .lower(function)))
      return failure();
    const StagePlan &stage =
        pipelineSchedules[function.getPurpose()][function.getStage()];
    OwningOpRef<exec::FunctionOp> lowered =
        OpBuilder(model.getContext())
            .create<exec::FunctionOp>(function.getLoc(), function.getPurpose(),
                                      function.getPadded(), function.getStage(),
                                      scheduleOf(stage, model.getContext()),
                                      DenseI64ArrayAttr());
    FunctionBuilder(program, *lowered)
        .build(schedule, stage.sections.size() > 1);
    program.addFunction(std::move(lowered));
  }
  model.erase();
  return success();
}

struct LowerToExec : impl::LowerToExecBase<LowerToExec> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Local,
                              lowerToExec)))
      signalPassFailure();
  }
};

} // namespace
} // namespace codegen

} // namespace epl
