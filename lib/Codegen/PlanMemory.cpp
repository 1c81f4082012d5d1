// Lays out the arena.

#include "Target.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_PLANMEMORY
#include "epl/Codegen/Passes.h.inc"

static int64_t alignedBytes(Operation *op, Type type) {
  int64_t alignment = codegen::targetOf(op).traits.alignment;
  return llvm::divideCeilSigned(exec::bytesOf(type), alignment) * alignment;
}

std::vector<codegen::Lifetime> codegen::lifetimesOf(exec::FunctionOp function) {
  llvm::MapVector<Value, Lifetime> lifetimes;
  auto use = [&](Value memory, int64_t time) {
    auto buffer = exec::rootOf(memory).getDefiningOp<exec::BufferOp>();
    if (!buffer)
      return;
    Lifetime &lifetime =
        lifetimes.try_emplace(buffer, buffer, time, time).first->second;
    lifetime.first = std::min(lifetime.first, time);
    lifetime.last = std::max(lifetime.last, time);
  };
  int64_t time = 0, end = llvm::range_size(function.getOps()) + 1;
  SmallVector<int64_t> sections;
  DenseSet<Value> sent;
  // By buffer: whether the last micro-batch alone uses it first, and last.
  DenseMap<Value, std::pair<bool, bool>> lastOnly;
  for (Operation &op : function.getOps()) {
    ++time;
    if (isa<exec::SectionOp>(op))
      sections.push_back(time);
    if (auto send = dyn_cast<exec::SendOp>(op))
      sent.insert(exec::rootOf(send.getMemory()));
    if (isa<exec::ViewOp>(op))
      continue;
    Operation *user =
        isa<exec::WaitOp>(op) ? op.getOperand(0).getDefiningOp() : &op;
    bool isLastOnly = op.hasAttr(lastOnlyAttrName);
    for (Value memory : user->getOperands()) {
      use(memory, isa<exec::InputOp>(op)    ? 0
                  : isa<exec::OutputOp>(op) ? end
                                            : time);
      lastOnly.try_emplace(exec::rootOf(memory), isLastOnly, false)
          .first->second.second = isLastOnly;
    }
  }
  for (auto &[buffer, lifetime] : lifetimes) {
    auto sectionAt = [&](int64_t when) {
      return std::max<int64_t>(
          llvm::upper_bound(sections, when) - sections.begin() - 1, 0);
    };
    int64_t born = sectionAt(lifetime.first), dies = sectionAt(lifetime.last);
    int64_t update = std::ssize(sections) - 1;
    auto [startsLate, endsLate] = lastOnly.lookup(buffer);
    if (endsLate && (!startsLate || born != dies))
      dies = update;
    bool repeats = born > 0 && dies < update;
    lifetime.inFrame = repeats && (born != dies || sent.contains(buffer));
    // The sections between the first and the last run again and again.
    if (!repeats && born != dies) {
      // After a section's last run, only those that follow it run.
      if (!startsLate)
        lifetime.first = std::min(lifetime.first, sections[1]);
      lifetime.last = std::max(lifetime.last, sections.back());
    }
    if (sent.contains(buffer))
      lifetime.last = end;
  }
  auto all = llvm::make_second_range(lifetimes);
  return {all.begin(), all.end()};
}

int64_t codegen::slotsOf(exec::FunctionOp function) {
  ArrayRef<int64_t> table =
      function.getSchedule().value_or(ArrayRef<int64_t>());
  int64_t slots = 1;
  for (size_t slot = 2; slot < table.size(); slot += 3)
    slots = std::max(slots, table[slot] + 1);
  return slots;
}

/// Largest first, each at the lowest offset that is free for its lifetime.
/// Returns the end of the memory used.
static int64_t placeBuffers(MutableArrayRef<codegen::Lifetime> lifetimes,
                            int64_t base) {
  llvm::stable_sort(lifetimes, [](codegen::Lifetime a, codegen::Lifetime b) {
    return exec::bytesOf(a.buffer.getType()) >
           exec::bytesOf(b.buffer.getType());
  });
  struct Placed {
    int64_t begin, end, first, last;
  };
  std::vector<Placed> placed; // By offset.
  int64_t end = base;
  for (auto [buffer, first, last, inFrame] : lifetimes) {
    int64_t bytes = alignedBytes(buffer, buffer.getType()), offset = base;
    for (const Placed &other : placed) {
      if (other.begin >= offset + bytes)
        break;
      if (other.first <= last && first <= other.last)
        offset = std::max(offset, other.end);
    }
    buffer.setOffset(offset);
    placed.insert(
        llvm::partition_point(
            placed, [&](Placed each) { return each.begin <= offset; }),
        {offset, offset + bytes, first, last});
    end = std::max(end, offset + bytes);
  }
  return end;
}

/// Gives each micro-batch's messages a place to arrive in while the stage still
/// works on another. Returns the end of the memory used.
static int64_t placeLandings(exec::FunctionOp function, int64_t base) {
  size_t sections = llvm::range_size(function.getOps<exec::SectionOp>()),
         begun = 0;
  for (Operation &op : function.getOps()) {
    begun += isa<exec::SectionOp>(op) ? 1 : 0;
    if (!isa<exec::ReceiveOp>(op) || begun < 2 || begun == sections)
      continue;
    op.setDiscardableAttr(codegen::landingAttrName,
                          Builder(&op).getI64IntegerAttr(base));
    base += alignedBytes(&op, op.getOperand(0).getType());
  }
  return base;
}

/// The slots come last. Returns the end of the memory used.
static int64_t placeFunction(exec::FunctionOp function, bool onHost,
                             int64_t base) {
  // A CPU moves the bytes itself, so it would gain nothing.
  if (!onHost && codegen::targetOf(function).traits.isGpu)
    base = placeLandings(function, base);
  std::vector<codegen::Lifetime> all = codegen::lifetimesOf(function);
  std::erase_if(all, [&](codegen::Lifetime each) {
    return exec::isOnHost(each.buffer.getType()) != onHost;
  });
  size_t framed = std::ranges::stable_partition(
                      all, std::not_fn(&codegen::Lifetime::inFrame))
                      .size();
  int64_t frame = placeBuffers(MutableArrayRef(all).drop_back(framed), base);
  int64_t bytes =
      placeBuffers(MutableArrayRef(all).take_back(framed), frame) - frame;
  if (function.getSchedule() && !onHost)
    function.setFrame(ArrayRef<int64_t>{frame, bytes});
  return frame + bytes * codegen::slotsOf(function);
}

namespace {
struct SpaceSize {
  int64_t bytes, onlyForPredict;
};
} // namespace

/// Lays out one memory space from offset `base`.
static SpaceSize planSpace(exec::ProgramOp program, uint64_t stage, bool onHost,
                           int64_t base) {
  int64_t lasting = base;
  auto keep = [&](auto global, Type type) {
    if (global.getStage() != stage)
      return;
    global.setOffset(lasting);
    lasting += alignedBytes(global, type);
  };
  for (exec::StateOp state : program.getOps<exec::StateOp>())
    if (exec::isOnHost(state.getType()) == onHost)
      keep(state, state.getType());
  for (exec::ConstantOp constant : program.getOps<exec::ConstantOp>())
    if (!onHost)
      keep(constant, constant.getValue().getType());
  for (exec::CacheOp cache : program.getOps<exec::CacheOp>())
    if (!onHost)
      keep(cache, cache.getType());
  // Functions never run at once, so they share the rest.
  int64_t end = lasting, predictEnd = lasting;
  for (exec::FunctionOp function : program.getOps<exec::FunctionOp>()) {
    if (function.getStage() != stage)
      continue;
    int64_t &own =
        function.getPurpose() == exec::Purpose::Predict ? predictEnd : end;
    own = std::max(own, placeFunction(function, onHost, lasting));
  }
  int64_t beyond = std::max<int64_t>(predictEnd - end, 0);
  return {end - base + beyond, beyond};
}

constexpr StringLiteral predictBytesAttrName = "exec.predict_bytes";

int64_t codegen::predictBytesOf(exec::ProgramOp program, size_t stage) {
  auto bytes = program->getAttrOfType<DenseI64ArrayAttr>(predictBytesAttrName);
  return bytes && std::cmp_less(stage, bytes.size()) ? bytes[stage] : 0;
}

static LogicalResult planMemory(exec::ProgramOp program) {
  for (exec::FunctionOp function : program.getOps<exec::FunctionOp>())
    for (Operation &op : function.getOps())
      if (isa<exec::NestOp, exec::FusionOp>(op))
        return emitError(op.getLoc(), "run --exec-emit-kernels first");
  for (exec::FunctionOp function : program.getOps<exec::FunctionOp>())
    for (codegen::Lifetime each : codegen::lifetimesOf(function))
      if (each.inFrame && exec::isOnHost(each.buffer.getType()))
        return emitError(each.buffer.getLoc(),
                         "host memory cannot carry a micro-batch from one "
                         "section to another");
  SmallVector<int64_t> arenas, hosts, predicts;
  for (size_t stage = 0; stage < program.getTensorParallelSizes().size();
       ++stage) {
    SpaceSize arena = planSpace(program, stage, /*onHost=*/false, 0);
    arenas.push_back(arena.bytes);
    predicts.push_back(arena.onlyForPredict);
    hosts.push_back(
        planSpace(program, stage, /*onHost=*/true, arena.bytes).bytes);
  }
  program.setArena(arenas);
  if (*llvm::max_element(predicts) > 0)
    program->setDiscardableAttr(
        predictBytesAttrName,
        DenseI64ArrayAttr::get(program.getContext(), predicts));
  if (*llvm::max_element(hosts) > 0)
    program.setHost(hosts);
  return success();
}

namespace {
struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    for (auto program : getOperation().getOps<exec::ProgramOp>())
      if (failed(planMemory(program)))
        signalPassFailure();
  }
};
} // namespace

} // namespace epl
