#include "Html.h"

#include "Planner/Options.h"
#include "Planner/Trial.h"
#include "Planner/Units.h"
#include "epl/Dialect/EPL/Time.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using llvm::formatv;

namespace epl {
namespace {

constexpr llvm::StringLiteral head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>EPL plan</title>
<style>
:root { color-scheme: light dark; --faint: #8884; --dim: #777; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1080px; margin: 24px auto; padding: 0 16px; }
h1 { font-size: 22px; margin: 0; } h2 { font-size: 17px; margin: 26px 0 6px; }
p { margin: 4px 0; } code, .name { font: 13px ui-monospace, monospace; overflow-wrap: anywhere; }
.dim { color: var(--dim); }
.tiles { display: flex; flex-wrap: wrap; gap: 10px; margin-top: 14px; }
.tiles div { flex: 1; border: 1px solid var(--faint); border-radius: 6px; padding: 8px 12px; white-space: nowrap; }
.tiles b { display: block; font-size: 20px; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th, td { text-align: left; padding: 3px 12px 3px 0; border-bottom: 1px solid var(--faint); vertical-align: top; }
.number { text-align: right; white-space: nowrap; }
.rank { display: inline-block; min-width: 22px; margin: 1px; padding: 1px 4px; border-radius: 4px; text-align: center; }
svg { width: 100%; font-size: 12px; } svg text { fill: currentColor; } svg text.inside { fill: #fff; text-anchor: middle; }
.lane { fill: #8882; } .use { fill: #4c78a888; stroke: #4c78a8; } .arena { stroke: var(--dim); stroke-dasharray: 4; }
.forward { fill: #4c78a8; color: #4c78a8; } .backward { fill: #d9730d; color: #d9730d; }
.weights { fill: #3f9142; color: #3f9142; } .prologue, .update, .step { fill: #8d6bb0; color: #8d6bb0; }
</style>
<h1>EPL plan</h1>
)";

/// Everything that comes from the model or the spec passes through here.
std::string escaped(StringRef text) {
  std::string safe;
  llvm::raw_string_ostream stream(safe);
  llvm::printHTMLEscaped(llvm::json::isUTF8(text) ? text.str()
                                                  : llvm::json::fixUTF8(text),
                         stream);
  return safe;
}

constexpr double width = 1040, margin = 130, plotWidth = width - margin - 80;
/// Bounds the page for jobs of any size.
constexpr size_t maxLanes = 32, maxSpans = 512;
constexpr int64_t maxReplicas = 4, maxStages = 16, maxWidth = 16;

class Page {
public:
  Page(const Figures &figures, llvm::raw_ostream &out)
      : figures(figures), map(*figures.map), out(out),
        lanes(ArrayRef(figures.forecast.ranks).take_front(maxLanes)) {}

  void write(ArrayRef<TensorLayout> tensors) {
    out << head;
    summary();
    mesh();
    timeline();
    memory();
    layouts(tensors);
    out << "</html>\n";
  }

private:
  void summary() {
    double exposed = 0;
    for (int64_t stage = 0; stage < map.grid.stages(); ++stage)
      exposed = std::max(
          exposed, figures.meanSeconds(stage, &RankForecast::communicating));
    out << formatv("<p class=dim>A batch of {0}. Times are simulated for "
                   "{1}.</p>\n<p><code>{2}</code></p>\n",
                   figures.batch, escaped(describeDevices(map)),
                   escaped(layoutOptions(figures.config)))
        << "<div class=tiles>";
    auto tile = [&](const std::string &figure, StringRef label) {
      out << formatv("<div><b>{0}</b>{1}</div>", figure, label);
    };
    tile(formatSeconds(figures.forecast.seconds), "a step");
    tile(formatv("{0:P0}", figures.modelFlopsUtilization()), "MFU");
    tile(formatv("{0:P0}", figures.idleFraction()), "idle");
    tile(formatSeconds(exposed), "exposed communication");
    tile(formatBytes(figures.most(&StageFigures::peak)),
         "on the fullest device");
    out << "</div>\n";
  }

  void mesh() {
    const Grid &grid = map.grid;
    out << formatv("<h2>Mesh</h2>\n<p class=dim>Data {0}, split {1}, stages "
                   "{2}, micro-batches {3}. Ranks of one "
                   "colour share a host.</p>\n<table><tr><th>",
                   figures.most(&StageFigures::data),
                   figures.most(&StageFigures::split), grid.stages(),
                   figures.microBatches);
    int64_t stages = std::min(grid.stages(), maxStages);
    for (int64_t stage = 0; stage < stages; ++stage)
      out << "<th>stage " << stage;
    for (int64_t replica = 0; replica < std::min(grid.replicas, maxReplicas);
         ++replica) {
      out << "\n<tr><th>replica&nbsp;" << replica;
      for (int64_t stage = 0; stage < stages; ++stage) {
        out << "<td>";
        for (int64_t position = 0;
             position < std::min(grid.widths[stage], maxWidth); ++position) {
          int64_t rank = grid.rankAt(replica, stage, position);
          const Device &device = map.devices[rank];
          // The golden angle keeps neighbouring hosts apart.
          out << formatv("<span class=rank style='background: hsl({0} 60% 55% "
                         "/ 35%)' title=\"{1} on host {2}\">{3}</span>",
                         (210 + device.host * 137) % 360, escaped(device.name),
                         device.host, rank);
        }
      }
    }
    out << "</table>\n";
    if (figures.contextDevices > 1)
      out << formatv("<p class=dim>Groups of {0} replicas take the same rows, "
                     "and divide each sequence.</p>\n",
                     figures.contextDevices);
    if (figures.expertDevices > 1)
      out << formatv(
          "<p class=dim>Groups of {0} replicas divide the experts.</p>\n",
          figures.expertDevices);
    if (grid.replicas > maxReplicas || grid.stages() > maxStages)
      out << formatv("<p class=dim>These are the first of {0} replicas and {1} "
                     "stages.</p>\n",
                     grid.replicas, grid.stages());
  }

  double xAt(double seconds) const {
    return margin +
           plotWidth * seconds / std::max(figures.forecast.seconds, 1e-12);
  }

  /// Draws each lane at its own height, between its label and a time axis.
  void chart(double height, function_ref<void(const RankForecast &)> draw) {
    constexpr double gap = 5, axis = 18;
    double bottom = static_cast<double>(lanes.size()) * (height + gap);
    out << formatv("<svg role=img viewBox='0 0 {0} {1}'>\n", width,
                   bottom + axis);
    for (auto [index, lane] : llvm::enumerate(lanes)) {
      out << formatv("<g transform='translate(0 {0})'><text y='{1}'>rank {2}, "
                     "stage {3}</text>"
                     "<rect class='lane' x='{4}' width='{5}' height='{6}'/>\n",
                     static_cast<double>(index) * (height + gap),
                     height / 2 + 4, map.grid.rankAt(lane.replica, lane.stage),
                     lane.stage, margin, plotWidth, height);
      draw(lane);
      out << "</g>\n";
    }
    for (double share : {0.0, 0.25, 0.5, 0.75, 1.0})
      out << formatv(
          "<text class='dim' text-anchor='middle' x='{0}' y='{1}'>{2}</text>",
          margin + share * plotWidth, bottom + 12,
          share == 0 ? "0" : formatSeconds(share * figures.forecast.seconds));
    out << "</svg>\n";
  }

  void timeline() {
    out << "<h2>Schedule</h2>\n<p class=dim>One rank of each kind: <b "
           "class=forward>forward</b>, <b "
           "class=backward>backward</b>, <b class=weights>weight gradients</b> "
           "and <b class=update>the rest</b>, "
           "numbered by micro-batch. With one stage, forward includes "
           "backward.</p>\n";
    constexpr double height = 24, roomForNumber = 14;
    chart(height, [&](const RankForecast &lane) {
      ArrayRef<Section> sections =
          figures.pipelineSchedule[lane.stage].sections;
      size_t stride = lane.spans.size() / maxSpans + 1;
      for (size_t index = 0; index < lane.spans.size(); index += stride) {
        Span span = lane.spans[index];
        span.end =
            lane.spans[std::min(index + stride, lane.spans.size()) - 1].end;
        Phase phase = sections[span.section].phase;
        StringRef name = sections.size() == 1 ? "step" : stringifyPhase(phase);
        double x = xAt(span.start), length = xAt(span.end) - x;
        out << formatv("<rect class='{0}' x='{1}' width='{2}' "
                       "height='{3}'><title>{0}, {4}</title></rect>",
                       name, x, std::max(length - 0.6, 0.3), height,
                       formatSeconds(span.end - span.start));
        if (isPerMicroBatch(phase) && length > roomForNumber)
          out << formatv("<text class='inside' x='{0}' y='16'>{1}</text>",
                         x + length / 2, span.microBatch);
      }
    });
  }

  void memory() {
    out << "<h2>Memory</h2>\n<p class=dim>In use over the step, under the "
           "dashed size of each arena.</p>\n";
    constexpr double height = 48;
    auto top = static_cast<double>(
        std::max<int64_t>(figures.most(&StageFigures::peak), 1));
    auto yAt = [&](int64_t bytes) {
      return height * std::max(0.0, 1 - static_cast<double>(bytes) / top);
    };
    chart(height, [&](const RankForecast &lane) {
      out << formatv("<path class='use' d='M{0} {1}", margin, height);
      // Of the changes within one pixel, only the highest and the last are
      // drawn.
      int64_t highest = 0;
      for (auto [index, change] : llvm::enumerate(lane.memory)) {
        highest = std::max(highest, change.second);
        double x = std::floor(xAt(change.first));
        if (index + 1 == lane.memory.size() ||
            std::floor(xAt(lane.memory[index + 1].first)) > x)
          out << formatv("H{0:F0}V{1:F1}V{2:F1}", x,
                         yAt(std::exchange(highest, 0)), yAt(change.second));
      }
      int64_t peak = figures.stages[lane.stage].peak;
      out << formatv("H{0}V{1}Z'/><path class='arena' d='M{2} {3}H{0}'/><text "
                     "x='{4}' y='{5}'>{6}</text>",
                     margin + plotWidth, height, margin, yAt(peak),
                     margin + plotWidth + 6, std::min(yAt(peak) + 10, height),
                     formatBytes(peak));
    });
    out << "<table><tr><th>stage";
    for (StringRef name : {"weights", "gradients", "optimizer", "activations",
                           "peak", "limit", "sends", "computes"})
      out << "<th class=number>" << name;
    for (auto [index, stage, limit] :
         llvm::enumerate(figures.stages, limitsOf(figures))) {
      out << "\n<tr><td>" << index;
      for (int64_t bytes :
           {stage.weights, stage.gradients, stage.optimizer, stage.activations,
            stage.peak, limit, stage.sentBytes})
        out << "<td class=number>" << formatBytes(bytes);
      out << "<td class=number>" << formatFlops(stage.flops);
    }
    out << "</table>\n";
  }

  void layouts(ArrayRef<TensorLayout> tensors) {
    out << "<h2>The largest tensors</h2>\n<table><tr><th>tensor<th>stage<th "
           "class=number>on a "
           "device<th>layout<th>reason<th>source";
    for (const TensorLayout &tensor : tensors)
      out << formatv(
          "\n<tr><td><span class=name>{0}</span><br><span "
          "class=dim>{1}</span><td>{2}<td "
          "class=number>{3}<td>{4}<td>{5}<td class=name title=\"{6}\">{7}",
          escaped(tensor.name), escaped(tensor.type), tensor.stage,
          formatBytes(tensor.bytes), escaped(tensor.layout),
          escaped(tensor.reason), escaped(tensor.line),
          escaped(StringRef(tensor.line).substr(tensor.line.rfind('/') + 1)));
    out << "</table>\n";
  }

  const Figures &figures;
  const DeviceMap &map;
  llvm::raw_ostream &out;
  ArrayRef<RankForecast> lanes;
};

} // namespace

std::string asHtml(const Figures &figures, ArrayRef<TensorLayout> tensors) {
  std::string text;
  llvm::raw_string_ostream out(text);
  Page(figures, out).write(tensors);
  return text;
}

} // namespace epl
