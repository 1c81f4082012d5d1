#include "Figures.h"

#include "Costs.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

using codegen::lifetimesOf;
using codegen::ofWeightsAttrName;
using codegen::slotsOf;

double Figures::modelFlopsUtilization() const {
  double done = 0, rate = 0;
  for (const StageFigures &stage : stages)
    done += stage.modelFlops;
  for (const Device &device : map->devices)
    rate += peakFlops(device, element);
  return forecast.seconds > 0 ? done / rate / forecast.seconds : 0;
}

double Figures::meanSeconds(int64_t stage, double RankForecast::*kind) const {
  double sum = 0, count = 0;
  for (const RankForecast &rank : forecast.ranks) {
    sum += rank.stage == stage ? rank.*kind : 0;
    count += rank.stage == stage ? 1 : 0;
  }
  return sum / count;
}

double Figures::idleFraction() const {
  auto count = static_cast<double>(stages.size());
  double idle = 0, busy = 0, length = 0;
  if (!config.get("cluster.spec").empty()) {
    for (int64_t stage = 0; stage < std::ssize(stages); ++stage)
      idle += meanSeconds(stage, &RankForecast::idle);
    return forecast.seconds > 0 ? idle / count / forecast.seconds : 0;
  }
  for (auto [stage, timings] : llvm::zip(stages, simulate(pipelineSchedule))) {
    busy += stage.flops;
    // A single batch goes through the stages one after another.
    length = microBatches == 1 ? busy : std::max(length, timings.back().end);
  }
  return length > 0 ? std::max(0.0, 1 - busy / length / count) : 0;
}

/// Under ZeRO v0, the accumulators are larger than the finished gradients.
static int64_t gradientBytes(FunctionOp function) {
  int64_t finished = 0, accumulated = 0;
  for (GradientOp gradient : function.getOps<GradientOp>())
    if (!gradient.getValue().getDefiningOp<ToHostOp>())
      finished += nn::bytesOf(gradient);
  ValueSet gradients = gradientValues(function);
  for (AccumulateOp sum : function.getOps<AccumulateOp>())
    if (gradients.contains(sum))
      accumulated += nn::bytesOf(sum);
  return std::max(finished, accumulated);
}

/// On one device of a replica with an even share.
static double matmulFlops(FunctionOp function, int64_t microBatches) {
  double flops = 0, times = 1;
  for (Operation &op : function.getOps()) {
    if (auto section = dyn_cast<SectionOp>(op))
      times = isPerMicroBatch(section.getPhase())
                  ? static_cast<double>(microBatches)
                  : 1;
    if (isHeavy(&op) && !op.hasAttr(recomputedAttrName))
      flops +=
          times * static_cast<double>(cast<nn::MathOpInterface>(op).getFlops());
  }
  return flops;
}

static LogicalResult countModel(ModelOp model, Figures &figures) {
  FailureOr<PipelineSchedule> pipelineSchedule =
      pipelineScheduleOf(model, Purpose::Train);
  if (failed(pipelineSchedule) || failed(readConfig(model, figures.config)))
    return failure();
  figures.pipelineSchedule = std::move(*pipelineSchedule);
  figures.stages.resize(figures.pipelineSchedule.size());
  figures.batch = model.getBatchSize();
  figures.microBatches = model.getAxisSize(microAxis);
  figures.expertDevices = model.getAxisSize(expertAxis);
  figures.contextDevices = model.getAxisSize(contextAxis);
  figures.element = factorType(figures.config, model.getContext());
  for (auto [index, stage] : llvm::enumerate(figures.stages)) {
    stage.data = countBatchShards(model);
    (model.getSplits() && model.getSplitsAttr()[index] ? stage.split
                                                       : stage.data) *=
        model.getAxisSize(splitAxis, index);
    for (ScheduleEntry run : figures.pipelineSchedule[index].entries)
      stage.flops +=
          figures.pipelineSchedule[index].sections[run.section].flops;
    FunctionOp train = model.getFunction(Purpose::Train, index);
    stage.gradients = gradientBytes(train);
    stage.modelFlops =
        matmulFlops(train, figures.microBatches) *
        static_cast<double>(stage.data * stage.split * figures.contextDevices);
  }
  return success();
}

/// The most bytes that activations hold at once.
static int64_t maxActivations(exec::FunctionOp function) {
  std::map<int64_t, int64_t> changes;
  for (auto [buffer, first, last, inFrame] : lifetimesOf(function)) {
    if (inFrame || buffer->hasAttr(ofWeightsAttrName) ||
        exec::isOnHost(buffer.getType()))
      continue;
    changes[first] += exec::bytesOf(buffer.getType());
    changes[last + 1] -= exec::bytesOf(buffer.getType());
  }
  int64_t live = 0, most = 0;
  for (int64_t change : llvm::make_second_range(changes))
    most = std::max(most, live += change);
  return most + (function.getFrame()
                     ? function.getFrameAttr()[1] * slotsOf(function)
                     : 0);
}

/// For a collective, as a ring would send it, which is the least possible.
static int64_t bytesSentBy(Operation *op) {
  if (auto send = dyn_cast<exec::SendOp>(op))
    return exec::bytesOf(send.getMemory().getType());
  auto axis = op->getAttrOfType<StringAttr>("axis");
  if (!axis)
    return 0;
  int64_t ranks = exec::ranksAlong(op, axis);
  // An exchange counts as if the rows were spread evenly.
  auto exchange = dyn_cast<exec::ExchangeRowsOp>(op);
  Value sent =
      exchange && exchange.getBack() ? exchange.getMemory() : op->getOperand(0);
  int64_t toOthers = exec::bytesOf(sent.getType()) * (ranks - 1);
  if (isa<exec::AllGatherOp>(op))
    return toOthers;
  return (isa<exec::AllReduceOp>(op) ? 2 : 1) * toOthers / ranks;
}

static void countFunction(exec::FunctionOp function, int64_t microBatches,
                          SymbolTable &kernels, StageFigures &stage) {
  stage.activations = maxActivations(function);
  stage.slots = slotsOf(function);
  size_t sections = llvm::range_size(function.getOps<exec::SectionOp>()),
         begun = 0;
  for (Operation &op : function.getOps()) {
    begun += isa<exec::SectionOp>(op) ? 1 : 0;
    bool repeats =
        begun > 1 && begun < sections && !op.hasAttr(codegen::lastOnlyAttrName);
    int64_t times = repeats ? microBatches : 1;
    Work work;
    if (auto launch = dyn_cast<exec::LaunchOp>(op)) {
      stage.launches += times;
      work = workOf(launch, kernels);
    } else if (auto call = dyn_cast<exec::LibraryCall>(op)) {
      stage.calls += times;
      work = workOf(call);
    }
    stage.movedBytes += static_cast<double>(times) * work.bytes;
    stage.collectives += op.hasAttr("axis") ? times : 0;
    stage.sentBytes += times * bytesSentBy(&op);
  }
}

static void countProgram(exec::ProgramOp program, Figures &figures) {
  for (auto [index, stage, arena] :
       llvm::enumerate(figures.stages, program.getArenaAttr().asArrayRef())) {
    stage.peak = arena - codegen::predictBytesOf(program, index);
    stage.predictPeak = arena;
  }
  for (auto [stage, host] : llvm::zip(
           figures.stages, program.getHost().value_or(ArrayRef<int64_t>())))
    stage.host = host;
  for (exec::StateOp state : program.getOps<exec::StateOp>()) {
    if (exec::isOnHost(state.getType()))
      continue;
    StageFigures &stage = figures.stages[state.getStage()];
    (state.getRole() == Role::Optimizer ? stage.optimizer : stage.weights) +=
        exec::bytesOf(state.getType());
  }
  for (exec::CacheOp cache : program.getOps<exec::CacheOp>())
    figures.stages[cache.getStage()].weights += exec::bytesOf(cache.getType());
  SymbolTable kernels(program);
  for (exec::FunctionOp function : program.getOps<exec::FunctionOp>())
    if (function.getPurpose() == exec::Purpose::Train)
      countFunction(function, maxShareOf(figures.config, figures.microBatches),
                    kernels, figures.stages[function.getStage()]);
}

FailureOr<Figures> measure(ModuleOp module, bool forecasts) {
  Figures figures;
  if (failed(transformModel(
          module, "epl-translate", Form::Local, [&](ModelOp model) {
            if (failed(countModel(model, figures)))
              return failure();
            Config &config = figures.config;
            if (config.get("cluster.spec").empty() &&
                codegen::isForCuda(module))
              llvm::cantFail(config.add("cluster.spec", "h100x8"));
            if (forecasts || !config.get("cluster.spec").empty())
              figures.map = devicesOf(model, config);
            return success(figures.map ||
                           (!forecasts && config.get("cluster.spec").empty()));
          })))
    return failure();
  if (figures.map && !figures.map->devices.front().isCpu())
    codegen::selectCuda(module);
  FailureOr<exec::ProgramOp> program = codegen::lowerToProgram(module);
  if (failed(program))
    return failure();
  countProgram(*program, figures);
  if (forecasts)
    figures.forecast =
        simulate(*program, *figures.map, sharesOf(figures.config));
  return figures;
}

} // namespace epl
