// Runs the instructions of one function, again and again.

#include "Execution/Executor.h"

#include "Support/Messages.h"
#include "epl/Support/Random.h"

#include <bit>
#include <numeric>
#include <utility>

namespace epl::runtime {
namespace {

std::string prefixOf(const Instruction &instruction) {
  return instruction.location.empty() ? "" : instruction.location + ": ";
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
                   Device &device, Network &network, bool replays)
    : program(program),
      function(program.stages[network.place().stage].functions.at(name)),
      device(device), hasStreams(device.network() != nullptr),
      network(hasStreams ? *device.network() : network),
      exchanger(program, device, this->network), launches(function.slotCount),
      occupants(function.slotCount), tickets(function.eventCount) {
  for (const ScheduleEntry &entry : function.schedule)
    if (runs(entry.microBatch))
      prepare(entry);
  scalars.resize(scalarUses.size());
  steps = &device.addQueue(function, scalars.size(), replays);
  if (hasStreams)
    planned = std::move(planMessages(program, name)[network.place().stage]);
}

bool Executor::runs(int64_t microBatch) const {
  return function.shares.empty() ||
         microBatch < function.shares[network.place().replica];
}

void Executor::prepare(const ScheduleEntry &entry) {
  std::vector<std::unique_ptr<Launch>> &inSlot = launches[entry.slot];
  inSlot.resize(function.instructions.size());
  for (size_t i = entry.begin; i < entry.end; ++i) {
    const Instruction &instruction = function.instructions[i];
    if (const auto *scalar = std::get_if<ScalarOp>(&instruction.op))
      scalarUses.push_back({scalar, entry.microBatch});
    else if (!inSlot[i])
      inSlot[i] =
          prepareLaunch(instruction, function.frame, entry.slot, device);
  }
}

uint64_t Executor::bitsOf(const ScalarUse &use) const {
  const ScalarOp &op = *use.op;
  switch (op.kind) {
  case ScalarOp::Kind::Step:
    return values.step;
  case ScalarOp::Kind::LearningRate:
    return std::bit_cast<uint32_t>(
        static_cast<float>(values.learningRates[op.index]));
  case ScalarOp::Kind::Key:
    return random::streamKey(values.seed, values.step, op.index);
  case ScalarOp::Kind::ValidRows:
    return values.validRows;
  case ScalarOp::Kind::Rank:
    break;
  }
  int replica = network.place().replica;
  std::array<int64_t, 8> places{replica,
                                network.place().position,
                                use.microBatch,
                                replica,
                                replica % program.expertDevices,
                                replica / program.expertDevices,
                                replica % program.contextDevices,
                                replica / program.contextDevices};
  // The replicas take runs of all micro-batches, whoever's rows those are.
  if (std::span shares = function.shares; !shares.empty()) {
    int64_t each = std::reduce(shares.begin(), shares.end()) / program.replicas;
    int64_t number =
        std::reduce(shares.begin(), shares.begin() + replica, use.microBatch);
    places[2] = number % each;
    places[3] = number / each;
  }
  return places[op.index];
}

void Executor::submit(const StepValues &stepValues, Profile *stepProfile) {
  values = stepValues;
  profile = stepProfile;
  for (size_t i = 0; i < scalars.size(); ++i)
    scalars[i] = bitsOf(scalarUses[i]);
  steps->submit(scalars, [this] { issue(); });
}

void Executor::finish() {
  if (std::optional<BadIndex> bad = steps->finish())
    for (const Instruction &instruction : function.instructions)
      if (std::get_if<CheckIndicesOp>(&instruction.op) == bad->check)
        failOnIndex(instruction, bad->value, values);
  if (profile != nullptr)
    profile->endRun();
}

void Executor::issue() {
  position = 0;
  nextScalar = nextPlanned = 0;
  if (profile != nullptr)
    profile->beginRun(steps->timer());
  for (const ScheduleEntry &entry : function.schedule) {
    if (!runs(entry.microBatch)) {
      position += static_cast<int64_t>(entry.end - entry.begin);
      continue;
    }
    startPlanned(/*keepsFrame=*/true);
    if (std::exchange(occupants[entry.slot], entry.microBatch) !=
        entry.microBatch)
      finishSends(entry.slot);
    runEntry(entry);
  }
  startPlanned(/*keepsFrame=*/false);
  finishSends(std::nullopt);
}

void Executor::runEntry(const ScheduleEntry &entry) {
  for (size_t i = entry.begin; i < entry.end; ++i, ++position) {
    startPlanned(/*keepsFrame=*/false);
    if (Launch *launch = launches[entry.slot][i].get()) {
      // Only these take long enough to keep another rank waiting.
      if (!hasStreams && (runningCollectives > 0 || !sends.empty())) {
        network.progress();
        if (profile != nullptr)
          profile->charge(Profile::Phase::Transfers);
      }
      launch->run();
    } else {
      execute(function.instructions[i], entry);
    }
    if (profile != nullptr)
      profile->chargeInstruction(i, entry.microBatch);
  }
}

void Executor::execute(const Instruction &instruction,
                       const ScheduleEntry &entry) {
  const auto *op = &instruction.op;
  if (const auto *scalar = std::get_if<ScalarOp>(op)) {
    steps->storeScalar(nextScalar++,
                       function.frame.relocate(scalar->offset, entry.slot),
                       scalar->kind == ScalarOp::Kind::LearningRate ? 4 : 8);
  } else if (const auto *check = std::get_if<CheckIndicesOp>(op)) {
    if (std::optional<int64_t> bad = steps->findBadIndex(
            *check, function.frame.relocate(check->offset, entry.slot)))
      failOnIndex(instruction, *bad, values);
  } else if (const auto *collective = std::get_if<CollectiveOp>(op)) {
    tickets[collective->event] = startCollective(*collective, entry.slot);
    ++runningCollectives;
  } else if (const auto *awaited = std::get_if<WaitOp>(op)) {
    if (awaited->axis) {
      wait(network.along(*awaited->axis), tickets[awaited->event]);
      --runningCollectives;
    } else {
      device.streamWait(tickets[awaited->event]);
    }
  } else if (const auto *copy = std::get_if<CopyOp>(op)) {
    tickets[copy->event] = device.startCopy(
        function.frame.relocate(copy->source, entry.slot),
        function.frame.relocate(copy->offset, entry.slot), copy->bytes);
  } else if (const auto *exchange = std::get_if<ExchangeRowsOp>(op)) {
    exchanger.run(*exchange, function.frame, entry.slot);
  } else if (const auto *message = std::get_if<ReceiveOp>(op)) {
    receive(*message, entry.slot);
  } else if (!hasStreams) {
    startSend(std::get<SendOp>(*op), entry.slot);
  }
}

void Executor::wait(Transport &transport, Ticket ticket) {
  if (hasStreams)
    device.streamWait(ticket);
  else
    network.wait(transport, ticket);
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
  for (auto [rank, offset, bytes] : program.piecesOf(op, network.place())) {
    Ticket ticket = network.messenger().startSend(
        rank, op.tag, std::span(address(op.offset, slot) + offset, bytes));
    sends.push_back({ticket, function.frame.contains(op.offset)
                                 ? std::optional(slot)
                                 : std::nullopt});
  }
}

void Executor::startReceive(const ReceiveOp &op, int64_t slot) {
  std::byte *message = address(op.landing.value_or(op.offset), slot);
  std::vector<Ticket> &pieces = receives[{op.stage, op.tag}];
  pieces.clear();
  for (auto [rank, offset, bytes] : program.piecesOf(op, network.place()))
    pieces.push_back(network.messenger().startReceive(
        rank, op.tag, std::span(message + offset, bytes)));
}

void Executor::startPlanned(bool keepsFrame) {
  for (; nextPlanned < planned.size() &&
         planned[nextPlanned].position <= position;
       ++nextPlanned) {
    const PlannedMessage &next = planned[nextPlanned];
    if (!runs(next.microBatch))
      continue;
    const auto *receive = std::get_if<ReceiveOp>(&next.instruction->op);
    if (receive == nullptr)
      startSend(std::get<SendOp>(next.instruction->op), next.slot);
    else if (receive->landing || !keepsFrame)
      startReceive(*receive, next.slot);
    else
      return;
  }
}

void Executor::receive(const ReceiveOp &op, int64_t slot) {
  if (!hasStreams)
    startReceive(op, slot);
  for (Ticket piece : receives.at({op.stage, op.tag}))
    wait(network.messenger(), piece);
  if (op.landing)
    device.streamWait(device.startCopy(
        *op.landing, function.frame.relocate(op.offset, slot), op.bytes));
}

void Executor::finishSends(std::optional<int64_t> slot) {
  auto isDue = [&](const RunningSend &send) {
    return !slot || send.slot == slot;
  };
  for (const RunningSend &send : sends)
    if (isDue(send))
      wait(network.messenger(), send.ticket);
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
