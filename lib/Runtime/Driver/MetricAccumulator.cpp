// A function's outputs, over one training step or over a whole evaluation.

#include "Driver/MetricAccumulator.h"

#include "Support/Messages.h"

#include <algorithm>
#include <cmath>

namespace epl::runtime {

MetricAccumulator::MetricAccumulator(
    Runner &runner, const std::map<std::string, Formula> &totals)
    : runner(&runner) {
  const auto &collections = runner.program.reporting.collections;
  for (const Output &output : runner.outputs()) {
    if (Totals::isPart(output))
      continue;
    Entry entry{&output, Log::keyFor(output.name)};
    if (auto found = collections.find(output.name); found != collections.end())
      entry.kind = found->second;
    if (entry.kind == "labels" || (output.perExample && entry.kind.empty()))
      continue;
    constexpr std::string_view local = "local_";
    entry.isLocal = entry.kind.starts_with(local);
    entry.kind.erase(0, entry.isLocal ? local.size() : 0);
    if (auto found = totals.find(output.name); found != totals.end())
      entry.total = &found->second;
    if (Metric::isKind(entry.kind)) {
      auto found = std::ranges::find(runner.outputs(), output.name + ".labels",
                                     &Output::name);
      if (found == runner.outputs().end())
        fail("the metric ", quote(output.name), " has no labels");
      entry.labels = &*found;
    }
    entries.push_back(std::move(entry));
  }
  reset();
}

static bool areEqual(const Formula &a, const Formula &b) {
  return a.op == b.op && a.number == b.number && a.output == b.output &&
         std::ranges::equal(a.operands, b.operands, areEqual);
}

void MetricAccumulator::switchTo(Runner &other,
                                 const std::map<std::string, Formula> &totals) {
  runner = &other;
  auto twinOf = [&](const Output *output) {
    auto twin = std::ranges::find(other.outputs(), output->name, &Output::name);
    if (twin == other.outputs().end())
      fail("the model has the output ", quote(output->name),
           " for some shapes of a batch only");
    return &*twin;
  };
  bool partsFit = parts.fit(other.outputs());
  if (!partsFit)
    parts = {};
  for (Entry &entry : entries) {
    entry.output = twinOf(entry.output);
    if (entry.labels != nullptr)
      entry.labels = twinOf(entry.labels);
    auto total = totals.find(entry.output->name);
    if (entry.total != nullptr && (!partsFit || total == totals.end() ||
                                   !areEqual(total->second, *entry.total)))
      entry.total = nullptr;
  }
}

void MetricAccumulator::reset() {
  exampleCount = 0;
  for (Entry &entry : entries) {
    entry.sum = entry.weightedSum = entry.weight = 0;
    entry.list.clear();
    if (entry.labels != nullptr)
      entry.metric.emplace(entry.output->name, entry.kind);
  }
}

void MetricAccumulator::Entry::take(double value, double valueWeight) {
  last = value;
  sum += value;
  weightedSum += value * valueWeight;
  weight += valueWeight;
  if (kind == "concat")
    list.push_back(value);
}

void MetricAccumulator::add() {
  int64_t rows = runner->lastValues().validRows;
  exampleCount += rows;
  isStep = runner->lastValues().step != 0;
  parts.add(runner->outputs(), *runner->session.device, rows,
            runner->program.batchSize);
  for (Entry &entry : entries) {
    if (entry.output->perExample)
      addRows(entry);
    else if (runner->session.isLeader())
      entry.take(runner->readScalar(*entry.output), static_cast<double>(rows));
  }
}

void MetricAccumulator::addRows(Entry &entry) {
  readRows(*entry.output, entry.isLocal, values);
  if (entry.metric)
    readRows(*entry.labels, entry.isLocal, labels);
  for (size_t i = 0; i < values.size(); ++i) {
    if (entry.metric)
      entry.metric->add(values[i], labels.at(i));
    else
      entry.take(values[i], 1);
  }
}

void MetricAccumulator::readRows(const Output &output, bool isLocal,
                                 std::vector<double> &into) {
  std::span<const std::byte> bytes = runner->gather(output);
  if (!runner->session.isLeader())
    return;
  int64_t ownRows = output.shape.front();
  int64_t rows = runner->lastValues().validRows;
  into.resize(elementCount(output.shape) / ownRows *
              (isLocal ? std::min(rows, ownRows) : rows));
  if (auto lost = convertElements(output.type, bytes.data(), ElementType::F64,
                                  reinterpret_cast<std::byte *>(into.data()),
                                  std::ssize(into)))
    fail("the value ", lost->text, " of ", quote(output.name),
         " is too large to be logged exactly");
}

const MetricAccumulator::Entry *
MetricAccumulator::find(std::string_view name) const {
  auto found = std::ranges::find_if(
      entries, [&](const Entry &entry) { return entry.output->name == name; });
  return found == entries.end() ? nullptr : &*found;
}

double MetricAccumulator::valueOf(const Entry &entry) const {
  if (entry.total != nullptr)
    return parts.valueOf(*entry.total);
  return entry.kind == "sum" ? entry.sum : entry.weightedSum / entry.weight;
}

std::optional<double> MetricAccumulator::valueOf(std::string_view name) const {
  const Entry *entry = find(name);
  return entry != nullptr ? std::optional(valueOf(*entry)) : std::nullopt;
}

bool MetricAccumulator::isLossFinite() const {
  const Entry *loss = find("loss");
  // A batch without a counted token has the loss 0 / 0, and does no harm.
  return loss == nullptr || std::isfinite(loss->last) ||
         (loss->total != nullptr && parts.areFinite(*loss->total));
}

void MetricAccumulator::addTo(Log &log) {
  for (Entry &entry : entries) {
    if (entry.kind == "concat")
      log.addList(entry.logKey, entry.list);
    else if (entry.metric)
      log.add(entry.logKey, entry.metric->result());
    else if (isStep && entry.kind.empty() &&
             entry.output->type == ElementType::Bool)
      log.addFlag(entry.logKey, entry.last != 0);
    else
      log.add(entry.logKey, valueOf(entry));
  }
}

std::string MetricAccumulator::summary() {
  std::string text = concat("examples: ", exampleCount, "\n");
  for (Entry &entry : entries)
    if (entry.kind != "concat")
      text +=
          concat(entry.output->name, ": ",
                 entry.metric ? entry.metric->result() : valueOf(entry), "\n");
  return text;
}

} // namespace epl::runtime
