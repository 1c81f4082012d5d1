#include "Manifest.h"

#include "epl/Codegen/Codegen.h"
#include "epl/Dialect/EPL/Reporting.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
namespace json = llvm::json;

namespace epl::codegen {

static StringRef dtypeOf(MemRefType type) {
  Type element = type.getElementType();
  if (element.isF32())
    return "f32";
  if (isa<FloatType>(element))
    return element.isF16() ? "f16" : "bf16";
  if (element.isInteger(8))
    return "bool";
  return element.isInteger(32) ? "i32" : "i64";
}

static json::Value toJson(Attribute attribute) {
  return llvm::TypeSwitch<Attribute, json::Value>(attribute)
      .Case([](BoolAttr flag) { return flag.getValue(); })
      .Case([](IntegerAttr integer) { return integer.getInt(); })
      .Case([](FloatAttr number) { return number.getValueAsDouble(); })
      .Case([](StringAttr text) { return text.str(); })
      .Case(
          [](DenseI64ArrayAttr list) { return json::Array(list.asArrayRef()); })
      .Case(
          [](DenseF64ArrayAttr list) { return json::Array(list.asArrayRef()); })
      .Case([](ArrayAttr list) {
        return json::Array(llvm::map_range(list, &toJson));
      })
      .Case([](DictionaryAttr entries) {
        json::Object object;
        for (NamedAttribute entry : entries)
          object[entry.getName().str()] = toJson(entry.getValue());
        return object;
      });
}

namespace {

class Describer {
public:
  explicit Describer(exec::ProgramOp program) : symbols(program) {
    for (auto kernel : program.getOps<FunctionOpInterface>()) {
      kernelNumbers[kernel.getName()] = std::ssize(manifest.kernels);
      manifest.kernels.push_back(kernel.getName().str());
    }
    json::Array stages;
    for (size_t stage = 0; stage < program.getTensorParallelSizes().size();
         ++stage)
      stages.push_back(describeStage(program, stage));
    manifest.json = json::Object{
        {"replicas", program.getMesh().getSize(dataAxis)},
        {"batch_size", program.getBatchAttr().getInt()},
        {"learning_rates", json::Array(program.getLearningRates())},
        {"stages", std::move(stages)}};
    if (int64_t devices = program.getMesh().getSize(expertAxis); devices > 1)
      manifest.json["expert_devices"] = devices;
    if (Attribute placement = program->getDiscardableAttr(placementAttrName))
      manifest.json["placement"] = toJson(placement);
    if (auto reporting =
            program->getAttrOfType<DictionaryAttr>(reportingAttrName))
      for (NamedAttribute entry : reporting)
        manifest.json[entry.getName().str()] = toJson(entry.getValue());
  }

  Manifest manifest;

private:
  static int64_t offsetOf(Operation *placed) {
    return placed->getAttrOfType<IntegerAttr>("offset").getInt();
  }

  int64_t offsetOf(Value memory) {
    if (auto view = memory.getDefiningOp<exec::ViewOp>())
      return offsetOf(view.getSource()) +
             view.getStartAttr().getInt() *
                 nn::elementBytes(view.getType().getElementType());
    if (auto global = memory.getDefiningOp<exec::GlobalOp>())
      return offsetOf(symbols.lookup(global.getName()));
    return offsetOf(memory.getDefiningOp());
  }

  static json::Object tensorAt(MemRefType type, int64_t offset) {
    return json::Object{{"dtype", dtypeOf(type)},
                        {"shape", json::Array(type.getShape())},
                        {"offset", offset}};
  }

  json::Object tensorOf(Value memory) {
    return tensorAt(cast<MemRefType>(memory.getType()), offsetOf(memory));
  }

  json::Array viewsOf(ValueRange memories) {
    json::Array views;
    for (Value memory : memories) {
      json::Object view = tensorOf(memory);
      view["strides"] = json::Array(
          cast<MemRefType>(memory.getType()).getStridesAndOffset().first);
      views.push_back(std::move(view));
    }
    return views;
  }

  json::Object describeStage(exec::ProgramOp program, size_t stage) {
    json::Array state, constants;
    json::Object functions;
    for (exec::StateOp op : program.getOps<exec::StateOp>())
      if (op.getStage() == stage)
        state.push_back(describe(op));
    for (exec::ConstantOp op : program.getOps<exec::ConstantOp>())
      if (op.getStage() == stage)
        constants.push_back(describe(op));
    for (exec::FunctionOp op : program.getOps<exec::FunctionOp>())
      if (op.getStage() == stage)
        functions[stringifyPurpose(op.getPurpose())] = describe(op);
    return json::Object{
        {"width", program.getTensorParallelSizes()[stage]},
        {"host_bytes", program.getHost() ? program.getHostAttr()[stage] : 0},
        {"arena_bytes", program.getArenaAttr()[stage]},
        {"state", std::move(state)},
        {"constants", std::move(constants)},
        {"functions", std::move(functions)}};
  }

  json::Object describe(exec::StateOp op) {
    json::Object state = tensorAt(op.getType(), offsetOf(op));
    if (DenseI64ArrayAttr spread = op.getUnshardedShapeAttr()) {
      state["shape"] = toJson(spread);
      state["run"] = op.getType().getNumElements();
    }
    if (op->hasAttr(byExpertAttrName)) {
      nn::Shape shape(op.getUnshardedShape().value_or(op.getType().getShape()));
      shape[0] *= op.getParentOp().getMesh().getSize(expertAxis);
      state["shape"] = json::Array(shape);
      state["run"] = op.getType().getNumElements();
      state["by_expert"] = true;
    }
    state["name"] = op.getLabel().str();
    state["role"] = stringifyRole(op.getRole());
    state["aliases"] =
        op.getAliases() ? toJson(op.getAliasesAttr()) : json::Array();
    if (InitAttr init = op.getInitAttr())
      state["init"] = json::Object{{"kind", stringifyInitKind(init.getKind())},
                                   {"a", toJson(init.getA())},
                                   {"b", toJson(init.getB())}};
    if (DenseI64ArrayAttr shard = op.getShardAttr())
      state["shard"] = json::Object{
          {"dim", shard[0]}, {"groups", shard[1]}, {"size", shard[2]}};
    return state;
  }

  json::Object describe(exec::ConstantOp op) {
    auto value = cast<DenseElementsAttr>(op.getValue());
    int64_t source = std::ssize(manifest.constants);
    int64_t bytes = exec::bytesOf(value.getType());
    // A uniform literal stores one element, which repeats.
    while (std::ssize(manifest.constants) < source + bytes)
      manifest.constants.append(value.getRawData().data(),
                                value.getRawData().size());
    return json::Object{
        {"offset", offsetOf(op)}, {"source", source}, {"bytes", bytes}};
  }

  json::Object describe(exec::FunctionOp function) {
    json::Array inputs, outputs, instructions;
    events.clear();
    for (Operation &op : function.getOps()) {
      if (auto input = dyn_cast<exec::InputOp>(op)) {
        json::Object port = tensorOf(input.getMemory());
        port["name"] = input.getName().str();
        inputs.push_back(std::move(port));
      } else if (auto output = dyn_cast<exec::OutputOp>(op)) {
        json::Object port = tensorOf(output.getMemory());
        port["name"] = output.getName().str();
        port["per_example"] = output.getMemory().getType().getRank() > 0;
        outputs.push_back(std::move(port));
      } else if (json::Object step = instructionOf(&op); !step.empty()) {
        if (auto line = op.getLoc()->findInstanceOf<FileLineColLoc>())
          step["location"] = json::fixUTF8(
              (line.getFilename().strref() + ":" + Twine(line.getLine()))
                  .str());
        instructions.push_back(std::move(step));
      }
    }
    json::Object described{{"inputs", std::move(inputs)},
                           {"outputs", std::move(outputs)},
                           {"whole_batches", !function.getPadded()},
                           {"instructions", std::move(instructions)}};
    if (DenseI64ArrayAttr frame = function.getFrameAttr()) {
      if (Attribute shares =
              function.getParentOp()->getDiscardableAttr(sharesAttrName);
          shares &&
          llvm::is_contained({exec::Purpose::Train, exec::Purpose::Check,
                              exec::Purpose::Calibrate},
                             function.getPurpose()))
        described["shares"] = toJson(shares);
      described["schedule"] = toJson(function.getScheduleAttr());
      described["frame"] =
          json::Object{{"offset", frame[0]}, {"bytes", frame[1]}};
    }
    return described;
  }

  int64_t numberOf(Value event) {
    return events.try_emplace(event, events.size()).first->second;
  }

  json::Object scalar(StringRef kind, IntegerAttr index, Value memory) {
    return json::Object{{"op", "scalar"},
                        {"kind", kind},
                        {"index", index.getInt()},
                        {"offset", offsetOf(memory)}};
  }

  json::Object onElements(StringRef op, TypedValue<MemRefType> memory,
                          json::Object fields) {
    fields["op"] = op;
    fields["dtype"] = dtypeOf(memory.getType());
    fields["count"] = memory.getType().getNumElements();
    fields["offset"] = offsetOf(memory);
    return fields;
  }

  template <typename Op>
  json::Object exchange(Op op, json::Object fields) {
    fields["op"] = op->getName().stripDialect();
    fields["event"] = numberOf(op);
    fields["axis"] = op.getAxis().str();
    fields["source"] = offsetOf(op.getSource());
    fields["offset"] = offsetOf(op.getMemory());
    return fields;
  }

  /// Empty for an operation that only names memory.
  json::Object instructionOf(Operation *step) {
    return llvm::TypeSwitch<Operation *, json::Object>(step)
        .Case([&](exec::LaunchOp op) {
          json::Array buffers, sizes;
          for (Value buffer : op.getBuffers()) {
            buffers.push_back(offsetOf(buffer));
            sizes.push_back(exec::bytesOf(buffer.getType()));
          }
          json::Object launch{{"op", "kernel"},
                              {"index", kernelNumbers.lookup(op.getKernel())},
                              {"tasks", op.getTasksAttr().getInt()},
                              {"buffers", std::move(buffers)},
                              {"sizes", std::move(sizes)}};
          launch["bytes"] =
              KernelCost::of(symbols.lookup(op.getKernel())).bytes;
          if (llvm::any_of(op.getBuffers().getTypes(), exec::isOnHost))
            launch["host"] = true;
          return launch;
        })
        .Case([&](exec::LibraryCall op) {
          json::Object call{{"op", "call"},
                            {"routine", op.getRoutine().str()},
                            {"inputs", viewsOf(op.getInputs())},
                            {"outputs", viewsOf(op.getOutputs())},
                            {"attributes", toJson(exec::optionsOf(op))}};
          // The factors' memory is typed as bytes.
          if (auto formats = op->getAttrOfType<ArrayAttr>("fp8_formats"))
            for (auto [view, format] :
                 llvm::zip(*call.getArray("inputs"), formats))
              (*view.getAsObject())["dtype"] = toJson(format);
          if (Value workspace = op.getWorkspace())
            call["workspace"] =
                json::Object{{"offset", offsetOf(workspace)},
                             {"bytes", exec::bytesOf(workspace.getType())}};
          return call;
        })
        .Case([&](exec::RunValueOp op) {
          return scalar(stringifyRunValue(op.getKind()), op.getIndexAttr(),
                        op.getMemory());
        })
        .Case([&](exec::KeyOp op) {
          return scalar("key", op.getStreamAttr(), op.getMemory());
        })
        .Case([&](exec::CheckIndicesOp op) {
          return onElements(
              "check_indices", op.getMemory(),
              json::Object{{"limit", op.getLimitAttr().getInt()},
                           {"what", json::fixUTF8(op.getWhat())}});
        })
        .Case([&](exec::AllReduceOp op) {
          return onElements(
              "all_reduce", op.getMemory(),
              json::Object{{"event", numberOf(op)},
                           {"axis", op.getAxis().str()},
                           {"reduction", stringifyCombiner(op.getCombiner())}});
        })
        .Case([&](exec::AllGatherOp op) {
          return exchange(
              op,
              json::Object{{"bytes", exec::bytesOf(op.getSource().getType())}});
        })
        .Case([&](exec::ReduceScatterOp op) {
          return exchange(op, onElements("", op.getMemory(), {}));
        })
        .Case([&](exec::AllToAllOp op) {
          return exchange(
              op,
              json::Object{{"bytes", exec::bytesOf(op.getSource().getType()) /
                                         exec::ranksAlong(op, op.getAxis())}});
        })
        .Case([&](exec::ExchangeRowsOp op) {
          return json::Object{
              {"op", "exchange_rows"},
              {"source", offsetOf(op.getSource())},
              {"offset", offsetOf(op.getMemory())},
              {"bytes",
               exec::bytesOf(
                   (op.getBack() ? op.getMemory() : op.getSource()).getType())},
              {"row_bytes", op.getRowBytes()},
              {"counts", offsetOf(op.getCounts())},
              {"groups", op.getCounts().getType().getNumElements() /
                             exec::ranksAlong(op, op.getAxis())},
              {"back", op.getBack()},
              {"known", op.getKnown()}};
        })
        .Case([&](exec::CopyOp op) {
          return json::Object{
              {"op", "copy"},
              {"event", numberOf(op)},
              {"bytes", exec::bytesOf(op.getSource().getType())},
              {"source", offsetOf(op.getSource())},
              {"offset", offsetOf(op.getMemory())}};
        })
        .Case<exec::SendOp, exec::ReceiveOp>([&](auto op) {
          return json::Object{
              {"op", op->getName().stripDialect()},
              {"stage", op.getPeerAttr().getInt()},
              {"tag", op.getTagAttr().getInt()},
              {"bytes", exec::bytesOf(op.getMemory().getType())},
              {"offset", offsetOf(op.getMemory())}};
        })
        .Case([](exec::SectionOp) { return json::Object{{"op", "section"}}; })
        .Case([&](exec::WaitOp op) {
          return json::Object{{"op", "wait"},
                              {"event", numberOf(op.getEvent())}};
        })
        .Default([](Operation *) { return json::Object(); });
  }

  SymbolTable symbols;
  DenseMap<StringRef, int64_t> kernelNumbers;
  DenseMap<Value, int64_t> events;
};

} // namespace

Manifest describe(exec::ProgramOp program) {
  return std::move(Describer(program).manifest);
}

} // namespace epl::codegen
