// Parses the manifest, and checks what the rest of the runtime relies on.

#include "Execution/ManifestParts.h"

#include <set>

namespace epl::runtime {
namespace {

Tensor parsePort(const schema::Port &entry, const Stage &stage) {
  Tensor tensor{entry.name, parseType(entry.dtype), entry.shape};
  tensor.offset = inArena(stage, entry.offset, tensor.bytes());
  return tensor;
}

Shard parseShard(const schema::Shard &entry, const Tensor &tensor, int width) {
  Shard shard{static_cast<size_t>(entry.dim), entry.groups, entry.size};
  if (shard.dim < tensor.shape.size() && shard.groups >= 1 && shard.size >= 0) {
    int64_t own = tensor.shape[shard.dim];
    if (shard.groups == 1
            ? own * width >= shard.size
            : own * width == shard.size && own % shard.groups == 0)
      return shard;
  }
  fail("the shards of ", quote(tensor.name), " do not make up the whole");
}

StateTensor parseState(const schema::State &entry, const Program &program,
                       const Stage &stage) {
  StateTensor tensor{{entry.name, parseType(entry.dtype), entry.shape}};
  tensor.flatShard = entry.run;
  if (entry.run && *entry.run * program.replicas < elementCount(tensor.shape))
    fail("the runs of ", quote(tensor.name), " do not make up the whole");
  if (entry.byExpert)
    tensor.expertDevices = program.expertDevices;
  tensor.offset = inArena(stage, entry.offset,
                          tensor.heldElements() * byteWidth(tensor.type));
  tensor.role = parseEnum<StateTensor::Role>(
      entry.role, {"weight", "constant", "optimizer"});
  tensor.names = entry.aliases;
  tensor.names.insert(tensor.names.begin(), tensor.name);
  if (entry.init)
    tensor.initializer = {
        parseEnum<Initializer::Kind>(entry.init->kind,
                                     {"constant", "uniform", "normal"}),
        entry.init->a, entry.init->b};
  if (entry.shard)
    tensor.shard = parseShard(*entry.shard, tensor, stage.tensorParallelSize);
  return tensor;
}

void checkRows(const Tensor &tensor, const Program &program) {
  if (tensor.shape.empty() ||
      tensor.shape.front() * program.batchShards() != program.batchSize)
    fail(quote(tensor.name), " does not have one replica's rows of the batch");
}

Function parseFunction(const schema::Function &entry, const ProgramImage &image,
                       const Program &program, const Stage &stage) {
  Function function = parseFunctionBody(entry, image, program, stage);
  for (const schema::Port &input : entry.inputs)
    checkRows(function.inputs.emplace_back(parsePort(input, stage)), program);
  for (const schema::Port &output : entry.outputs) {
    if (&stage != &program.stages.front())
      fail("only stage 0 may have outputs");
    function.outputs.push_back({parsePort(output, stage), output.perExample});
    if (output.perExample)
      checkRows(function.outputs.back(), program);
  }
  function.shares = entry.shares;
  if (!function.shares.empty() &&
      std::ssize(function.shares) != program.replicas)
    fail("the shares are not one for each replica");
  function.wholeBatches = entry.wholeBatches;
  return function;
}

void parseStage(const schema::Stage &entry, const ProgramImage &image,
                const Program &program, Stage &stage) {
  if (entry.width < 1)
    fail("a stage cannot be ", entry.width, " ranks wide");
  stage.tensorParallelSize = static_cast<int>(entry.width);
  stage.hostBytes = entry.hostBytes;
  stage.predictBytes = entry.predictBytes;
  stage.arenaBytes = entry.arenaBytes + entry.hostBytes;
  for (const schema::State &tensor : entry.state)
    stage.state.push_back(parseState(tensor, program, stage));
  for (const schema::Move &block : entry.constants)
    stage.constants.push_back(
        {inArena(stage, block.offset, block.bytes),
         reinterpret_cast<const std::byte *>(image.constants + block.source),
         block.bytes});
  for (const auto &[name, function] : entry.functions)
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
  auto manifest = nlohmann::json::parse(image.manifest);
  schema::Program entry = decodeManifest(manifest);
  Program program;
  program.replicas = static_cast<int>(entry.replicas);
  program.batchSize = entry.batchSize;
  program.contextDevices = static_cast<int>(entry.contextDevices.value_or(1));
  if (program.contextDevices < 1 ||
      program.replicas % program.contextDevices != 0)
    fail(program.replicas, " replicas form no groups of ",
         program.contextDevices);
  if (program.replicas < 1 || program.batchSize < 1 ||
      program.batchSize % program.batchShards() != 0)
    fail(program.batchShards(), " replicas cannot divide a batch of ",
         program.batchSize);
  program.expertDevices = static_cast<int>(entry.expertDevices.value_or(1));
  if (program.expertDevices < 1 ||
      program.replicas % program.expertDevices != 0)
    fail(program.replicas, " replicas form no groups of ",
         program.expertDevices);
  program.cpu = entry.cpu;
  program.cpuFeatures = entry.cpuFeatures;
  program.learningRates = entry.learningRates;
  parseReporting(manifest, program);
  if (entry.stages.empty())
    fail("there is no stage");
  program.stages.resize(entry.stages.size());
  for (size_t i = 0; i < entry.stages.size(); ++i)
    parseStage(entry.stages[i], image, program, program.stages[i]);
  checkStagesAgree(program);
  parseFileRules(manifest, program);
  program.placement.assign(entry.placement.begin(), entry.placement.end());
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
