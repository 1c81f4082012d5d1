#include "Check/Check.h"

#include "Check/Trial.h"
#include "Execution/Executor.h"
#include "Support/Messages.h"
#include "Support/Processors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <ranges>
#include <set>

namespace epl::runtime {
namespace {

using check::Trial;

/// Gives each operand memory of its own, which keeps its strides and alignment.
/// Returns the bytes of the arena that the call then needs.
int64_t spreadOut(CallOp &op) {
  constexpr int64_t alignment = 256;
  int64_t end = 0;
  auto place = [&](int64_t &offset, int64_t bytes) {
    offset = end + offset % alignment;
    end = (offset + bytes + alignment - 1) / alignment * alignment;
  };
  // The reference sets single rows of this gradient, so none may repeat.
  if (op.routine == "attention_grad" &&
      std::ranges::count(op.inputs.at(5).strides, 0) > 0)
    op.inputs[5].strides = op.inputs[3].strides;
  for (std::vector<View> *views : {&op.inputs, &op.outputs})
    for (View &view : *views)
      place(view.offset, check::extentOf(view) * byteWidth(view.type));
  place(op.workspaceOffset, op.workspaceBytes);
  return end;
}

/// Equal for calls that only their addresses set apart, once spread out.
std::string signatureOf(const CallOp &op) {
  std::string text =
      concat(op.routine, op.attributes->dump(), op.workspaceBytes);
  for (const std::vector<View> *views : {&op.inputs, &op.outputs})
    for (const View &view : *views)
      text += concat(nameOf(view.type), toString(view.shape),
                     toString(view.strides), view.offset);
  return text;
}

/// Stores a step's number and rate, and takes the number for an index below 4.
Function scalarsFunction() {
  using enum ScalarOp::Kind;
  Function function;
  function.instructions = {{ScalarOp{Step, 0, 0}},
                           {ScalarOp{LearningRate, 0, 8}},
                           {CheckIndicesOp{ElementType::I64, 1, 0, 4, "step"}}};
  function.outputs = {{{"step", ElementType::I64, {}, 0}},
                      {{"rate", ElementType::F32, {}, 8}}};
  function.schedule = {{0, function.instructions.size()}};
  return function;
}

/// A program of one rank, whose function "calls" has each kind of call once.
Program trialsOf(const Program &program) {
  Stage trials{.arenaBytes = 256};
  trials.functions["scalars"] = scalarsFunction();
  Function &calls = trials.functions["calls"];
  std::set<std::string> seen;
  for (const Stage &stage : program.stages) {
    for (const auto &[name, function] : stage.functions) {
      for (Instruction instruction : function.instructions) {
        auto *op = std::get_if<CallOp>(&instruction.op);
        if (op == nullptr)
          continue;
        // No earlier call has read a grouped matmul's sizes here.
        auto attributes = std::make_shared<nlohmann::json>(*op->attributes);
        attributes->erase("sizes_known");
        op->attributes = attributes;
        trials.arenaBytes = std::max(trials.arenaBytes, spreadOut(*op));
        if (seen.insert(signatureOf(*op)).second)
          calls.instructions.push_back(instruction);
      }
    }
  }
  return {.stages = {trials}};
}

void addSamples(const std::string &routine, Trial &trial) {
  static const std::map<std::string, void (*)(Trial &)> references{
      {"matmul", check::expectMatmul},
      {"grouped_matmul", check::expectGroupedMatmul},
      {"sort", check::expectSort},
      {"conv", check::expectConvolution},
      {"conv_input_grad", check::expectConvolutionInputGrad},
      {"conv_filter_grad", check::expectConvolutionFilterGrad},
      {"pool", check::expectPooling},
      {"pool_grad", check::expectPoolingGrad},
      {"attention", check::expectAttention},
      {"attention_grad", check::expectAttentionGrad}};
  auto found = references.find(routine);
  if (found == references.end())
    fail("it has no reference");
  found->second(trial);
}

/// A few roundings, of a result and of its terms. f32 may be rounded to TF32.
double toleranceOf(ElementType type) {
  if (type == ElementType::BF16 || byteWidth(type) == 1)
    return 2e-2;
  return type == ElementType::F16 ? 1e-2 : 4e-3;
}

void checkCall(const CallOp &op, Device &device) {
  Trial trial(op);
  addSamples(op.routine, trial);
  std::unique_ptr<Launch> launch = device.prepare(op);
  for (const auto *operands : {&trial.inputs, &trial.outputs})
    for (const check::Operand &operand : *operands)
      operand.writeTo(device);
  launch->run();

  double tolerance =
      op.routine == "sort" ? 0 : toleranceOf(op.inputs.front().type);
  int64_t wrong = 0;
  std::string first;
  for (const auto &[output, index, expected] : trial.samples) {
    double actual = trial.outputs[output].readFrom(device, index);
    double size = std::abs(expected.value) + std::sqrt(expected.squares) + 1e-4;
    if (actual == expected.value ||
        std::abs(actual - expected.value) < tolerance * size)
      continue;
    if (wrong++ == 0)
      first = concat("element ", toString(index), " of result ", output, " is ",
                     actual, ", not ", expected.value);
  }
  if (wrong > 0)
    fail(wrong, " of ", trial.samples.size(), " samples differ; ", first);
}

/// On a GPU, the steps from the second on are replays of a graph.
void checkScalars(const Program &trials, Device &device, Network &network) {
  const Function &function = trials.stages.front().functions.at("scalars");
  Executor executor(trials, "scalars", device, network, /*replays=*/true);
  for (int64_t step = 1; step < 4; ++step) {
    double rate = std::ldexp(1, static_cast<int>(-step));
    executor.run({.step = step, .learningRates = {&rate, 1}}, nullptr);
    if (executor.readScalar(function.outputs[0]) != static_cast<double>(step) ||
        executor.readScalar(function.outputs[1]) != rate)
      fail("step ", step, " does not get its own number and rate");
  }
  try {
    double rate = 0;
    executor.run({.step = 4, .learningRates = {&rate, 1}}, nullptr);
  } catch (const std::runtime_error &error) {
    if (std::string_view(error.what()).starts_with("step 4 is out of range"))
      return;
    throw;
  }
  fail("an index that is out of range is not found");
}

std::string describe(const Instruction &instruction) {
  const auto &op = std::get<CallOp>(instruction.op);
  std::string text = op.routine;
  for (const View &view : op.inputs | std::views::take(2))
    text += concat(" ", nameOf(view.type), toString(view.shape));
  const View &result = op.outputs.at(0);
  text += concat(" -> ", nameOf(result.type), toString(result.shape));
  return instruction.location.empty() ? text
                                      : text + " at " + instruction.location;
}

} // namespace

void checkProgram(const Program &program) {
  checkCpuFeatures(program.cpu, program.cpuFeatures);
  startThreads(planThreads(discoverCpus(), std::nullopt));
  Program trials = trialsOf(program);
  Network alone;
  std::unique_ptr<Device> device =
      createDevice(trials, alone, /*timeoutSeconds=*/0);

  int64_t count = 0;
  std::vector<std::string> failed;
  auto attempt = [&](const std::string &what, const auto &action) {
    ++count;
    try {
      action();
      std::printf("ok    %s\n", what.c_str());
    } catch (const std::runtime_error &error) {
      std::printf("FAIL  %s: %s\n", what.c_str(), error.what());
      failed.push_back(what);
    }
    std::fflush(stdout);
  };
  attempt("step numbers, rates and index checks",
          [&] { checkScalars(trials, *device, alone); });
  for (const Instruction &instruction :
       trials.stages.front().functions.at("calls").instructions)
    attempt(describe(instruction),
            [&] { checkCall(std::get<CallOp>(instruction.op), *device); });
  if (!failed.empty())
    fail(failed.size(), " of ", counted(count, "check"),
         " failed, so this machine may train the model wrongly; the first is ",
         failed.front());
  std::printf("%s passed\n", counted(count, "check").c_str());
}

} // namespace epl::runtime
