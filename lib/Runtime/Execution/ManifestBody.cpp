// Parses and checks one function's instructions and schedule.

#include "Execution/ManifestParts.h"

namespace epl::runtime {
namespace {

class BodyParser {
public:
  BodyParser(const ProgramImage &image, const Program &program,
             const Stage &stage)
      : image(image), program(program), stage(stage) {}

  Function parse(const schema::Function &entry) && {
    if (entry.frame)
      function.frame = {entry.frame->offset, entry.frame->bytes};
    std::vector<size_t> sectionStarts;
    for (const schema::Instruction &instruction : entry.instructions)
      std::visit(
          [&]<typename Record>(const Record &record) {
            if constexpr (std::is_same_v<Record, schema::Section>) {
              checkNothingRuns(/*isEnd=*/false);
              sectionStarts.push_back(function.instructions.size());
            } else {
              lastOnly.push_back(instruction.lastOnly);
              function.instructions.push_back(
                  {parseOp(record), instruction.location});
            }
          },
          instruction.action);
    checkNothingRuns(/*isEnd=*/true);
    sectionStarts.push_back(function.instructions.size());
    if (entry.schedule)
      parseSchedule(*entry.schedule, sectionStarts);
    else
      function.schedule = {{0, function.instructions.size()}};
    inArena(stage, function.frame.offset,
            function.frame.bytes * function.slotCount);
    return std::move(function);
  }

private:
  /// What starts only once may run on into a later section.
  void checkNothingRuns(bool isEnd) const {
    for (const auto &[event, wait] : runningEvents)
      if (isEnd || !startsOnce[wait.event])
        fail("nothing waits for event ", event, " within its section");
  }

  /// Adds the parts of a section's run that every micro-batch has.
  void addUsualParts(ScheduleEntry run) {
    for (size_t i = run.begin; i < run.end; ++i) {
      if (!lastOnly[i])
        continue;
      if (i > run.begin)
        function.schedule.push_back({run.begin, i, run.microBatch, run.slot});
      run.begin = i + 1;
    }
    function.schedule.push_back(run);
  }

  /// `starts` ends with the end of the last section.
  void parseSchedule(const std::vector<int64_t> &table,
                     const std::vector<size_t> &starts) {
    if (starts.front() != 0)
      fail("an instruction comes before the first section");
    if (table.size() % 3 != 0)
      fail("the schedule is not a list of triples");
    int64_t lastMicroBatch = 0;
    for (size_t i = 1; i < table.size(); i += 3)
      lastMicroBatch = std::max(lastMicroBatch, table[i]);
    for (size_t i = 0; i < table.size(); i += 3) {
      int64_t section = table[i];
      int64_t slot = table[i + 2];
      if (section < 0 || section + 1 >= std::ssize(starts) || slot < 0)
        fail("the schedule cannot run section ", section, " in slot ", slot);
      ScheduleEntry run{starts[section], starts[section + 1], table[i + 1],
                        slot};
      if (run.microBatch == lastMicroBatch)
        function.schedule.push_back(run);
      else
        addUsualParts(run);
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

  std::vector<View> parseViews(const std::vector<schema::View> &entries) const {
    std::vector<View> views;
    for (const schema::View &entry : entries) {
      View view{entry.offset, entry.shape};
      view.type = parseType(entry.dtype);
      view.strides = entry.strides;
      if (view.strides.empty()) {
        view.strides.assign(view.shape.size(), 1);
        for (size_t i = view.shape.size(); i > 1; --i)
          view.strides[i - 2] = view.strides[i - 1] * view.shape[i - 1];
      }
      int64_t extent = 1;
      for (size_t i = 0; i < view.shape.size(); ++i)
        extent += (view.shape[i] - 1) * view.strides.at(i);
      if (elementCount(view.shape) != 0)
        checked(view.offset, extent * byteWidth(view.type));
      views.push_back(std::move(view));
    }
    return views;
  }

  KernelOp parseOp(const schema::Kernel &entry) const {
    if (!entry.sizes.empty() && entry.sizes.size() != entry.buffers.size())
      fail("kernel ", entry.index, " has not one size for each buffer");
    for (size_t i = 0; i < entry.buffers.size(); ++i)
      checked(entry.buffers[i], entry.sizes.empty() ? 0 : entry.sizes[i]);
    return {entry.index, image.kernels[entry.index],
            entry.tasks, entry.buffers,
            entry.host,  entry.bytes,
            entry.sizes};
  }

  CallOp parseOp(const schema::Call &entry) const {
    CallOp op{entry.routine, parseViews(entry.inputs),
              parseViews(entry.outputs),
              std::make_shared<nlohmann::json>(
                  nlohmann::json::parse(entry.attributes.text))};
    if (entry.workspace) {
      op.workspaceBytes = entry.workspace->bytes;
      op.workspaceOffset = checked(entry.workspace->offset, op.workspaceBytes);
    }
    return op;
  }

  ScalarOp parseOp(const schema::Scalar &entry) const {
    auto kind = parseEnum<ScalarOp::Kind>(
        entry.kind, {"step", "learning_rate", "key", "rank", "valid_rows"});
    int64_t index = entry.index;
    bool isRate = kind == ScalarOp::Kind::LearningRate;
    if (isRate && (index < 0 || index >= std::ssize(program.learningRates)))
      fail("there is no parameter group ", index);
    if (kind == ScalarOp::Kind::Rank && (index < 0 || index > 7))
      fail("there is no axis ", index);
    return {kind, index, checked(entry.offset, isRate ? 4 : 8)};
  }

  CheckIndicesOp parseOp(const schema::CheckIndices &entry) const {
    ElementType type = parseType(entry.dtype);
    if (type != ElementType::I32 && type != ElementType::I64)
      fail("indices cannot be ", nameOf(type));
    return {type, entry.count,
            checked(entry.offset, entry.count * byteWidth(type)), entry.limit,
            entry.what};
  }

  size_t startEvent(int64_t event, std::optional<Axis> axis) {
    if (!runningEvents.emplace(event, WaitOp{function.eventCount, axis}).second)
      fail("event ", event, " is started twice");
    startsOnce.push_back(lastOnly.back());
    return function.eventCount++;
  }

  WaitOp parseOp(const schema::Wait &entry) {
    auto event = runningEvents.extract(entry.event);
    if (event.empty())
      fail("event ", entry.event, " is not running");
    return event.mapped();
  }

  CopyOp parseOp(const schema::Copy &entry) {
    return {startEvent(entry.event, std::nullopt), entry.bytes,
            checked(entry.source, entry.bytes),
            checked(entry.offset, entry.bytes)};
  }

  int64_t countRanks(Axis axis) const {
    std::array sizes{
        program.replicas,       stage.tensorParallelSize,
        program.expertDevices,  program.replicas / program.expertDevices,
        program.contextDevices, program.batchShards()};
    return sizes[static_cast<size_t>(axis)];
  }

  ExchangeRowsOp parseOp(const schema::ExchangeRows &entry) const {
    int64_t own = entry.bytes, ranks = countRanks(Axis::Expert);
    if (entry.groups % ranks != 0)
      fail(ranks, " ranks cannot divide ", entry.groups, " groups");
    return {checked(entry.source, entry.back ? own * ranks : own),
            checked(entry.offset, entry.back ? own : own * ranks),
            entry.rowBytes,
            checked(entry.counts,
                    ranks * entry.groups * byteWidth(ElementType::I64)),
            entry.groups,
            entry.back,
            entry.known};
  }

  CollectiveOp startCollective(CollectiveOp::Kind kind, const auto &entry,
                               ElementType type, int64_t count,
                               int64_t source) {
    using enum CollectiveOp::Kind;
    auto axis =
        parseEnum<Axis>(entry.axis, {"data", "split", "expert", "expert_data",
                                     "context", "context_data"});
    CollectiveOp op{kind, startEvent(entry.event, axis), axis};
    op.type = type;
    op.count = count;
    int64_t one = count * byteWidth(type), all = one * countRanks(axis);
    op.source =
        checked(source, kind == AllReduce || kind == AllGather ? one : all);
    op.offset = checked(entry.offset,
                        kind == AllReduce || kind == ReduceScatter ? one : all);
    return op;
  }

  CollectiveOp parseOp(const schema::AllReduce &entry) {
    CollectiveOp op =
        startCollective(CollectiveOp::Kind::AllReduce, entry,
                        parseType(entry.dtype), entry.count, entry.offset);
    op.reduction = parseEnum<Reduction>(entry.reduction, {"sum", "max", "min"});
    return op;
  }

  CollectiveOp parseOp(const schema::ReduceScatter &entry) {
    return startCollective(CollectiveOp::Kind::ReduceScatter, entry,
                           parseType(entry.dtype), entry.count, entry.source);
  }

  CollectiveOp parseOp(const schema::AllGather &entry) {
    return startCollective(CollectiveOp::Kind::AllGather, entry,
                           ElementType::U8, entry.bytes, entry.source);
  }

  CollectiveOp parseOp(const schema::AllToAll &entry) {
    return startCollective(CollectiveOp::Kind::AllToAll, entry, ElementType::U8,
                           entry.bytes, entry.source);
  }

  Message parseMessage(const schema::Message &entry) const {
    auto other = static_cast<int>(entry.stage);
    auto tag = static_cast<int>(entry.tag);
    if (other < 0 || other >= std::ssize(program.stages) ||
        &program.stages[other] == &stage || tag < 0)
      fail("a message cannot pass to or from stage ", other, " with tag ", tag);
    return {other, tag, entry.bytes, checked(entry.offset, entry.bytes),
            entry.sharded};
  }

  SendOp parseOp(const schema::Send &entry) const {
    return {parseMessage(entry)};
  }

  ReceiveOp parseOp(const schema::Receive &entry) const {
    if (entry.landing)
      return {parseMessage(entry), checked(*entry.landing, entry.bytes)};
    return {parseMessage(entry)};
  }

  const ProgramImage &image;
  const Program &program;
  const Stage &stage;
  Function function;
  std::map<int64_t, WaitOp> runningEvents;
  /// By instruction, and by event: whether only the last micro-batch has it.
  std::vector<bool> lastOnly, startsOnce;
};

} // namespace

Function parseFunctionBody(const schema::Function &entry,
                           const ProgramImage &image, const Program &program,
                           const Stage &stage) {
  return BodyParser(image, program, stage).parse(entry);
}

} // namespace epl::runtime
