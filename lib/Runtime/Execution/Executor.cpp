// Runs the instructions of one function, again and again.

#include "Execution/Executor.h"

#include "Support/Messages.h"
#include "epl/Support/Random.h"

#include <numeric>
#include <utility>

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

/// Null unless the instruction is a kernel or a call.
std::unique_ptr<Launch> prepareLaunch(const Instruction &instruction,
                                      const Frame &frame, int64_t slot,
                                      Device &device) {
  if (const auto *kernel = std::get_if<KernelOp>(&instruction.op)) {
    KernelOp moved = *kernel;
    for (int64_t &offset : moved.buffers)
      offset = frame.relocate(offset, slot);
    return device.prepare(moved);
  }
  const auto *call = std::get_if<CallOp>(&instruction.op);
  if (call == nullptr)
    return nullptr;
  CallOp moved = *call;
  for (std::vector<View> *views : {&moved.inputs, &moved.outputs})
    for (View &view : *views)
      view.offset = frame.relocate(view.offset, slot);
  moved.workspaceOffset = frame.relocate(moved.workspaceOffset, slot);
  try {
    return device.prepare(moved);
  } catch (const std::exception &error) {
    fail(prefixOf(instruction), "cannot prepare ", call->routine, ": ",
         error.what());
  }
}

[[noreturn]] void failOnIndex(const Instruction &instruction, int64_t index,
                              const StepValues &values) {
  const auto &check = std::get<CheckIndicesOp>(instruction.op);
  // An assertion's `what` is its whole message.
  constexpr std::string_view assertion = "assert: ";
  if (check.what.starts_with(assertion))
    fail(prefixOf(instruction), "in ", values.describe(), ", ",
         check.what.substr(assertion.size()));
  fail(prefixOf(instruction), check.what, " ", index, " is out of range in ",
       values.describe(), ": it must be at least 0 and less than ",
       check.limit);
}

} // namespace

std::string StepValues::describe() const {
  if (step != 0)
    return concat("step ", step);
  return concat("examples ", firstExample, " to ",
                firstExample + validRows - 1);
}

Executor::Executor(const Program &program, const std::string &name,
                   Device &device, Network &network)
    : program(program),
      function(program.stages[network.place().stage].functions.at(name)),
      device(device),
      network(device.network() != nullptr ? *device.network() : network),
      launches(function.slotCount), occupants(function.slotCount),
      tickets(function.eventCount) {
  for (const ScheduleEntry &entry : function.schedule)
    prepare(entry);
}

void Executor::prepare(const ScheduleEntry &entry) {
  std::vector<std::unique_ptr<Launch>> &inSlot = launches[entry.slot];
  inSlot.resize(function.instructions.size());
  for (size_t i = entry.begin; i < entry.end; ++i)
    if (!inSlot[i])
      inSlot[i] = prepareLaunch(function.instructions[i], function.frame,
                                entry.slot, device);
}

void Executor::run(const StepValues &values, Profile *profile) {
  for (const ScheduleEntry &entry : function.schedule) {
    if (!function.shares.empty() &&
        entry.microBatch >= function.shares[network.place().replica])
      continue;
    if (std::exchange(occupants[entry.slot], entry.microBatch) !=
        entry.microBatch)
      finishSends(entry.slot, profile);
    runEntry(entry, values, profile);
  }
  finishSends(std::nullopt, profile);
  if (std::optional<BadIndex> bad = device.finish())
    for (const Instruction &instruction : function.instructions)
      if (std::get_if<CheckIndicesOp>(&instruction.op) == bad->check)
        failOnIndex(instruction, bad->value, values);
}

void Executor::runEntry(const ScheduleEntry &entry, const StepValues &values,
                        Profile *profile) {
  for (size_t i = entry.begin; i < entry.end; ++i) {
    if (Launch *launch = launches[entry.slot][i].get()) {
      // Only these take long enough to keep another rank waiting.
      if (runningCollectives > 0 || !sends.empty()) {
        network.progress();
        if (profile != nullptr)
          profile->charge(Profile::Phase::Transfers);
      }
      launch->run();
    } else {
      execute(function.instructions[i], entry, values);
    }
    if (profile != nullptr) {
      device.synchronize();
      profile->chargeInstruction(i, entry.microBatch);
    }
  }
}

void Executor::execute(const Instruction &instruction,
                       const ScheduleEntry &entry, const StepValues &values) {
  const auto *op = &instruction.op;
  if (const auto *scalar = std::get_if<ScalarOp>(op)) {
    storeScalar(*scalar, entry, values);
  } else if (const auto *check = std::get_if<CheckIndicesOp>(op)) {
    if (std::optional<int64_t> bad = device.findBadIndex(
            *check, function.frame.relocate(check->offset, entry.slot)))
      failOnIndex(instruction, *bad, values);
  } else if (const auto *collective = std::get_if<CollectiveOp>(op)) {
    tickets[collective->event] = startCollective(*collective, entry.slot);
    ++runningCollectives;
  } else if (const auto *wait = std::get_if<WaitOp>(op)) {
    if (wait->axis) {
      network.wait(network.along(*wait->axis), tickets[wait->event]);
      --runningCollectives;
    } else {
      device.awaitCopy(tickets[wait->event]);
    }
  } else if (const auto *copy = std::get_if<CopyOp>(op)) {
    tickets[copy->event] = device.startCopy(
        function.frame.relocate(copy->source, entry.slot),
        function.frame.relocate(copy->offset, entry.slot), copy->bytes);
  } else if (const auto *send = std::get_if<SendOp>(op)) {
    startSend(*send, entry.slot);
  } else {
    receive(std::get<ReceiveOp>(*op), entry.slot);
  }
}

void Executor::storeScalar(const ScalarOp &op, const ScheduleEntry &entry,
                           const StepValues &values) {
  int64_t offset = function.frame.relocate(op.offset, entry.slot);
  switch (op.kind) {
  case ScalarOp::Kind::Step:
    return store(device, offset, values.step);
  case ScalarOp::Kind::LearningRate:
    return store(device, offset,
                 static_cast<float>(values.learningRates[op.index]));
  case ScalarOp::Kind::Key:
    return store(device, offset,
                 random::streamKey(values.seed, values.step, op.index));
  case ScalarOp::Kind::Rank: {
    int replica = network.place().replica;
    std::array<int64_t, 4> places{replica, network.place().position,
                                  entry.microBatch, replica};
    // The replicas take runs of all micro-batches, whoever's rows those are.
    if (std::span shares = function.shares; !shares.empty()) {
      int64_t each =
          std::reduce(shares.begin(), shares.end()) / program.replicas;
      int64_t number = std::reduce(shares.begin(), shares.begin() + replica,
                                   entry.microBatch);
      places[2] = number % each;
      places[3] = number / each;
    }
    return store(device, offset, places[op.index]);
  }
  case ScalarOp::Kind::ValidRows:
    return store(device, offset, values.validRows);
  }
}

std::byte *Executor::address(int64_t offset, int64_t slot) const {
  return device.address(function.frame.relocate(offset, slot));
}

Ticket Executor::startCollective(const CollectiveOp &op, int64_t slot) {
  Communicator &group = network.along(op.axis);
  std::byte *source = address(op.source, slot);
  std::byte *target = address(op.offset, slot);
  switch (op.kind) {
  case CollectiveOp::Kind::AllReduce:
    return group.startAllReduce(target, op.count, op.type, op.reduction);
  case CollectiveOp::Kind::AllGather:
    return group.startAllGather(source, op.count, target);
  case CollectiveOp::Kind::ReduceScatter:
    return group.startReduceScatter(source, op.count, op.type, target);
  default:
    return group.startAllToAll(source, op.count, target);
  }
}

void Executor::startSend(const SendOp &op, int64_t slot) {
  auto [replica, stage, position] = network.place();
  for (int taker = position;
       taker < program.stages[op.stage].tensorParallelSize;
       taker += program.stages[stage].tensorParallelSize) {
    Ticket ticket = network.messenger().startSend(
        program.rankAt({replica, op.stage, taker}), op.tag,
        std::span(address(op.offset, slot), op.bytes));
    sends.push_back({ticket, function.frame.contains(op.offset)
                                 ? std::optional(slot)
                                 : std::nullopt});
  }
}

void Executor::receive(const ReceiveOp &op, int64_t slot) {
  const Place &place = network.place();
  int giver = program.rankAt(
      {place.replica, op.stage,
       place.position % program.stages[op.stage].tensorParallelSize});
  Messenger &messenger = network.messenger();
  network.wait(messenger, messenger.startReceive(
                              giver, op.tag,
                              std::span(address(op.offset, slot), op.bytes)));
}

void Executor::finishSends(std::optional<int64_t> slot, Profile *profile) {
  auto isDue = [&](const RunningSend &send) {
    return !slot || send.slot == slot;
  };
  for (const RunningSend &send : sends)
    if (isDue(send))
      network.wait(network.messenger(), send.ticket);
  if (std::erase_if(sends, isDue) > 0 && profile != nullptr)
    profile->charge(Profile::Phase::Sends);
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
