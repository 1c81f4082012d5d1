// Parses the manifest, and checks what the rest of the runtime relies on.

#include "Execution/ManifestParts.h"

#include <set>

namespace epl::runtime {
namespace {

using nlohmann::json;

Tensor parseTensor(const json &entry, const Stage &stage) {
  Tensor tensor{entry.at("name"), parseType(entry),
                entry.at("shape").get<Shape>()};
  tensor.offset = inArena(stage, entry.at("offset"), tensor.bytes());
  return tensor;
}

Shard parseShard(const json &entry, const Tensor &tensor, int width) {
  Shard shard{entry.at("dim"), entry.at("groups"), entry.at("size")};
  if (shard.dim < tensor.shape.size() && shard.groups >= 1 && shard.size >= 0) {
    int64_t own = tensor.shape[shard.dim];
    if (shard.groups == 1
            ? own * width >= shard.size
            : own * width == shard.size && own % shard.groups == 0)
      return shard;
  }
  fail("the shards of ", quote(tensor.name), " do not make up the whole");
}

StateTensor parseState(const json &entry, const Program &program,
                       const Stage &stage) {
  StateTensor tensor{
      {entry.at("name"), parseType(entry), entry.at("shape").get<Shape>()}};
  if (auto run = entry.find("run"); run != entry.end()) {
    tensor.flatShard = run->get<int64_t>();
    if (*tensor.flatShard * program.replicas < elementCount(tensor.shape))
      fail("the runs of ", quote(tensor.name), " do not make up the whole");
    if (entry.value("by_expert", false))
      tensor.expertDevices = program.expertDevices;
  }
  tensor.offset = inArena(stage, entry.at("offset"),
                          tensor.heldElements() * byteWidth(tensor.type));
  tensor.role = parseEnum<StateTensor::Role>(
      entry.at("role"), {"weight", "constant", "optimizer"});
  optionalList(entry, "aliases").get_to(tensor.names);
  tensor.names.insert(tensor.names.begin(), tensor.name);
  if (auto init = entry.find("init"); init != entry.end())
    tensor.initializer = {
        parseEnum<Initializer::Kind>(init->at("kind"),
                                     {"constant", "uniform", "normal"}),
        init->at("a"), init->value("b", 0.0)};
  if (auto shard = entry.find("shard"); shard != entry.end())
    tensor.shard = parseShard(*shard, tensor, stage.tensorParallelSize);
  return tensor;
}

void checkRows(const Tensor &tensor, const Program &program) {
  if (tensor.shape.empty() ||
      tensor.shape.front() * program.replicas != program.batchSize)
    fail(quote(tensor.name), " does not have one replica's rows of the batch");
}

Function parseFunction(const json &entry, const ProgramImage &image,
                       const Program &program, const Stage &stage) {
  Function function = parseFunctionBody(entry, image, program, stage);
  for (const json &input : optionalList(entry, "inputs"))
    checkRows(function.inputs.emplace_back(parseTensor(input, stage)), program);
  for (const json &output : optionalList(entry, "outputs")) {
    if (&stage != &program.stages.front())
      fail("only stage 0 may have outputs");
    function.outputs.push_back(
        {parseTensor(output, stage), output.value("per_example", false)});
    if (function.outputs.back().perExample)
      checkRows(function.outputs.back(), program);
  }
  optionalList(entry, "shares").get_to(function.shares);
  if (!function.shares.empty() &&
      std::ssize(function.shares) != program.replicas)
    fail("the shares are not one for each replica");
  function.wholeBatches = entry.at("whole_batches");
  return function;
}

void parseStage(const json &entry, const ProgramImage &image,
                const Program &program, Stage &stage) {
  stage.tensorParallelSize = entry.at("width");
  if (stage.tensorParallelSize < 1)
    fail("a stage cannot be ", stage.tensorParallelSize, " ranks wide");
  stage.hostBytes = entry.value("host_bytes", int64_t{0});
  stage.arenaBytes = entry.at("arena_bytes").get<int64_t>() + stage.hostBytes;
  for (const json &tensor : optionalList(entry, "state"))
    stage.state.push_back(parseState(tensor, program, stage));
  for (const json &block : optionalList(entry, "constants")) {
    int64_t bytes = block.at("bytes");
    const unsigned char *data =
        image.constants + block.at("source").get<int64_t>();
    stage.constants.push_back({inArena(stage, block.at("offset"), bytes),
                               reinterpret_cast<const std::byte *>(data),
                               bytes});
  }
  for (const auto &[name, function] : entry.at("functions").items())
    stage.functions[name] = parseFunction(function, image, program, stage);
}

void checkStagesAgree(const Program &program) {
  std::set<std::string> weights;
  auto sameName = [](const auto &a, const auto &b) {
    return a.first == b.first;
  };
  for (const Stage &stage : program.stages) {
    if (!std::ranges::equal(stage.functions, program.stages.front().functions,
                            sameName))
      fail("the stages have different functions");
    for (const StateTensor &tensor : stage.state)
      for (const std::string &name : tensor.names)
        if (tensor.role == StateTensor::Role::Weight &&
            !weights.insert(name).second)
          fail("the weight ", quote(name), " is listed twice");
  }
  for (const Stage &stage : program.stages) {
    for (const auto &[name, function] : stage.functions) {
      std::vector<Tensor> columns = program.inputsOf(name);
      for (const Tensor &input : function.inputs) {
        const Tensor &first =
            *std::ranges::find(columns, input.name, &Tensor::name);
        if (input.type != first.type || input.shape != first.shape)
          fail("the stages disagree on the input ", quote(input.name));
      }
    }
  }
}

Program parseManifest(const ProgramImage &image) {
  json manifest = json::parse(image.manifest);
  Program program;
  program.replicas = manifest.at("replicas");
  program.batchSize = manifest.at("batch_size");
  if (program.replicas < 1 || program.batchSize < 1 ||
      program.batchSize % program.replicas != 0)
    fail(program.replicas, " replicas cannot divide a batch of ",
         program.batchSize);
  program.expertDevices = manifest.value("expert_devices", 1);
  if (program.expertDevices < 1 ||
      program.replicas % program.expertDevices != 0)
    fail(program.replicas, " replicas form no groups of ",
         program.expertDevices);
  program.cpu = manifest.value("cpu", "");
  optionalList(manifest, "cpu_features").get_to(program.cpuFeatures);
  optionalList(manifest, "learning_rates").get_to(program.learningRates);
  parseReporting(manifest, program);
  const json &stages = manifest.at("stages");
  if (stages.empty())
    fail("there is no stage");
  program.stages.resize(stages.size());
  for (size_t i = 0; i < stages.size(); ++i)
    parseStage(stages[i], image, program, program.stages[i]);
  checkStagesAgree(program);
  parseFileRules(manifest, program);
  optionalList(manifest, "placement").get_to(program.placement);
  return program;
}

} // namespace

Program parseProgram(const ProgramImage &image) {
  try {
    return parseManifest(image);
  } catch (const std::exception &error) {
    fail("the compiler wrote an invalid manifest into this executable: ",
         error.what());
  }
}

} // namespace epl::runtime
