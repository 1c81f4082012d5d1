// Where the time of a step goes, for --profile and --trace.

#include "Execution/Profile.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <set>
#include <utility>

namespace epl::runtime {
namespace {

constexpr const char *waiting = "communication: waiting";

struct Label {
  std::string kind;
  /// What sets it apart from others of its kind.
  std::string detail;
  double flops = 0, bytes = 0;
};

struct Row {
  double seconds = 0;
  int64_t calls = 0;
  double flops = 0, bytes = 0;
  std::set<std::string> locations;
};

using RowsByName = std::map<std::string, Row>;

/// Counts an element once, however often a stride of 0 repeats it.
double bytesOf(const CallOp &op) {
  int64_t total = 0;
  for (const std::vector<View> *views : {&op.inputs, &op.outputs})
    for (const View &view : *views) {
      int64_t bytes = byteWidth(view.type);
      for (size_t dim = 0; dim < view.shape.size(); ++dim)
        bytes *= view.strides[dim] == 0 ? 1 : view.shape[dim];
      total += bytes;
    }
  return static_cast<double>(total);
}

Label labelOf(const KernelOp &op) {
  return {"kernel", concat(op.index, " (", counted(op.tasks, "task"), ")"), 0,
          static_cast<double>(op.bytes)};
}

Label labelOf(const CallOp &op) {
  auto describe = [&](const View &view) {
    bool transposed = op.routine == "matmul" && view.shape.back() > 1 &&
                      view.strides.back() != 1;
    return toString(view.shape) + (transposed ? "T" : "");
  };
  std::string detail;
  for (size_t i = 0; i < op.inputs.size() && i < 2; ++i)
    detail += describe(op.inputs[i]) + " ";
  return {op.routine, detail + "-> " + describe(op.outputs.front()),
          op.attributes->value("flops", 0.0), bytesOf(op)};
}

Label labelOf(const ScalarOp &) { return {"scalar"}; }
Label labelOf(const CheckIndicesOp &) { return {"check_indices"}; }
Label labelOf(const CollectiveOp &) { return {"communication: starting"}; }
Label labelOf(const SendOp &) { return {"communication: starting"}; }
Label labelOf(const ExchangeRowsOp &) {
  return {waiting, "for the experts' rows"};
}
Label labelOf(const CopyOp &) { return {"copy"}; }
Label labelOf(const WaitOp &op) {
  if (!op.axis)
    return {"copy"};
  return {waiting,
          concat("for collective ", op.event, " (", nameOf(*op.axis), ")")};
}
Label labelOf(const ReceiveOp &op) {
  return {waiting, concat("for message ", op.tag, " of stage ", op.stage)};
}

/// By instruction.
std::vector<int64_t> runsPerStep(const Function &function) {
  std::vector<int64_t> runs(function.instructions.size());
  for (const ScheduleEntry &entry : function.schedule)
    for (size_t i = entry.begin; i < entry.end; ++i)
      ++runs[i];
  return runs;
}

std::string render(const RowsByName &table, const char *heading, double steps,
                   double total) {
  std::vector<std::pair<std::string, Row>> rows(table.begin(), table.end());
  std::ranges::sort(rows, std::greater(),
                    [](const auto &row) { return row.second.seconds; });
  std::string text =
      concat("\n   ms/step  share  calls  GFLOP/s    GB/s  ", heading, "\n");
  for (const auto &[name, row] : rows) {
    std::string calls = row.calls > 0 ? std::to_string(row.calls) : "";
    auto rateOf = [&](double amount) {
      std::array<char, 16> rate{};
      if (amount > 0)
        std::snprintf(rate.data(), rate.size(), "%.1f",
                      amount * steps / row.seconds / 1e9);
      return rate;
    };
    std::array<char, 80> figures{};
    std::snprintf(figures.data(), figures.size(),
                  "%10.3f %5.1f%% %6s %8s %7s  ", 1e3 * row.seconds / steps,
                  100 * row.seconds / total, calls.c_str(),
                  rateOf(row.flops).data(), rateOf(row.bytes).data());
    text += figures.data() + name;
    if (!row.locations.empty())
      text += "  at " + *row.locations.begin();
    if (row.locations.size() > 1)
      text += concat(" and ", row.locations.size() - 1, " more");
    text += '\n';
  }
  return text;
}

} // namespace

Profile::Profile(const Function &function, size_t maxEvents)
    : function(function), instructionSeconds(function.instructions.size()) {
  events.reserve(maxEvents);
}

void Profile::book(const Event &event) {
  size_t instructions = instructionSeconds.size();
  (event.index < instructions ? instructionSeconds[event.index]
                              : phaseSeconds[event.index - instructions]) +=
      event.seconds;
  if (events.size() < events.capacity())
    events.push_back(event);
}

void Profile::chargeInstruction(size_t index, int64_t microBatch) {
  if (timer == nullptr)
    return book({index, microBatch, stopwatch.lap()});
  timer->mark();
  untimed.push_back({index, microBatch, 0});
}

void Profile::beginRun(DeviceTimer *deviceTimer) {
  timer = deviceTimer;
  if (timer != nullptr)
    timer->mark();
}

void Profile::endRun() {
  if (timer == nullptr)
    return;
  double elapsed = stopwatch.lap();
  std::span intervals = std::exchange(timer, nullptr)->takeIntervals();
  double idle = elapsed - std::reduce(intervals.begin(), intervals.end());
  book({instructionSeconds.size() + static_cast<size_t>(Phase::Input), 0,
        std::max(idle, 0.0)});
  for (size_t i = 0; i < untimed.size(); ++i)
    book({untimed[i].index, untimed[i].microBatch, intervals[i]});
  untimed.clear();
}

std::string Profile::traceEvents(int rank) const {
  constexpr std::array phases{"input", "communication: between instructions",
                              waiting, "output and log"};
  using std::chrono::microseconds;
  int64_t first =
      std::chrono::duration_cast<microseconds>(start.time_since_epoch())
          .count();
  std::string text;
  double elapsed = 0;
  for (auto [index, microBatch, seconds] : events) {
    // Whole microseconds, since a double has too few digits for finer times
    // since 1970.
    auto begin = static_cast<int64_t>(1e6 * elapsed);
    auto end = static_cast<int64_t>(1e6 * (elapsed += seconds));
    if (begin == end)
      continue;
    nlohmann::json event{{"ph", "X"},
                         {"pid", rank},
                         {"tid", 0},
                         {"ts", first + begin},
                         {"dur", end - begin}};
    if (index < function.instructions.size()) {
      const Instruction &instruction = function.instructions[index];
      Label label = std::visit([](const auto &op) { return labelOf(op); },
                               instruction.op);
      event["name"] = label.kind;
      event["args"] = {{"detail", label.detail},
                       {"micro_batch", microBatch},
                       {"source", instruction.location}};
    } else {
      event["name"] = phases[index - function.instructions.size()];
    }
    text += event.dump() + ",\n";
  }
  return text;
}

void Profile::endStep() {
  charge(Phase::Output);
  if (steps++ == 0) {
    std::ranges::fill(instructionSeconds, 0);
    phaseSeconds = {};
  }
}

std::string Profile::report() const {
  if (steps < 2)
    return "no profile: the first step is left out, so it takes at least two\n";
  auto [input, transfers, sends, output] = phaseSeconds;
  RowsByName kinds{{"input", {input}}, {"output and log", {output}}};
  if (transfers > 0)
    kinds["communication: between instructions"].seconds = transfers;
  double total = input + transfers + sends + output;

  RowsByName details;
  if (sends > 0)
    kinds[waiting].seconds = details[concat(waiting, " for sends")].seconds =
        sends;
  std::vector<int64_t> runs = runsPerStep(function);
  for (size_t i = 0; i < instructionSeconds.size(); ++i) {
    const Instruction &instruction = function.instructions[i];
    Label label =
        std::visit([](const auto &op) { return labelOf(op); }, instruction.op);
    auto addTo = [&](Row &row) {
      row.seconds += instructionSeconds[i];
      row.flops += label.flops * static_cast<double>(runs[i]);
      row.bytes += label.bytes * static_cast<double>(runs[i]);
      row.calls += runs[i];
    };
    total += instructionSeconds[i];
    addTo(kinds[label.kind]);
    if (label.detail.empty())
      continue;
    Row &row = details[label.kind + " " + label.detail];
    addTo(row);
    if (!instruction.location.empty())
      row.locations.insert(instruction.location);
  }
  auto timed = static_cast<double>(steps - 1);
  return concat("profile of rank 0 over ", counted(steps - 1, "step"),
                ", the first left out: ", 1e3 * total / timed, " ms a step\n",
                render(kinds, "kind", timed, total),
                render(details, "instruction", timed, total));
}

} // namespace epl::runtime
