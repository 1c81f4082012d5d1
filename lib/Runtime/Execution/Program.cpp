// Parses the manifest, and checks what the rest of the runtime relies on.

#include "epl/Runtime/Program.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

namespace epl::runtime {
namespace {

using nlohmann::json;

/// `names` follow the order of the enumeration.
template <typename Enum>
Enum parseEnum(const json &value,
               std::initializer_list<std::string_view> names) {
  auto name = value.get<std::string>();
  const auto *found = std::ranges::find(names, name);
  if (found == names.end())
    fail("unknown value ", quote(name));
  return static_cast<Enum>(found - names.begin());
}

ElementType parseType(const json &entry) {
  constexpr std::array types{ElementType::F32, ElementType::I64,
                             ElementType::I32, ElementType::Bool};
  return types[parseEnum<size_t>(entry.at("dtype"),
                                 {"f32", "i64", "i32", "bool"})];
}

const json &optionalList(const json &entry, const char *key) {
  static const json empty = json::array();
  return entry.contains(key) ? entry[key] : empty;
}

class ManifestParser {
public:
  explicit ManifestParser(const ProgramImage &image) : image(image) {}

  Program parse() && {
    json manifest = json::parse(image.manifest);
    program.ranks = manifest.at("ranks");
    program.batchSize = manifest.at("batch_size");
    program.arenaBytes = manifest.at("arena_bytes");
    if (program.ranks < 1 || program.batchSize < 1 ||
        program.batchSize % program.ranks != 0)
      fail(program.ranks, " ranks cannot divide a batch of ",
           program.batchSize);
    program.cpu = manifest.value("cpu", "");
    optionalList(manifest, "cpu_features").get_to(program.cpuFeatures);
    optionalList(manifest, "learning_rates").get_to(program.learningRates);
    for (const json &entry : optionalList(manifest, "state"))
      program.state.push_back(parseState(entry));
    for (const json &entry : optionalList(manifest, "constants")) {
      int64_t bytes = entry.at("bytes");
      const unsigned char *data =
          image.constants + entry.at("source").get<int64_t>();
      program.constants.push_back({inArena(entry.at("offset"), bytes),
                                   reinterpret_cast<const std::byte *>(data),
                                   bytes});
    }
    for (const auto &[name, entry] : manifest.at("functions").items())
      program.functions[name] = parseFunction(entry);
    return std::move(program);
  }

private:
  int64_t inArena(int64_t offset, int64_t bytes) const {
    if (offset < 0 || bytes < 0 || offset > program.arenaBytes - bytes)
      fail(bytes, " bytes at offset ", offset, " lie outside the arena");
    return offset;
  }

  Tensor parseTensor(const json &entry) const {
    Tensor tensor{entry.at("name"), parseType(entry),
                  entry.at("shape").get<Shape>()};
    tensor.offset = inArena(entry.at("offset"), tensor.bytes());
    return tensor;
  }

  void checkRows(const Tensor &tensor) const {
    if (tensor.shape.empty() ||
        tensor.shape.front() * program.ranks != program.batchSize)
      fail(quote(tensor.name), " does not have one rank's rows of the batch");
  }

  StateTensor parseState(const json &entry) const {
    StateTensor tensor{parseTensor(entry)};
    tensor.role = parseEnum<StateTensor::Role>(
        entry.at("role"), {"weight", "constant", "optimizer"});
    optionalList(entry, "aliases").get_to(tensor.names);
    tensor.names.insert(tensor.names.begin(), tensor.name);
    if (auto init = entry.find("init"); init != entry.end())
      tensor.initializer = {
          parseEnum<Initializer::Kind>(init->at("kind"),
                                       {"constant", "uniform", "normal"}),
          init->at("a"), init->value("b", 0.0)};
    else if (tensor.role == StateTensor::Role::Optimizer)
      fail("the optimizer's ", quote(tensor.name), " has no init");
    return tensor;
  }

  Function parseFunction(const json &entry) {
    Function function;
    for (const json &input : entry.at("inputs"))
      checkRows(function.inputs.emplace_back(parseTensor(input)));
    for (const json &output : entry.at("outputs")) {
      function.outputs.push_back(
          {parseTensor(output), output.value("per_example", false)});
      if (function.outputs.back().perExample)
        checkRows(function.outputs.back());
    }
    function.wholeBatches = entry.at("whole_batches");
    for (const json &instruction : entry.at("instructions"))
      function.instructions.push_back(
          {parseOp(instruction), instruction.value("location", "")});
    if (!runningEvents.empty())
      fail("nothing waits for event ", runningEvents.begin()->first);
    function.eventCount = std::exchange(eventCount, 0);
    return function;
  }

  std::vector<View> parseViews(const json &entries) const {
    std::vector<View> views;
    for (const json &entry : entries) {
      View view{entry.at("offset"), entry.at("shape").get<Shape>()};
      view.strides.assign(view.shape.size(), 1);
      for (size_t i = view.shape.size(); i > 1; --i)
        view.strides[i - 2] = view.strides[i - 1] * view.shape[i - 1];
      view.strides = entry.value("strides", view.strides);
      int64_t extent = 1;
      for (size_t i = 0; i < view.shape.size(); ++i)
        extent += (view.shape[i] - 1) * view.strides.at(i);
      if (elementCount(view.shape) != 0)
        inArena(view.offset, extent * byteWidth(parseType(entry)));
      views.push_back(std::move(view));
    }
    return views;
  }

  ScalarOp parseScalar(const json &entry) const {
    auto kind = parseEnum<ScalarOp::Kind>(
        entry.at("kind"),
        {"step", "learning_rate", "key", "rank", "valid_rows"});
    int64_t index = entry.value("index", int64_t{0});
    bool isRate = kind == ScalarOp::Kind::LearningRate;
    if (isRate && (index < 0 || index >= std::ssize(program.learningRates)))
      fail("there is no parameter group ", index);
    return {kind, index, inArena(entry.at("offset"), isRate ? 4 : 8)};
  }

  size_t startEvent(const json &entry) {
    if (!runningEvents.emplace(entry.at("event").dump(), eventCount).second)
      fail("event ", entry.at("event").dump(), " is started twice");
    return eventCount++;
  }

  decltype(Instruction::op) parseOp(const json &entry) {
    std::string op = entry.at("op");
    if (op == "kernel") {
      int64_t index = entry.at("index");
      auto buffers = entry.at("buffers").get<std::vector<int64_t>>();
      for (int64_t offset : buffers)
        inArena(offset, 0);
      return KernelOp{index, image.kernels[index], entry.at("tasks"), buffers};
    }
    if (op == "call")
      return CallOp{
          entry.at("routine"), parseViews(entry.at("inputs")),
          parseViews(entry.at("outputs")),
          std::make_shared<json>(entry.value("attributes", json::object()))};
    if (op == "scalar")
      return parseScalar(entry);
    if (op == "all_gather") {
      int64_t bytes = entry.at("bytes");
      return AllGatherOp{startEvent(entry), bytes,
                         inArena(entry.at("source"), bytes),
                         inArena(entry.at("offset"), bytes * program.ranks)};
    }
    if (op == "wait") {
      auto event = runningEvents.extract(entry.at("event").dump());
      if (event.empty())
        fail("event ", entry.at("event").dump(), " is not running");
      return WaitOp{event.mapped()};
    }
    if (op != "check_indices" && op != "all_reduce")
      fail("unknown instruction ", quote(op));

    ElementType type = parseType(entry);
    int64_t count = entry.at("count");
    int64_t offset = inArena(entry.at("offset"), count * byteWidth(type));
    if (op == "all_reduce")
      return AllReduceOp{
          startEvent(entry),
          parseEnum<Reduction>(entry.at("reduction"), {"sum", "max", "min"}),
          type, count, offset};
    if (type != ElementType::I32 && type != ElementType::I64)
      fail("indices cannot be ", nameOf(type));
    return CheckIndicesOp{type, count, offset, entry.at("limit"),
                          entry.at("what")};
  }

  const ProgramImage &image;
  Program program;
  std::map<std::string, size_t> runningEvents;
  size_t eventCount = 0;
};

} // namespace

Program parseProgram(const ProgramImage &image) {
  try {
    return ManifestParser(image).parse();
  } catch (const std::exception &error) {
    fail("the compiler wrote an invalid manifest into this executable: ",
         error.what());
  }
}

} // namespace epl::runtime
