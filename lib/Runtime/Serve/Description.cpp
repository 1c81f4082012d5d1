#include "Serve/Description.h"

#include <algorithm>

namespace epl::runtime {

using nlohmann::json;

static json describe(const Tensor &tensor) {
  return {{"name", tensor.name},
          {"dtype", nameOf(tensor.type)},
          {"shape", Shape(tensor.shape.begin() + 1, tensor.shape.end())}};
}

json describe(const Program &program) {
  json functions;
  int64_t microBatches = 1;
  for (const auto &[name, function] : program.stages.front().functions) {
    json inputs = json::array(), outputs = json::array();
    for (const Tensor &input : program.inputsOf(name))
      inputs.push_back(describe(input));
    for (const Output &output : function.outputs)
      if (output.perExample)
        outputs.push_back(describe(output));
    bool wholeBatches =
        std::ranges::any_of(program.stages, [&](const Stage &stage) {
          return stage.functions.at(name).wholeBatches;
        });
    functions[name] = {{"inputs", inputs},
                       {"outputs", outputs},
                       {"whole_batches", wholeBatches}};
    for (const ScheduleEntry &entry : function.schedule)
      microBatches = std::max(microBatches, entry.microBatch + 1);
  }
  return {{"ranks", program.ranks()},
          {"replicas", program.batchShards()},
          {"micro_batches", microBatches},
          {"batch_size", program.batchSize},
          {"functions", functions}};
}

json describeState(const Program &program) {
  json state = json::object();
  for (size_t stage = 0; stage < program.stages.size(); ++stage) {
    for (const StateTensor &tensor : program.stages[stage].state) {
      json split = json::array();
      if (tensor.shard)
        split = {tensor.shard->dim, tensor.shard->groups};
      state[tensor.name] = {
          {"shape", tensor.wholeShape()}, {"stage", stage}, {"split", split}};
    }
  }
  return state;
}

} // namespace epl::runtime
