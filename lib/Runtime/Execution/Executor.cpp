// Runs the instructions of one function, again and again.

#include "Execution/Executor.h"

#include "Support/Messages.h"
#include "epl/Support/Random.h"

namespace epl::runtime {
namespace {

std::string prefixOf(const Instruction &instruction) {
  return instruction.location.empty() ? "" : instruction.location + ": ";
}

template <typename T>
void store(Device &device, int64_t offset, T value) {
  device.write(offset, std::as_bytes(std::span(&value, 1)));
}

template <typename T>
double load(Device &device, int64_t offset) {
  T value;
  device.read(offset, std::as_writable_bytes(std::span(&value, 1)));
  return static_cast<double>(value);
}

} // namespace

std::string StepValues::describe() const {
  if (step != 0)
    return concat("step ", step);
  return concat("examples ", firstExample, " to ",
                firstExample + validRows - 1);
}

Executor::Executor(const Function &function, Device &device,
                   Communicator &communicator)
    : function(function), device(device), communicator(communicator),
      tickets(function.eventCount) {
  for (const Instruction &instruction : function.instructions) {
    std::unique_ptr<Launch> &launch = launches.emplace_back();
    if (const auto *kernel = std::get_if<KernelOp>(&instruction.op)) {
      launch = device.prepare(*kernel);
    } else if (const auto *call = std::get_if<CallOp>(&instruction.op)) {
      try {
        launch = device.prepare(*call);
      } catch (const std::exception &error) {
        fail(prefixOf(instruction), "cannot prepare ", call->routine, ": ",
             error.what());
      }
    }
  }
}

void Executor::run(const StepValues &values, Profile *profile) {
  for (size_t i = 0; i < launches.size(); ++i) {
    execute(i, values);
    if (profile != nullptr)
      profile->chargeInstruction(i);
    if (runningCollectives > 0) {
      communicator.progress();
      if (profile != nullptr)
        profile->charge(Profile::Phase::Transfers);
    }
  }
}

void Executor::execute(size_t index, const StepValues &values) {
  const Instruction &instruction = function.instructions[index];
  const auto *op = &instruction.op;
  if (launches[index]) {
    launches[index]->run();
  } else if (const auto *scalar = std::get_if<ScalarOp>(op)) {
    storeScalar(*scalar, values);
  } else if (const auto *check = std::get_if<CheckIndicesOp>(op)) {
    if (std::optional<int64_t> bad = device.findBadIndex(*check))
      fail(prefixOf(instruction), check->what, " ", *bad,
           " is out of range in ", values.describe(),
           ": it must be at least 0 and less than ", check->limit);
  } else if (const auto *reduce = std::get_if<AllReduceOp>(op)) {
    tickets[reduce->event] = communicator.startAllReduce(
        device.address(reduce->offset), reduce->count, reduce->type,
        reduce->reduction);
    ++runningCollectives;
  } else if (const auto *gather = std::get_if<AllGatherOp>(op)) {
    tickets[gather->event] = communicator.startAllGather(
        device.address(gather->source), gather->bytes,
        device.address(gather->offset));
    ++runningCollectives;
  } else {
    communicator.wait(tickets[std::get<WaitOp>(*op).event]);
    --runningCollectives;
  }
}

void Executor::storeScalar(const ScalarOp &op, const StepValues &values) {
  switch (op.kind) {
  case ScalarOp::Kind::Step:
    return store(device, op.offset, values.step);
  case ScalarOp::Kind::LearningRate:
    return store(device, op.offset,
                 static_cast<float>(values.learningRates[op.index]));
  case ScalarOp::Kind::Key:
    return store(device, op.offset,
                 random::streamKey(values.seed, values.step, op.index));
  case ScalarOp::Kind::Rank:
    return store(device, op.offset, int64_t{communicator.rank()});
  case ScalarOp::Kind::ValidRows:
    return store(device, op.offset, values.validRows);
  }
}

double Executor::readScalar(const Output &output) const {
  switch (output.type) {
  case ElementType::F32:
    return load<float>(device, output.offset);
  case ElementType::I64:
    return load<int64_t>(device, output.offset);
  case ElementType::I32:
    return load<int32_t>(device, output.offset);
  default:
    return load<uint8_t>(device, output.offset);
  }
}

} // namespace epl::runtime
