// A function's outputs, over one training step or over a whole evaluation.

#include "Driver/Tally.h"

#include "Support/Messages.h"

#include <algorithm>
#include <cmath>

namespace epl::runtime {
namespace {

/// The compiler's own outputs, for the totals.
bool isHidden(const Output &output) { return output.name.starts_with("epl."); }

double apply(std::string_view op, double a, double b, double c) {
  const std::initializer_list<std::pair<std::string_view, double>> results{
      {"add", a + b},
      {"sub", a - b},
      {"mul", a * b},
      {"div", a / b},
      {"neg", -a},
      {"abs", std::abs(a)},
      {"sqrt", std::sqrt(a)},
      {"exp", std::exp(a)},
      {"log", std::log(a)},
      {"pow", std::pow(a, b)},
      {"max", std::max(a, b)},
      {"min", std::min(a, b)},
      {"eq", a == b},
      {"ne", a != b},
      {"lt", a < b},
      {"le", a <= b},
      {"gt", a > b},
      {"ge", a >= b},
      {"select", a != 0 ? b : c}};
  for (auto [name, result] : results)
    if (name == op)
      return result;
  fail("the manifest has a total with the unknown operation ", quote(op));
}

} // namespace

Tally::Tally(Runner &runner, const std::map<std::string, Formula> &totals)
    : runner(runner) {
  const auto &collections = runner.session.job.program.reporting.collections;
  for (const Output &output : runner.outputs()) {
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

void Tally::reset() {
  exampleCount = 0;
  for (Entry &entry : entries) {
    entry.sum = entry.weightedSum = entry.weight = 0;
    entry.list.clear();
    if (entry.labels != nullptr)
      entry.metric.emplace(entry.output->name, entry.kind);
  }
}

void Tally::Entry::take(double value, double valueWeight) {
  bool isFirst = weight == 0 || std::isnan(value);
  largest = isFirst ? value : std::max(largest, value);
  smallest = isFirst ? value : std::min(smallest, value);
  last = value;
  sum += value;
  weightedSum += value * valueWeight;
  weight += valueWeight;
  if (kind == "concat")
    list.push_back(value);
}

void Tally::add() {
  int64_t rows = runner.lastValues().validRows;
  exampleCount += rows;
  for (Entry &entry : entries) {
    if (entry.output->perExample)
      addRows(entry);
    else if (runner.session.isLeader())
      entry.take(runner.readScalar(*entry.output), static_cast<double>(rows));
  }
}

void Tally::addRows(Entry &entry) {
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

void Tally::readRows(const Output &output, bool isLocal,
                     std::vector<double> &into) {
  std::span<const std::byte> bytes = runner.gather(output);
  if (!runner.session.isLeader())
    return;
  int64_t ownRows = output.shape.front();
  int64_t rows = runner.lastValues().validRows;
  into.resize(elementCount(output.shape) / ownRows *
              (isLocal ? std::min(rows, ownRows) : rows));
  if (auto lost = convertElements(output.type, bytes.data(), ElementType::F64,
                                  reinterpret_cast<std::byte *>(into.data()),
                                  std::ssize(into)))
    fail("the value ", lost->text, " of ", quote(output.name),
         " is too large to be logged exactly");
}

const Tally::Entry *Tally::find(std::string_view name) const {
  auto found = std::ranges::find_if(
      entries, [&](const Entry &entry) { return entry.output->name == name; });
  return found == entries.end() ? nullptr : &*found;
}

double Tally::valueOf(const Entry &entry) const {
  if (entry.total != nullptr)
    return valueOf(*entry.total);
  return entry.kind == "sum" ? entry.sum : entry.weightedSum / entry.weight;
}

double Tally::valueOf(const Formula &formula) const {
  const std::string &op = formula.op;
  if (op == "number")
    return formula.number;
  if (op == "batches")
    return static_cast<double>(exampleCount) /
           static_cast<double>(runner.session.job.program.batchSize);
  if (const Entry *part =
          formula.operands.empty() ? find(formula.output) : nullptr)
    return op == "sum"        ? part->sum
           : op == "largest"  ? part->largest
           : op == "smallest" ? part->smallest
                              : part->weightedSum / part->weight;
  auto operand = [&](size_t i) {
    return i < formula.operands.size() ? valueOf(formula.operands[i]) : 0;
  };
  return apply(op, operand(0), operand(1), operand(2));
}

std::optional<double> Tally::valueOf(std::string_view name) const {
  const Entry *entry = find(name);
  return entry != nullptr ? std::optional(valueOf(*entry)) : std::nullopt;
}

bool Tally::hasFiniteParts(const Formula &formula) const {
  if (const Entry *part =
          formula.output.empty() ? nullptr : find(formula.output))
    return std::isfinite(part->last);
  return std::ranges::all_of(formula.operands, [&](const Formula &operand) {
    return hasFiniteParts(operand);
  });
}

bool Tally::isLossFinite() const {
  const Entry *loss = find("loss");
  // A batch without a counted token has the loss 0 / 0, and does no harm.
  return loss == nullptr || std::isfinite(loss->last) ||
         (loss->total != nullptr && hasFiniteParts(*loss->total));
}

void Tally::addTo(Log &log) {
  bool isStep = runner.lastValues().step != 0;
  for (Entry &entry : entries) {
    if (isHidden(*entry.output))
      continue;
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

std::string Tally::summary() {
  std::string text = concat("examples: ", exampleCount, "\n");
  for (Entry &entry : entries)
    if (!isHidden(*entry.output) && entry.kind != "concat")
      text +=
          concat(entry.output->name, ": ",
                 entry.metric ? entry.metric->result() : valueOf(entry), "\n");
  return text;
}

} // namespace epl::runtime
