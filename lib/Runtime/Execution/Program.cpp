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
