// What each device computes, sends and holds, read from the real plan.

#include "epl/Codegen/Codegen.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Timetable.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace epl::codegen {
namespace {

/// Of one device of a stage, in one training step.
struct StageFigures : MemoryUse {
  int64_t data = 1, split = 1;
  double flops = 0;
  int64_t sentBytes = 0, launches = 0, calls = 0, collectives = 0;
  int64_t slots = 1;
};

struct Figures {
  /// A guide to the order of magnitude, for devices of these nominal rates.
  static constexpr double flopsPerSecond = 50e9, bytesPerSecond = 5e9;
  double seconds() const {
    return makespan / flopsPerSecond +
           static_cast<double>(most(&StageFigures::sentBytes)) / bytesPerSecond;
  }
  double idleFraction() const {
    double busy = 0;
    for (const StageFigures &stage : stages)
      busy += stage.flops;
    return makespan > 0
               ? std::max(0.0, 1 - busy / makespan /
                                       static_cast<double>(stages.size()))
               : 0;
  }
  int64_t most(int64_t StageFigures::*figure) const {
    return std::ranges::max(stages, {}, figure).*figure;
  }

  std::vector<StageFigures> stages;
  int64_t batch = 0, microBatches = 1;
  /// The length of the schedule, in FLOPs.
  double makespan = 0;
};

} // namespace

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

static Figures countModel(ModelOp model, const Timetable &timetable) {
  Figures figures{std::vector<StageFigures>(timetable.size()),
                  model.getBatchSize(), model.getAxisSize(microAxis)};
  std::vector<std::vector<Timing>> timings = simulate(timetable);
  for (auto [index, stage] : llvm::enumerate(figures.stages)) {
    stage.data = model.getAxisSize(dataAxis);
    (model.getSplits() && model.getSplitsAttr()[index] ? stage.split
                                                       : stage.data) *=
        model.getAxisSize(splitAxis, index);
    for (Run run : timetable[index].runs)
      stage.flops += timetable[index].sections[run.section].flops;
    stage.gradients = gradientBytes(model.getFunction(Purpose::Train, index));
    // A single batch goes through the stages one after another.
    if (figures.microBatches == 1)
      figures.makespan += stage.flops;
    else
      figures.makespan = std::max(figures.makespan, timings[index].back().end);
  }
  return figures;
}

/// The most bytes that activations hold at once.
static int64_t mostActivations(exec::FunctionOp function) {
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
  int64_t toOthers = exec::bytesOf(op->getOperand(0).getType()) * (ranks - 1);
  if (isa<exec::AllGatherOp>(op))
    return toOthers;
  return (isa<exec::AllReduceOp>(op) ? 2 : 1) * toOthers / ranks;
}

static void countFunction(exec::FunctionOp function, int64_t microBatches,
                          StageFigures &stage) {
  stage.activations = mostActivations(function);
  stage.slots = slotsOf(function);
  size_t sections = llvm::range_size(function.getOps<exec::SectionOp>()),
         begun = 0;
  for (Operation &op : function.getOps()) {
    begun += isa<exec::SectionOp>(op) ? 1 : 0;
    int64_t times = begun > 1 && begun < sections ? microBatches : 1;
    stage.launches += isa<exec::LaunchOp>(op) ? times : 0;
    stage.calls += isa<exec::CallOp>(op) ? times : 0;
    stage.collectives += op.hasAttr("axis") ? times : 0;
    stage.sentBytes += times * bytesSentBy(&op);
  }
}

static void countProgram(exec::ProgramOp program, Figures &figures) {
  for (auto [stage, arena] :
       llvm::zip(figures.stages, program.getArenaAttr().asArrayRef()))
    stage.peak = arena;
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
  for (exec::FunctionOp function : program.getOps<exec::FunctionOp>())
    if (function.getPurpose() == Purpose::Train)
      countFunction(function, figures.microBatches,
                    figures.stages[function.getStage()]);
}

static std::string asJson(const Figures &figures) {
  using llvm::json::Object;
  llvm::json::Array stages;
  for (const StageFigures &stage : figures.stages)
    stages.push_back(
        Object{{"mesh", Object{{"data", stage.data}, {"split", stage.split}}},
               {"flops", stage.flops},
               {"sent_bytes", stage.sentBytes},
               {"kernel_launches", stage.launches},
               {"library_calls", stage.calls},
               {"collectives", stage.collectives},
               {"micro_batches_held", stage.slots},
               {"memory", Object{{"weights", stage.weights},
                                 {"gradients", stage.gradients},
                                 {"optimizer", stage.optimizer},
                                 {"activations", stage.activations},
                                 {"peak", stage.peak},
                                 {"host", stage.host}}}});
  llvm::json::Value report =
      Object{{"mesh", Object{{"data", figures.most(&StageFigures::data)},
                             {"split", figures.most(&StageFigures::split)},
                             {"stages", std::ssize(figures.stages)},
                             {"micro_batches", figures.microBatches}}},
             {"batch", figures.batch},
             {"stages", std::move(stages)},
             {"idle_fraction", figures.idleFraction()},
             {"step_seconds", figures.seconds()}};
  return llvm::formatv("{0:2}\n", report);
}

static std::string scaled(double value, double base,
                          ArrayRef<const char *> units) {
  for (; value >= base && units.size() > 1; units = units.drop_front())
    value /= base;
  return llvm::formatv("{0,7:F1} {1}", value, units.front());
}

static std::string alignedBytes(int64_t bytes) {
  return scaled(static_cast<double>(bytes), 1024,
                {"B", "KiB", "MiB", "GiB", "TiB"});
}

std::string formatBytes(int64_t bytes) {
  return StringRef(alignedBytes(bytes)).ltrim().str();
}

static void printStage(llvm::raw_ostream &out, const StageFigures &stage) {
  auto bytes = [&](StringRef name, int64_t count) {
    out << llvm::formatv("  {0,-12}{1}\n", name, alignedBytes(count));
  };
  out << "Each device and step\n  computes    "
      << scaled(stage.flops, 1000,
                {"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"})
      << "\n";
  bytes("sends", stage.sentBytes);
  out << "  in " << stage.launches << " kernel launches, " << stage.calls
      << " library calls and " << stage.collectives
      << " collectives\nMemory of each device\n";
  bytes("weights", stage.weights);
  bytes("gradients", stage.gradients);
  bytes("optimizer", stage.optimizer);
  bytes("activations", stage.activations);
  bytes("peak", stage.peak);
  if (stage.host > 0)
    bytes("on its host", stage.host);
}

static std::string asText(const Figures &figures) {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << llvm::formatv("Mesh: data {0}, split {1}, stages {2}, micro-batches "
                       "{3}, for a batch of {4}\n",
                       figures.most(&StageFigures::data),
                       figures.most(&StageFigures::split),
                       figures.stages.size(), figures.microBatches,
                       figures.batch)
      << llvm::formatv("A step takes roughly {0:F1} ms at a nominal {1:F0} "
                       "GFLOP/s and {2:F0} GB/s, with devices {3:P0} idle\n",
                       figures.seconds() * 1e3, Figures::flopsPerSecond / 1e9,
                       Figures::bytesPerSecond / 1e9, figures.idleFraction());
  for (auto [index, stage] : llvm::enumerate(figures.stages)) {
    out << "\n";
    if (figures.stages.size() > 1)
      out << llvm::formatv(
          "Stage {0}: data {1}, split {2}, micro-batches held {3}\n", index,
          stage.data, stage.split, stage.slots);
    printStage(out, stage);
  }
  return text;
}

static FailureOr<Figures> count(ModuleOp module) {
  Figures figures;
  if (failed(transformModel(
          module, "epl-translate", Form::Local, [&](ModelOp model) {
            FailureOr<Timetable> timetable = timetableOf(model, Purpose::Train);
            if (succeeded(timetable))
              figures = countModel(model, *timetable);
            return LogicalResult(timetable);
          })))
    return failure();
  FailureOr<exec::ProgramOp> program = lowerToProgram(module);
  if (failed(program))
    return failure();
  countProgram(*program, figures);
  return figures;
}

FailureOr<std::vector<MemoryUse>> measureMemory(ModuleOp module) {
  FailureOr<Figures> figures = count(module);
  if (failed(figures))
    return failure();
  return std::vector<MemoryUse>(figures->stages.begin(), figures->stages.end());
}

FailureOr<std::string> report(ModuleOp module, ReportFormat format) {
  FailureOr<Figures> figures = count(module);
  if (failed(figures))
    return failure();
  return format == ReportFormat::Json ? asJson(*figures) : asText(*figures);
}

} // namespace epl::codegen
