#include "Serve/Variants.h"

#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime {
namespace {

/// Memory moves by multiples of this, and so keeps any alignment.
constexpr int64_t alignment = 1024;

int64_t roundUp(int64_t bytes) {
  return (bytes + alignment - 1) / alignment * alignment;
}

int64_t hostStart(const Stage &stage) {
  return stage.arenaBytes - stage.hostBytes;
}

int64_t heldBytes(const StateTensor &tensor) {
  return tensor.heldElements() * byteWidth(tensor.type);
}

void listOffsets(Instruction &instruction, std::vector<int64_t *> &offsets) {
  std::visit(
      [&]<typename Op>(Op &op) {
        if constexpr (std::is_same_v<Op, KernelOp>) {
          for (int64_t &offset : op.buffers)
            offsets.push_back(&offset);
        } else if constexpr (std::is_same_v<Op, CallOp>) {
          for (std::vector<View> *views : {&op.inputs, &op.outputs})
            for (View &view : *views)
              offsets.push_back(&view.offset);
          offsets.push_back(&op.workspaceOffset);
        } else if constexpr (!std::is_same_v<Op, WaitOp>) {
          offsets.push_back(&op.offset);
          if constexpr (requires { op.source; })
            offsets.push_back(&op.source);
          if constexpr (requires { op.counts; })
            offsets.push_back(&op.counts);
          if constexpr (requires { op.landing; })
            if (op.landing)
              offsets.push_back(&*op.landing);
        }
      },
      instruction.op);
}

std::vector<int64_t *> offsetsOf(Stage &stage) {
  std::vector<int64_t *> offsets;
  offsets.reserve(stage.state.size() + stage.constants.size());
  for (StateTensor &tensor : stage.state)
    offsets.push_back(&tensor.offset);
  for (ConstantBlock &block : stage.constants)
    offsets.push_back(&block.offset);
  for (auto &[name, function] : stage.functions) {
    offsets.push_back(&function.frame.offset);
    for (Tensor &input : function.inputs)
      offsets.push_back(&input.offset);
    for (Output &output : function.outputs)
      offsets.push_back(&output.offset);
    for (Instruction &instruction : function.instructions)
      listOffsets(instruction, offsets);
  }
  return offsets;
}

/// Where the state and the constants end, in the device's memory or the host's.
int64_t lastingEnd(const Stage &stage, bool onHost) {
  int64_t end = onHost ? hostStart(stage) : 0;
  auto take = [&](int64_t offset, int64_t bytes) {
    if ((offset >= hostStart(stage)) == onHost)
      end = std::max(end, offset + bytes);
  };
  for (const StateTensor &tensor : stage.state)
    take(tensor.offset, heldBytes(tensor));
  for (const ConstantBlock &block : stage.constants)
    take(block.offset, block.bytes);
  return end;
}

std::map<std::string_view, const StateTensor *> byName(const Stage &stage) {
  std::map<std::string_view, const StateTensor *> tensors;
  for (const StateTensor &tensor : stage.state)
    tensors[tensor.name] = &tensor;
  return tensors;
}

std::string describeLayout(const StateTensor &tensor, const Stage &stage) {
  Shard shard = tensor.shard.value_or(Shard());
  return concat(nameOf(tensor.type), toString(tensor.shape), shard.dim, " ",
                shard.groups, " ", shard.size, " ",
                tensor.flatShard.value_or(0), " ",
                tensor.offset >= hostStart(stage));
}

bool sharesState(const Stage &first, const Stage &other,
                 const std::set<std::string> &ownConstants) {
  auto unmatched = byName(first);
  for (const StateTensor &tensor : other.state) {
    if (ownConstants.contains(tensor.name))
      continue;
    auto twin = unmatched.extract(tensor.name);
    if (!twin ||
        describeLayout(*twin.mapped(), first) != describeLayout(tensor, other))
      return false;
  }
  return first.tensorParallelSize == other.tensorParallelSize &&
         std::ranges::all_of(unmatched, [](const auto &entry) {
           return entry.second->role == StateTensor::Role::Constant;
         });
}

/// For the start of each range of a compiled arena, how far the range moves.
using Shifts = std::map<int64_t, int64_t>;

void relocate(Stage &stage, Stage &compiled, const Shifts &shifts) {
  std::vector<int64_t *> targets = offsetsOf(stage);
  std::vector<int64_t *> sources = offsetsOf(compiled);
  for (size_t i = 0; i < targets.size(); ++i)
    *targets[i] =
        *sources[i] + std::prev(shifts.upper_bound(*sources[i]))->second;
}

} // namespace

Variants::Variants(Program &first) : members{{&first, first, {}}} {}

bool Variants::canAdd(const Program &program,
                      const std::set<std::string> &ownConstants) const {
  const Program &first = members.front().compiled;
  return program.replicas == first.replicas &&
         program.contextDevices == first.contextDevices &&
         program.placement == first.placement &&
         std::ranges::equal(first.stages, program.stages,
                            [&](const Stage &a, const Stage &b) {
                              return sharesState(a, b, ownConstants);
                            });
}

void Variants::add(Program program, std::set<std::string> ownConstants) {
  Program &kept = added.emplace_back(program);
  members.push_back({&kept, std::move(program), std::move(ownConstants)});
  for (size_t stage = 0; stage < kept.stages.size(); ++stage)
    layOut(stage);
}

void Variants::layOut(size_t stage) {
  const Stage &first = members.front().compiled.stages[stage];
  std::vector<Shifts> shifts(members.size(), Shifts{{0, 0}});
  int64_t end = lastingEnd(first, /*onHost=*/false);
  for (size_t i = 1; i < members.size(); ++i) {
    auto keep = [&](int64_t offset, int64_t bytes) {
      shifts[i][offset] = roundUp(end) + offset % alignment - offset;
      end = offset + shifts[i][offset] + bytes;
    };
    const Stage &own = members[i].compiled.stages[stage];
    for (const StateTensor &tensor : own.state)
      if (members[i].ownConstants.contains(tensor.name))
        keep(tensor.offset, heldBytes(tensor));
    for (const ConstantBlock &block : own.constants)
      keep(block.offset, block.bytes);
  }

  // Puts each program's working memory after `start`, and returns the end.
  auto overlay = [&](int64_t start, bool onHost) {
    int64_t last = start;
    for (size_t i = 0; i < members.size(); ++i) {
      const Stage &own = members[i].compiled.stages[stage];
      int64_t from = lastingEnd(own, onHost);
      int64_t shift = roundUp(std::max<int64_t>(start - from, 0));
      shifts[i][from] = shift;
      last = std::max(last, (onHost ? own.arenaBytes : hostStart(own)) + shift);
    }
    return last;
  };
  int64_t deviceEnd = overlay(end, /*onHost=*/false);
  int64_t arenaEnd = deviceEnd, trainingEnd = end;
  for (size_t i = 0; i < members.size(); ++i) {
    const Stage &own = members[i].compiled.stages[stage];
    int64_t shift = shifts[i].at(lastingEnd(own, /*onHost=*/false));
    trainingEnd =
        std::max(trainingEnd, hostStart(own) - own.predictBytes + shift);
  }
  int64_t hostShift = roundUp(deviceEnd - hostStart(first));
  if (first.hostBytes > 0) {
    deviceEnd = hostStart(first) + hostShift;
    arenaEnd = overlay(lastingEnd(first, /*onHost=*/true) + hostShift,
                       /*onHost=*/true);
  }

  auto shared = byName(first);
  for (size_t i = 0; i < members.size(); ++i) {
    Stage &own = members[i].compiled.stages[stage];
    for (const StateTensor &tensor : own.state) {
      if (members[i].ownConstants.contains(tensor.name))
        continue;
      int64_t place = shared.at(tensor.name)->offset;
      shifts[i][tensor.offset] =
          place + (place >= hostStart(first) ? hostShift : 0) - tensor.offset;
    }
    Stage &moved = members[i].program->stages[stage];
    relocate(moved, own, shifts[i]);
    moved.arenaBytes = arenaEnd;
    moved.hostBytes = arenaEnd - deviceEnd;
    moved.predictBytes = deviceEnd - trainingEnd;
  }
}

Program Variants::merge() const {
  Program merged = (*this)[0];
  for (size_t i = 1; i < size(); ++i)
    for (size_t stage = 0; stage < merged.stages.size(); ++stage)
      for (const auto &[name, function] : (*this)[i].stages[stage].functions)
        merged.stages[stage].functions[concat(name, ".", i)] = function;
  return merged;
}

} // namespace epl::runtime
