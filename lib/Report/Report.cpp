// The report, as text and as JSON.

#include "epl/Report/Report.h"
#include "Html.h"
#include "Planner/Options.h"
#include "Planner/Units.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace epl {

static std::string asJson(const Figures &figures) {
  using llvm::json::Object;
  llvm::json::Array stages;
  for (auto [index, stage] : llvm::enumerate(figures.stages))
    stages.push_back(Object{
        {"mesh", Object{{"data", stage.data}, {"split", stage.split}}},
        {"flops", stage.flops},
        {"moved_bytes", static_cast<int64_t>(stage.movedBytes)},
        {"sent_bytes", stage.sentBytes},
        {"kernel_launches", stage.launches},
        {"library_calls", stage.calls},
        {"collectives", stage.collectives},
        {"micro_batches_held", stage.slots},
        {"compute_seconds",
         figures.meanSeconds(index, &RankForecast::computing)},
        {"exposed_communication_seconds",
         figures.meanSeconds(index, &RankForecast::communicating)},
        {"idle_seconds", figures.meanSeconds(index, &RankForecast::idle)},
        {"memory", Object{{"weights", stage.weights},
                          {"gradients", stage.gradients},
                          {"optimizer", stage.optimizer},
                          {"activations", stage.activations},
                          {"peak", stage.peak},
                          {"predict_peak", stage.predictPeak},
                          {"host", stage.host}}}});
  llvm::json::Value report = Object{
      {"mesh", Object{{"data", figures.most(&StageFigures::data)},
                      {"split", figures.most(&StageFigures::split)},
                      {"context", figures.contextDevices},
                      {"expert", figures.expertDevices},
                      {"stages", std::ssize(figures.stages)},
                      {"micro_batches", figures.microBatches}}},
      {"batch", figures.batch},
      {"stages", std::move(stages)},
      {"idle_fraction", figures.idleFraction()},
      {"mfu", figures.modelFlopsUtilization()},
      {"simulated_for", llvm::json::fixUTF8(describeDevices(*figures.map))},
      {"options", llvm::json::fixUTF8(layoutOptions(figures.config))},
      {"step_seconds", figures.forecast.seconds}};
  return llvm::formatv("{0:2}\n", report);
}

static void printStage(llvm::raw_ostream &out, const Figures &figures,
                       int64_t index) {
  const StageFigures &stage = figures.stages[index];
  auto row = [&](StringRef name, StringRef figure) {
    auto [number, unit] = figure.split(' ');
    out << llvm::formatv("  {0,-12}{1,7} {2}\n", name, number, unit);
  };
  out << "Each device and step\n";
  row("computes", formatFlops(stage.flops));
  row("moves", formatBytes(static_cast<int64_t>(stage.movedBytes)));
  row("sends", formatBytes(stage.sentBytes));
  out << "  in " << stage.launches << " kernel launches, " << stage.calls
      << " library calls and " << stage.collectives
      << " collectives\nMemory of each device\n";
  row("weights", formatBytes(stage.weights));
  row("gradients", formatBytes(stage.gradients));
  row("optimizer", formatBytes(stage.optimizer));
  row("activations", formatBytes(stage.activations));
  row("peak", formatBytes(stage.peak));
  if (stage.predictPeak > stage.peak)
    row("to predict", formatBytes(stage.predictPeak));
  if (stage.host > 0)
    row("on its host", formatBytes(stage.host));
  out << "Simulated time\n";
  row("computing",
      formatSeconds(figures.meanSeconds(index, &RankForecast::computing)));
  row("in transfers",
      formatSeconds(figures.meanSeconds(index, &RankForecast::communicating)));
  row("idle", formatSeconds(figures.meanSeconds(index, &RankForecast::idle)));
}

static std::string asText(const Figures &figures) {
  std::string text;
  llvm::raw_string_ostream out(text);
  std::string context;
  if (figures.contextDevices > 1)
    context = llvm::formatv("context {0}, ", figures.contextDevices);
  out << llvm::formatv(
             "Mesh: data {0}, {5}split {1}, stages {2}, micro-batches "
             "{3}, for a batch of {4}\n",
             figures.most(&StageFigures::data),
             figures.most(&StageFigures::split), figures.stages.size(),
             figures.microBatches, figures.batch, context)
      << llvm::formatv("Simulated for {0}, a step takes {1} at {2:P0} MFU, "
                       "with devices {3:P0} idle\n",
                       describeDevices(*figures.map),
                       formatSeconds(figures.forecast.seconds),
                       figures.modelFlopsUtilization(), figures.idleFraction());
  if (StringRef shares = figures.config.get("pipeline.replica_shares");
      !shares.empty())
    out << "The replicas take " << shares
        << " micro-batches; work is that of the busiest\n";
  if (figures.expertDevices > 1)
    out << "Groups of " << figures.expertDevices
        << " replicas divide the experts; memory is that of a device that gets "
           "all of its group's rows, and work that of even routing\n";
  for (auto [index, stage] : llvm::enumerate(figures.stages)) {
    out << "\n";
    if (figures.stages.size() > 1)
      out << llvm::formatv(
          "Stage {0}: data {1}, split {2}, micro-batches held {3}\n", index,
          stage.data, stage.split, stage.slots);
    printStage(out, figures, index);
  }
  return text;
}

FailureOr<std::string> report(ModuleOp module, ReportFormat format) {
  // Lowering takes the model apart.
  std::vector<TensorLayout> tensors;
  if (format == ReportFormat::Html)
    for (ModelOp model : module.getOps<ModelOp>())
      tensors = listLargeTensors(model);
  FailureOr<Figures> figures = measure(module, /*forecasts=*/true);
  if (failed(figures))
    return failure();
  if (format == ReportFormat::Html)
    return asHtml(*figures, tensors);
  return format == ReportFormat::Json ? asJson(*figures) : asText(*figures);
}

} // namespace epl
