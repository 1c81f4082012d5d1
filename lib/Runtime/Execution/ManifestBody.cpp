// Parses and checks one function's instructions and schedule.

#include "Execution/ManifestParts.h"

namespace epl::runtime {
namespace {

using nlohmann::json;

class BodyParser {
public:
  BodyParser(const ProgramImage &image, const Program &program,
             const Stage &stage)
      : image(image), program(program), stage(stage) {}

  Function parse(const json &entry) && {
    if (auto frame = entry.find("frame"); frame != entry.end())
      function.frame = {frame->at("offset"), frame->at("bytes")};
    std::vector<size_t> sectionStarts;
    for (const json &instruction : entry.at("instructions")) {
      if (instruction.at("op") == "section") {
        checkNothingRuns();
        sectionStarts.push_back(function.instructions.size());
      } else {
        function.instructions.push_back(
            {parseOp(instruction), instruction.value("location", "")});
      }
    }
    checkNothingRuns();
    sectionStarts.push_back(function.instructions.size());
    if (auto schedule = entry.find("schedule"); schedule != entry.end())
      parseSchedule(schedule->get<std::vector<int64_t>>(), sectionStarts);
    else
      function.schedule = {{0, function.instructions.size()}};
    inArena(stage, function.frame.offset,
            function.frame.bytes * function.slotCount);
    return std::move(function);
  }

private:
  void checkNothingRuns() const {
    if (!runningEvents.empty())
      fail("nothing waits for event ", runningEvents.begin()->first,
           " within its section");
  }

  /// `starts` ends with the end of the last section.
  void parseSchedule(const std::vector<int64_t> &table,
                     const std::vector<size_t> &starts) {
    if (starts.front() != 0)
      fail("an instruction comes before the first section");
    if (table.size() % 3 != 0)
      fail("the schedule is not a list of triples");
    for (size_t i = 0; i < table.size(); i += 3) {
      int64_t section = table[i];
      int64_t slot = table[i + 2];
      if (section < 0 || section + 1 >= std::ssize(starts) || slot < 0)
        fail("the schedule cannot run section ", section, " in slot ", slot);
      function.schedule.push_back(
          {starts[section], starts[section + 1], table[i + 1], slot});
      function.slotCount = std::max(function.slotCount, slot + 1);
    }
  }

  int64_t checked(int64_t offset, int64_t bytes) const {
    inArena(stage, offset, bytes);
    const Frame &frame = function.frame;
    for (int64_t end : {frame.offset, frame.offset + frame.bytes})
      if (frame.bytes > 0 && offset < end && end < offset + bytes)
        fail(bytes, " bytes at offset ", offset,
             " straddle an end of the frame");
    return offset;
  }

  std::vector<View> parseViews(const json &entries) const {
    std::vector<View> views;
    for (const json &entry : entries) {
      View view{entry.at("offset"), entry.at("shape").get<Shape>()};
      view.strides.assign(view.shape.size(), 1);
      for (size_t i = view.shape.size(); i > 1; --i)
        view.strides[i - 2] = view.strides[i - 1] * view.shape[i - 1];
      view.strides = entry.value("strides", view.strides);
      view.type = parseType(entry);
      int64_t extent = 1;
      for (size_t i = 0; i < view.shape.size(); ++i)
        extent += (view.shape[i] - 1) * view.strides.at(i);
      if (elementCount(view.shape) != 0)
        checked(view.offset, extent * byteWidth(view.type));
      views.push_back(std::move(view));
    }
    return views;
  }

  KernelOp parseKernel(const json &entry) const {
    int64_t index = entry.at("index");
    KernelOp op{index,
                image.kernels[index],
                entry.at("tasks"),
                entry.at("buffers").get<std::vector<int64_t>>(),
                entry.value("host", false),
                entry.value("bytes", int64_t{0}),
                entry.value("sizes", std::vector<int64_t>())};
    if (!op.sizes.empty() && op.sizes.size() != op.buffers.size())
      fail("kernel ", index, " has not one size for each buffer");
    for (size_t i = 0; i < op.buffers.size(); ++i)
      checked(op.buffers[i], op.sizes.empty() ? 0 : op.sizes[i]);
    return op;
  }

  CallOp parseCall(const json &entry) const {
    CallOp op{
        entry.at("routine"), parseViews(entry.at("inputs")),
        parseViews(entry.at("outputs")),
        std::make_shared<json>(entry.value("attributes", json::object()))};
    if (auto workspace = entry.find("workspace"); workspace != entry.end()) {
      op.workspaceBytes = workspace->at("bytes");
      op.workspaceOffset = checked(workspace->at("offset"), op.workspaceBytes);
    }
    return op;
  }

  ScalarOp parseScalar(const json &entry) const {
    auto kind = parseEnum<ScalarOp::Kind>(
        entry.at("kind"),
        {"step", "learning_rate", "key", "rank", "valid_rows"});
    int64_t index = entry.value("index", int64_t{0});
    bool isRate = kind == ScalarOp::Kind::LearningRate;
    if (isRate && (index < 0 || index >= std::ssize(program.learningRates)))
      fail("there is no parameter group ", index);
    if (kind == ScalarOp::Kind::Rank && (index < 0 || index > 5))
      fail("there is no axis ", index);
    return {kind, index, checked(entry.at("offset"), isRate ? 4 : 8)};
  }

  size_t startEvent(const json &entry, std::optional<Axis> axis) {
    std::string event = entry.at("event").dump();
    if (!runningEvents.emplace(event, WaitOp{function.eventCount, axis}).second)
      fail("event ", event, " is started twice");
    return function.eventCount++;
  }

  int64_t countRanks(Axis axis) const {
    std::array sizes{program.replicas, stage.tensorParallelSize,
                     program.expertDevices,
                     program.replicas / program.expertDevices};
    return sizes[static_cast<size_t>(axis)];
  }

  ExchangeRowsOp parseExchange(const json &entry) const {
    bool isBack = entry.at("back");
    int64_t own = entry.at("bytes"), groups = entry.at("groups"),
            ranks = countRanks(Axis::Expert);
    if (groups % ranks != 0)
      fail(ranks, " ranks cannot divide ", groups, " groups");
    return {checked(entry.at("source"), isBack ? own * ranks : own),
            checked(entry.at("offset"), isBack ? own : own * ranks),
            entry.at("row_bytes"),
            checked(entry.at("counts"),
                    ranks * groups * byteWidth(ElementType::I64)),
            groups,
            isBack,
            entry.at("known")};
  }

  CollectiveOp parseCollective(const json &entry, CollectiveOp::Kind kind) {
    using enum CollectiveOp::Kind;
    auto axis = parseEnum<Axis>(entry.at("axis"),
                                {"data", "split", "expert", "expert_data"});
    CollectiveOp op{kind, startEvent(entry, axis), axis};

    bool reduces = kind == AllReduce || kind == ReduceScatter;
    if (reduces)
      op.type = parseType(entry);
    if (kind == AllReduce)
      op.reduction =
          parseEnum<Reduction>(entry.at("reduction"), {"sum", "max", "min"});
    op.count = entry.at(reduces ? "count" : "bytes");
    int64_t one = op.count * byteWidth(op.type);
    int64_t all = one * countRanks(op.axis);
    op.offset = checked(entry.at("offset"), reduces ? one : all);
    op.source = kind == AllReduce ? op.offset
                                  : checked(entry.at("source"),
                                            kind == AllGather ? one : all);
    return op;
  }

  Message parseMessage(const json &entry) const {
    int other = entry.at("stage");
    int tag = entry.at("tag");
    if (other < 0 || other >= std::ssize(program.stages) ||
        &program.stages[other] == &stage || tag < 0)
      fail("a message cannot pass to or from stage ", other, " with tag ", tag);
    int64_t bytes = entry.at("bytes");
    return {other, tag, bytes, checked(entry.at("offset"), bytes)};
  }

  CheckIndicesOp parseCheck(const json &entry) const {
    ElementType type = parseType(entry);
    if (type != ElementType::I32 && type != ElementType::I64)
      fail("indices cannot be ", nameOf(type));
    int64_t count = entry.at("count");
    return {type, count, checked(entry.at("offset"), count * byteWidth(type)),
            entry.at("limit"), entry.at("what")};
  }

  decltype(Instruction::op) parseOp(const json &entry) {
    std::string op = entry.at("op");
    if (op == "kernel")
      return parseKernel(entry);
    if (op == "call")
      return parseCall(entry);
    if (op == "scalar")
      return parseScalar(entry);
    if (op == "check_indices")
      return parseCheck(entry);
    if (op == "all_reduce")
      return parseCollective(entry, CollectiveOp::Kind::AllReduce);
    if (op == "all_gather")
      return parseCollective(entry, CollectiveOp::Kind::AllGather);
    if (op == "reduce_scatter")
      return parseCollective(entry, CollectiveOp::Kind::ReduceScatter);
    if (op == "all_to_all")
      return parseCollective(entry, CollectiveOp::Kind::AllToAll);
    if (op == "exchange_rows")
      return parseExchange(entry);
    if (op == "copy") {
      int64_t bytes = entry.at("bytes");
      return CopyOp{startEvent(entry, std::nullopt), bytes,
                    checked(entry.at("source"), bytes),
                    checked(entry.at("offset"), bytes)};
    }
    if (op == "send")
      return SendOp{parseMessage(entry)};
    if (op == "receive")
      return ReceiveOp{parseMessage(entry)};
    if (op != "wait")
      fail("unknown instruction ", quote(op));
    auto event = runningEvents.extract(entry.at("event").dump());
    if (event.empty())
      fail("event ", entry.at("event").dump(), " is not running");
    return event.mapped();
  }

  const ProgramImage &image;
  const Program &program;
  const Stage &stage;
  Function function;
  std::map<std::string, WaitOp> runningEvents;
};

} // namespace

Function parseFunctionBody(const json &entry, const ProgramImage &image,
                           const Program &program, const Stage &stage) {
  return BodyParser(image, program, stage).parse(entry);
}

} // namespace epl::runtime
