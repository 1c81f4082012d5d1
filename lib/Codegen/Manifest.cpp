// Describes an exec program in the manifest's records.

#include "Manifest.h"

#include "epl/Codegen/Codegen.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Dialect/EPL/Reporting.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace epl::codegen {

static std::string dtypeOf(MemRefType type) {
  Type element = type.getElementType();
  if (element.isF32())
    return "f32";
  if (isa<FloatType>(element))
    return element.isF16() ? "f16" : "bf16";
  if (element.isInteger(8))
    return "bool";
  return element.isInteger(32) ? "i32" : "i64";
}

/// Empty if there is no such attribute.
static schema::Integers integersOf(Operation *op, StringRef name) {
  auto list = op->getAttrOfType<DenseI64ArrayAttr>(name);
  return list ? list.asArrayRef().vec() : schema::Integers();
}

namespace {

class Describer {
public:
  explicit Describer(exec::ProgramOp program) : symbols(program) {
    for (auto kernel : program.getOps<FunctionOpInterface>()) {
      kernelNumbers[kernel.getName()] = std::ssize(manifest.kernels);
      manifest.kernels.push_back(kernel.getName().str());
    }
    schema::Program &described = manifest.program;
    described.replicas = program.getMesh().getSize(dataAxis);
    described.batchSize = program.getBatchAttr().getInt();
    described.learningRates = program.getLearningRates().vec();
    described.placement = integersOf(program, placementAttrName);
    if (int64_t devices = program.getMesh().getSize(expertAxis); devices > 1)
      described.expertDevices = devices;
    if (int64_t devices = program.getMesh().getSize(contextAxis); devices > 1)
      described.contextDevices = devices;
    for (size_t stage = 0; stage < program.getTensorParallelSizes().size();
         ++stage)
      described.stages.push_back(describeStage(program, stage));
    manifest.modelAttributes =
        program->getAttrOfType<DictionaryAttr>(reportingAttrName);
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

  static schema::Tensor tensorAt(MemRefType type, int64_t offset) {
    return {dtypeOf(type), type.getShape().vec(), offset};
  }

  schema::Tensor tensorOf(Value memory) {
    return tensorAt(cast<MemRefType>(memory.getType()), offsetOf(memory));
  }

  schema::Span spanOf(Value memory) {
    return {offsetOf(memory), exec::bytesOf(memory.getType())};
  }

  schema::Elements elementsOf(TypedValue<MemRefType> memory) {
    return {dtypeOf(memory.getType()), memory.getType().getNumElements(),
            offsetOf(memory)};
  }

  std::vector<schema::View> viewsOf(ValueRange memories) {
    std::vector<schema::View> views;
    for (Value memory : memories) {
      SmallVector<int64_t> strides =
          cast<MemRefType>(memory.getType()).getStridesAndOffset().first;
      views.push_back({tensorOf(memory), ArrayRef(strides).vec()});
    }
    return views;
  }

  schema::Stage describeStage(exec::ProgramOp program, size_t index) {
    schema::Stage stage{program.getTensorParallelSizes()[index],
                        program.getArenaAttr()[index],
                        program.getHost() ? program.getHostAttr()[index] : 0,
                        predictBytesOf(program, index)};
    for (exec::StateOp op : program.getOps<exec::StateOp>())
      if (op.getStage() == index)
        stage.state.push_back(describe(op));
    for (exec::ConstantOp op : program.getOps<exec::ConstantOp>())
      if (op.getStage() == index)
        stage.constants.push_back(describe(op));
    for (exec::FunctionOp op : program.getOps<exec::FunctionOp>())
      if (op.getStage() == index)
        stage.functions[stringifyPurpose(op.getPurpose()).str()] = describe(op);
    return stage;
  }

  static schema::State describe(exec::StateOp op) {
    schema::State state{tensorAt(op.getType(), offsetOf(op)),
                        op.getLabel().str(), stringifyRole(op.getRole()).str()};
    state.byExpert = op->hasAttr(byExpertAttrName);
    if (op.getUnshardedShape() || state.byExpert)
      state.run = op.getType().getNumElements();
    if (std::optional<ArrayRef<int64_t>> shape = op.getUnshardedShape())
      state.shape = shape->vec();
    if (state.byExpert)
      state.shape[0] *= op.getParentOp().getMesh().getSize(expertAxis);
    if (ArrayAttr aliases = op.getAliasesAttr())
      for (StringRef alias : aliases.getAsValueRange<StringAttr>())
        state.aliases.push_back(alias.str());
    if (InitAttr init = op.getInitAttr())
      state.init = {stringifyInitKind(init.getKind()).str(),
                    init.getA().getValueAsDouble(),
                    init.getB().getValueAsDouble()};
    if (DenseI64ArrayAttr shard = op.getShardAttr())
      state.shard = {shard[0], shard[1], shard[2]};
    return state;
  }

  schema::Move describe(exec::ConstantOp op) {
    auto value = cast<DenseElementsAttr>(op.getValue());
    int64_t source = std::ssize(manifest.constants);
    int64_t bytes = exec::bytesOf(value.getType());
    // A uniform literal stores one element, which repeats.
    while (std::ssize(manifest.constants) < source + bytes)
      manifest.constants.append(value.getRawData().data(),
                                value.getRawData().size());
    return {{offsetOf(op), bytes}, source};
  }

  schema::Function describe(exec::FunctionOp op) {
    schema::Function function;
    function.wholeBatches = !op.getPadded();
    events.clear();
    for (Operation &step : op.getOps()) {
      if (auto input = dyn_cast<exec::InputOp>(step)) {
        function.inputs.push_back(
            {tensorOf(input.getMemory()), input.getName().str()});
      } else if (auto output = dyn_cast<exec::OutputOp>(step)) {
        function.outputs.push_back(
            {tensorOf(output.getMemory()), output.getName().str(),
             /*perExample=*/output.getMemory().getType().getRank() > 0});
      } else if (std::optional<schema::Action> action = actionOf(&step)) {
        function.instructions.push_back(
            {std::move(*action), step.hasAttr(lastOnlyAttrName)});
        if (auto line = step.getLoc()->findInstanceOf<FileLineColLoc>())
          function.instructions.back().location =
              (line.getFilename().strref() + ":" + Twine(line.getLine())).str();
      }
    }
    if (DenseI64ArrayAttr frame = op.getFrameAttr()) {
      if (llvm::is_contained({exec::Purpose::Train, exec::Purpose::Check,
                              exec::Purpose::Calibrate},
                             op.getPurpose()))
        function.shares = integersOf(op.getParentOp(), sharesAttrName);
      function.schedule = op.getScheduleAttr().asArrayRef().vec();
      function.frame = {frame[0], frame[1]};
    }
    return function;
  }

  int64_t numberOf(Value event) {
    return events.try_emplace(event, events.size()).first->second;
  }

  schema::Move moveOf(auto op, int64_t bytes) {
    return {{offsetOf(op.getMemory()), bytes}, offsetOf(op.getSource())};
  }

  template <typename Payload>
  schema::Collective<Payload> collectiveOf(auto op, Payload payload) {
    return {std::move(payload), numberOf(op), op.getAxis().str()};
  }

  schema::Message messageOf(auto op) {
    return {spanOf(op.getMemory()), op.getPeerAttr().getInt(),
            op.getTagAttr().getInt(), op.getSharded()};
  }

  schema::Kernel describe(exec::LaunchOp op) {
    schema::Kernel kernel{kernelNumbers.lookup(op.getKernel()),
                          op.getTasksAttr().getInt(),
                          KernelCost::of(symbols.lookup(op.getKernel())).bytes};
    for (Value buffer : op.getBuffers()) {
      kernel.buffers.push_back(offsetOf(buffer));
      kernel.sizes.push_back(exec::bytesOf(buffer.getType()));
    }
    kernel.host = llvm::any_of(op.getBuffers().getTypes(), exec::isOnHost);
    return kernel;
  }

  schema::Call describe(exec::LibraryCall op) {
    schema::Call call{op.getRoutine().str(),
                      viewsOf(op.getInputs()),
                      viewsOf(op.getOutputs()),
                      {llvm::formatv("{0}", toJson(exec::optionsOf(op)))}};
    // The factors' memory is typed as bytes.
    if (auto formats = op->getAttrOfType<ArrayAttr>("fp8_formats"))
      for (auto [view, format] :
           llvm::zip(call.inputs, formats.getAsValueRange<StringAttr>()))
        view.dtype = format.str();
    if (Value workspace = op.getWorkspace())
      call.workspace = spanOf(workspace);
    return call;
  }

  schema::ExchangeRows describe(exec::ExchangeRowsOp op) {
    Value own = op.getBack() ? op.getMemory() : op.getSource();
    return {moveOf(op, exec::bytesOf(own.getType())),
            op.getRowBytesAttr().getInt(),
            offsetOf(op.getCounts()),
            op.getCounts().getType().getNumElements() /
                exec::ranksAlong(op, op.getAxis()),
            op.getBack(),
            op.getKnown()};
  }

  /// None for an operation that only names memory.
  std::optional<schema::Action> actionOf(Operation *step) {
    auto sourceBytes = [](auto op) {
      return exec::bytesOf(op.getSource().getType());
    };
    return llvm::TypeSwitch<Operation *, std::optional<schema::Action>>(step)
        .Case<exec::LaunchOp, exec::LibraryCall, exec::ExchangeRowsOp>(
            [&](auto op) { return describe(op); })
        .Case([&](exec::RunValueOp op) {
          return schema::Scalar{stringifyRunValue(op.getKind()).str(),
                                op.getIndexAttr().getInt(),
                                offsetOf(op.getMemory())};
        })
        .Case([&](exec::KeyOp op) {
          return schema::Scalar{"key", op.getStreamAttr().getInt(),
                                offsetOf(op.getMemory())};
        })
        .Case([&](exec::CheckIndicesOp op) {
          return schema::CheckIndices{elementsOf(op.getMemory()),
                                      op.getLimitAttr().getInt(),
                                      op.getWhat().str()};
        })
        .Case([&](exec::AllReduceOp op) {
          return schema::AllReduce{collectiveOf(op, elementsOf(op.getMemory())),
                                   stringifyCombiner(op.getCombiner()).str()};
        })
        .Case([&](exec::ReduceScatterOp op) {
          return schema::ReduceScatter{
              collectiveOf(op, elementsOf(op.getMemory())),
              offsetOf(op.getSource())};
        })
        .Case([&](exec::AllGatherOp op) {
          return schema::AllGather{
              collectiveOf(op, moveOf(op, sourceBytes(op)))};
        })
        .Case([&](exec::AllToAllOp op) {
          int64_t each = sourceBytes(op) / exec::ranksAlong(op, op.getAxis());
          return schema::AllToAll{collectiveOf(op, moveOf(op, each))};
        })
        .Case([&](exec::CopyOp op) {
          return schema::Copy{moveOf(op, sourceBytes(op)), numberOf(op)};
        })
        .Case([&](exec::SendOp op) { return schema::Send{messageOf(op)}; })
        .Case([&](exec::ReceiveOp op) {
          schema::Receive receive{messageOf(op)};
          if (auto landing = op->getAttrOfType<IntegerAttr>(landingAttrName))
            receive.landing = landing.getInt();
          return receive;
        })
        .Case([](exec::SectionOp) { return schema::Section{}; })
        .Case([&](exec::WaitOp op) {
          return schema::Wait{numberOf(op.getEvent())};
        })
        .Default([](Operation *) { return std::nullopt; });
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
