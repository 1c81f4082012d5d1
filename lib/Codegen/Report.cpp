// What each device computes, sends and holds, read from the real plan.

#include "epl/Codegen/Codegen.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace epl::codegen {
namespace {

/// Per device and training step.
struct Figures {
  /// A guide to the order of magnitude, for a device of these nominal rates.
  static constexpr double flopsPerSecond = 50e9, bytesPerSecond = 5e9;
  double seconds() const {
    return static_cast<double>(flops) / flopsPerSecond +
           static_cast<double>(sentBytes) / bytesPerSecond;
  }

  int64_t replicas = 1, batch = 0, flops = 0, sentBytes = 0;
  int64_t weights = 0, gradients = 0, optimizer = 0, activations = 0, peak = 0;
  int64_t launches = 0, calls = 0, collectives = 0;
};

} // namespace

static void countModel(ModelOp model, Figures &figures) {
  for (Operation &op : model.getFunction(Purpose::Train).getOps()) {
    if (auto math = dyn_cast<nn::MathOpInterface>(op))
      figures.flops += math.getFlops();
    if (auto gradient = dyn_cast<GradientOp>(op))
      figures.gradients += nn::bytesOf(gradient);
  }
}

/// The most bytes that buffers other than gradients hold at once.
static int64_t mostActivations(exec::FunctionOp function) {
  std::map<int64_t, int64_t> changes;
  for (auto [buffer, first, last] : lifetimesOf(function)) {
    if (buffer->hasAttr(gradientsAttrName))
      continue;
    changes[first] += exec::bytesOf(buffer.getType());
    changes[last + 1] -= exec::bytesOf(buffer.getType());
  }
  int64_t live = 0, most = 0;
  for (int64_t change : llvm::make_second_range(changes))
    most = std::max(most, live += change);
  return most;
}

static void countProgram(exec::ProgramOp program, Figures &figures) {
  int64_t ranks = figures.replicas = program.getMesh().getSize(dataAxis);
  figures.batch = program.getBatchAttr().getInt();
  figures.peak = program.getArenaAttr().getInt();
  for (exec::StateOp state : program.getOps<exec::StateOp>())
    (state.getRole() == Role::Optimizer ? figures.optimizer
                                        : figures.weights) +=
        exec::bytesOf(state.getType());

  for (exec::FunctionOp function : program.getOps<exec::FunctionOp>()) {
    if (function.getPurpose() != Purpose::Train)
      continue;
    figures.activations = mostActivations(function);
    for (Operation &op : function.getOps()) {
      figures.launches += isa<exec::LaunchOp>(op) ? 1 : 0;
      figures.calls += isa<exec::CallOp>(op) ? 1 : 0;
      figures.collectives += isa<exec::WaitOp>(op) ? 1 : 0;
      // As a ring would send it, which is the least possible.
      if (auto reduce = dyn_cast<exec::AllReduceOp>(op))
        figures.sentBytes += exec::bytesOf(reduce.getMemory().getType()) * 2 *
                             (ranks - 1) / ranks;
      if (auto gather = dyn_cast<exec::AllGatherOp>(op))
        figures.sentBytes +=
            exec::bytesOf(gather.getSource().getType()) * (ranks - 1);
    }
  }
}

static std::string asJson(const Figures &figures) {
  using llvm::json::Object;
  Object stage{{"flops", figures.flops},
               {"sent_bytes", figures.sentBytes},
               {"kernel_launches", figures.launches},
               {"library_calls", figures.calls},
               {"collectives", figures.collectives},
               {"memory", Object{{"weights", figures.weights},
                                 {"gradients", figures.gradients},
                                 {"optimizer", figures.optimizer},
                                 {"activations", figures.activations},
                                 {"peak", figures.peak}}}};
  // One stage never waits for another.
  llvm::json::Value report =
      Object{{"mesh", Object{{"data", figures.replicas},
                             {"split", 1},
                             {"stages", 1},
                             {"micro_batches", 1}}},
             {"batch", figures.batch},
             {"stages", llvm::json::Array{std::move(stage)}},
             {"idle_fraction", 0.0},
             {"step_seconds", figures.seconds()}};
  return llvm::formatv("{0:2}\n", report);
}

static std::string scaled(int64_t count, double base,
                          ArrayRef<const char *> units) {
  auto value = static_cast<double>(count);
  for (; value >= base && units.size() > 1; units = units.drop_front())
    value /= base;
  return llvm::formatv("{0,7:F1} {1}", value, units.front());
}

static std::string asText(const Figures &figures) {
  std::string text;
  llvm::raw_string_ostream out(text);
  auto bytes = [&](StringRef name, int64_t count) {
    out << llvm::formatv(
        "  {0,-12}{1}\n", name,
        scaled(count, 1024, {"B", "KiB", "MiB", "GiB", "TiB"}));
  };
  out << "Mesh: data " << figures.replicas << ", with "
      << figures.batch / figures.replicas << " of the batch's " << figures.batch
      << " examples on each device\n\nEach device and step\n  computes    "
      << scaled(figures.flops, 1000,
                {"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"})
      << "\n";
  bytes("sends", figures.sentBytes);
  out << "  in " << figures.launches << " kernel launches, " << figures.calls
      << " library calls and " << figures.collectives << " collectives\n"
      << llvm::formatv("  roughly {0:F4} s at a nominal {1:F0} GFLOP/s and "
                       "{2:F0} GB/s\n",
                       figures.seconds(), Figures::flopsPerSecond / 1e9,
                       Figures::bytesPerSecond / 1e9)
      << "\nMemory of each device\n";
  bytes("weights", figures.weights);
  bytes("gradients", figures.gradients);
  bytes("optimizer", figures.optimizer);
  bytes("activations", figures.activations);
  bytes("peak", figures.peak);
  return text;
}

FailureOr<std::string> report(ModuleOp module, ReportFormat format) {
  ModelOp model = findModel(module);
  if (!model)
    return failure();
  Figures figures;
  countModel(model, figures);
  FailureOr<exec::ProgramOp> program = lowerToProgram(module);
  if (failed(program))
    return failure();
  countProgram(*program, figures);
  return format == ReportFormat::Json ? asJson(figures) : asText(figures);
}

} // namespace epl::codegen
