// What follows from a program: its grid of ranks, and its inputs.

#include "epl/Runtime/Program.h"

#include <algorithm>

namespace epl::runtime {

Shape StateTensor::wholeShape() const {
  Shape whole = shape;
  if (shard)
    whole[shard->dim] = shard->size;
  return whole;
}

// The experts are the major part of a tensor, so a group's members hold shards
// that lie far apart.
int StateTensor::flatShardOf(int replica) const {
  if (expertDevices == 1)
    return replica;
  auto each =
      static_cast<int>(elementCount(shape) / *flatShard / expertDevices);
  return replica % expertDevices * each + replica / expertDevices % each;
}

std::string_view nameOf(Axis axis) {
  constexpr std::array names{"data",        "split",   "expert",
                             "expert_data", "context", "context_data"};
  return names[static_cast<size_t>(axis)];
}

std::vector<int> Program::ranksAlong(Axis axis, Place place) const {
  std::vector<int> members;
  auto add = [&](int &coordinate, int first, int count, int step) {
    for (coordinate = first; std::ssize(members) < count; coordinate += step)
      members.push_back(rankAt(place));
  };
  int group = axis >= Axis::Context ? contextDevices : expertDevices;
  int inGroup = place.replica % group;
  switch (axis) {
  case Axis::Data:
    add(place.replica, 0, replicas, 1);
    break;
  case Axis::Split:
    add(place.position, 0, stages[place.stage].tensorParallelSize, 1);
    break;
  case Axis::Expert:
  case Axis::Context:
    add(place.replica, place.replica - inGroup, group, 1);
    break;
  case Axis::ExpertData:
  case Axis::ContextData:
    add(place.replica, inGroup, replicas / group, group);
    break;
  }
  return members;
}

/// Where the rank's run of a sharded value meets those of the other stage.
static std::vector<MessagePiece>
overlapsOf(const Program &program, const Message &message, Place place) {
  int64_t first = place.position * message.bytes, end = first + message.bytes;
  int64_t run = message.bytes * program.stages[place.stage].tensorParallelSize /
                program.stages[message.stage].tensorParallelSize;
  std::vector<MessagePiece> pieces;
  for (int64_t next = first; next < end; next += pieces.back().bytes) {
    auto other = static_cast<int>(next / run);
    pieces.push_back({program.rankAt({place.replica, message.stage, other}),
                      next - first, std::min(end, (other + 1) * run) - next});
  }
  return pieces;
}

std::vector<MessagePiece> Program::piecesOf(const SendOp &send,
                                            Place place) const {
  if (send.sharded)
    return overlapsOf(*this, send, place);
  std::vector<MessagePiece> pieces;
  for (int taker = place.position;
       taker < stages[send.stage].tensorParallelSize;
       taker += stages[place.stage].tensorParallelSize)
    pieces.push_back(
        {rankAt({place.replica, send.stage, taker}), 0, send.bytes});
  return pieces;
}

std::vector<MessagePiece> Program::piecesOf(const ReceiveOp &receive,
                                            Place place) const {
  if (receive.sharded)
    return overlapsOf(*this, receive, place);
  int giver = place.position % stages[receive.stage].tensorParallelSize;
  return {{rankAt({place.replica, receive.stage, giver}), 0, receive.bytes}};
}

int Program::rankAt(Place place) const {
  int rank = place.position;
  for (int stage = 0; stage < std::ssize(stages); ++stage)
    rank += stages[stage].tensorParallelSize *
            (place.replica + (stage < place.stage ? 1 : 0));
  return rank;
}

Place Program::placeOf(int rank) const {
  int perReplica = rankAt({1, 0, 0});
  Place place{rank / perReplica, 0, rank % perReplica};
  while (place.position >= stages[place.stage].tensorParallelSize)
    place.position -= stages[place.stage++].tensorParallelSize;
  return place;
}

std::vector<Tensor> Program::inputsOf(const std::string &function) const {
  std::vector<Tensor> inputs;
  for (const Stage &stage : stages)
    for (const Tensor &input : stage.functions.at(function).inputs)
      if (std::ranges::find(inputs, input.name, &Tensor::name) == inputs.end())
        inputs.push_back(input);
  return inputs;
}

} // namespace epl::runtime
