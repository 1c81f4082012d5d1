// A launch costs a few microseconds, however little it does. So small kernels
// wait until something needs them, and those that are then independent of each
// other run side by side in one launch, each on blocks of its own.

#include "../Blocks.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Codegen/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_MERGELAUNCHES
#include "epl/Codegen/Passes.h.inc"

namespace codegen::cuda {
namespace {

constexpr int64_t maxSmallBytes = 32 << 20;
/// What waits keeps its operands alive.
constexpr int64_t maxWaitingBytes = 256 << 20;
/// A kernel takes 4 KiB of arguments.
constexpr size_t maxArguments = 384;
/// Bounds the size of a kernel's code, and the choices that each thread makes.
constexpr size_t maxBodies = 12, maxMembers = 48;

struct KernelFacts {
  explicit KernelFacts(func::FuncOp function)
      : function(function), cost(KernelCost::of(function)) {
    if (auto count = function->getAttrOfType<IntegerAttr>(threadsAttrName))
      threads = count.getInt();
    hasBarrier =
        function.walk([](gpu::BarrierOp) { return WalkResult::interrupt(); })
            .wasInterrupted();
    for (auto local : function.getOps<memref::AllocaOp>())
      sharedBytes += static_cast<int64_t>(
          llvm::alignTo(exec::bytesOf(local.getType()), 64));
    for (Value argument : function.getArguments())
      writes.push_back(llvm::any_of(argument.getUsers(), [](Operation *user) {
        return hasEffect<MemoryEffects::Write>(user);
      }));
  }

  func::FuncOp function;
  KernelCost cost;
  /// 0 on the host.
  int64_t threads = 0, sharedBytes = 0;
  bool hasBarrier;
  SmallVector<bool> writes;
};

/// Elements of a buffer that a step reads or writes.
struct Range {
  Value buffer;
  int64_t begin, end;
  bool writes;
};

bool conflict(ArrayRef<Range> first, ArrayRef<Range> second) {
  for (const Range &a : first)
    for (const Range &b : second)
      if (a.buffer == b.buffer && (a.writes || b.writes) && a.begin < b.end &&
          b.begin < a.end)
        return true;
  return false;
}

struct Waiting {
  exec::LaunchOp launch;
  const KernelFacts *kernel;
  SmallVector<Range> ranges;
  /// It depends only on launches of lower levels.
  int level = 0;
};

/// Launches that become one. Those of one kernel share its code.
struct Group {
  /// A barrier needs all of a block's threads; without one, the rest may idle.
  bool admits(const Waiting &next) const {
    const KernelFacts &kernel = *next.kernel;
    bool isNew = !bodies.contains(keyOf(next));
    return (!hasBarrier || kernel.threads <= threads) &&
           (!kernel.hasBarrier || kernel.threads >= threads) &&
           members < maxMembers &&
           arguments.size() + next.ranges.size() <= maxArguments &&
           (!isNew || (bodies.size() < maxBodies &&
                       sharedBytes + kernel.sharedBytes <= maxSharedBytes / 2));
  }

  void add(Waiting &next) {
    SmallVector<exec::LaunchOp> &launches = bodies[keyOf(next)];
    sharedBytes += launches.empty() ? next.kernel->sharedBytes : 0;
    launches.push_back(next.launch);
    arguments.insert_range(next.launch.getBuffers());
    threads = std::max(threads, next.kernel->threads);
    hasBarrier |= next.kernel->hasBarrier;
    ++members;
  }

  static std::pair<const KernelFacts *, int64_t> keyOf(const Waiting &each) {
    return {each.kernel, exec::LaunchOp(each.launch).getTasksAttr().getInt()};
  }

  /// By kernel, and by its number of blocks.
  llvm::MapVector<std::pair<const KernelFacts *, int64_t>,
                  SmallVector<exec::LaunchOp>>
      bodies;
  llvm::SetVector<Value> arguments;
  int64_t threads = 0, sharedBytes = 0;
  size_t members = 0;
  bool hasBarrier = false;
};

/// Runs `kernel` for the launches, whose blocks follow each other from `first`.
void appendBody(func::FuncOp merged, const Group &group,
                const KernelFacts &kernel, int64_t blocks,
                ArrayRef<exec::LaunchOp> launches, int64_t first) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(launches.front()->getLoc(),
                                            &merged.front());
  auto constant = [&](int64_t value) -> Value {
    return b.create<arith::ConstantIndexOp>(value);
  };
  auto isBelow = [&](Value value, int64_t limit) -> Value {
    return b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, value,
                                   constant(limit));
  };
  Value own =
      b.create<arith::SubIOp>(merged.getArguments().back(), constant(first));
  Value runs = isBelow(own, blocks * std::ssize(launches));
  if (kernel.threads < group.threads)
    runs = b.create<arith::AndIOp>(
        runs,
        isBelow(b.create<gpu::ThreadIdOp>(gpu::Dimension::x), kernel.threads));
  b.setInsertionPointToStart(
      b.create<scf::IfOp>(runs, /*withElseRegion=*/false).thenBlock());

  func::FuncOp source = kernel.function;
  IRMapping mapping;
  for (auto [number, launch] : llvm::enumerate(launches)) {
    Value isEarlier = isBelow(own, static_cast<int64_t>(number) * blocks);
    for (auto [parameter, buffer] :
         llvm::zip(source.getArguments(), launch->getOperands())) {
      Value argument = merged.getArgument(llvm::find(group.arguments, buffer) -
                                          group.arguments.begin());
      if (Value earlier = mapping.lookupOrNull(parameter);
          earlier && earlier != argument)
        argument = b.create<arith::SelectOp>(isEarlier, earlier, argument);
      mapping.map(parameter, argument);
    }
  }
  mapping.map(source.getArguments().back(),
              b.createOrFold<arith::RemUIOp>(own, constant(blocks)));
  for (Operation &op : source.front().without_terminator())
    if (Operation *copy = b.clone(op, mapping); isa<memref::AllocaOp>(copy))
      copy->moveBefore(&merged.front().front());
}

/// No member writes what another touches, so an argument is as unaliased as it
/// is in each of them. That lets loads take the read-only cache.
void markUnaliased(func::FuncOp merged, const Group &group) {
  constexpr StringLiteral noAlias = "llvm.noalias";
  DenseSet<Value> aliased;
  for (const auto &[key, launches] : group.bodies) {
    func::FuncOp source = key.first->function;
    for (exec::LaunchOp launch : launches)
      for (auto [number, buffer] : llvm::enumerate(launch.getBuffers()))
        if (!source.getArgAttr(number, noAlias))
          aliased.insert(buffer);
  }
  for (auto [number, buffer] : llvm::enumerate(group.arguments))
    if (!aliased.contains(buffer))
      merged.setArgAttr(number, noAlias, UnitAttr::get(merged.getContext()));
}

class LaunchMerger {
public:
  explicit LaunchMerger(exec::ProgramOp program)
      : program(program), symbols(program) {}

  void run() {
    for (auto function : llvm::to_vector(program.getOps<exec::FunctionOp>())) {
      Block *body = function.getBody();
      for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*body)))
        if (!isDeclaration(op))
          visit(op);
      release(INT_MAX, OpBuilder::atBlockEnd(body));
    }
    DenseSet<StringRef> launched;
    program.walk(
        [&](exec::LaunchOp launch) { launched.insert(launch.getKernel()); });
    for (auto kernel :
         llvm::make_early_inc_range(program.getOps<func::FuncOp>()))
      if (!launched.contains(kernel.getName()))
        kernel.erase();
  }

private:
  void visit(Operation *op) {
    Waiting next{dyn_cast<exec::LaunchOp>(op)};
    if (next.launch) {
      auto function = symbols.lookup<func::FuncOp>(next.launch.getKernel());
      next.kernel = &facts.try_emplace(function, function).first->second;
      for (auto [memory, writes] :
           llvm::zip(next.launch.getBuffers(), next.kernel->writes)) {
        int64_t begin = 0;
        for (Value part = memory;
             auto view = part.getDefiningOp<exec::ViewOp>();
             part = view.getSource())
          begin += view.getStartAttr().getInt();
        next.ranges.push_back(
            {exec::rootOf(memory), begin, begin + lengthOf(memory), writes});
      }
    } else {
      for (auto [buffer, writes] : usesOf(op))
        next.ranges.push_back({buffer, 0, INT64_MAX, writes});
    }
    for (const Waiting &earlier : waiting)
      if (earlier.level >= next.level && conflict(earlier.ranges, next.ranges))
        next.level = earlier.level + 1;

    bool isSmall = next.launch && next.kernel->threads > 0 &&
                   !op->hasAttr(lastOnlyAttrName) &&
                   next.kernel->threads <= usualThreads &&
                   next.kernel->cost.bytes <= maxSmallBytes;
    if (!isSmall)
      return release(isa<exec::SectionOp>(op) ? INT_MAX : next.level,
                     OpBuilder(op));
    if (waitingBytes + next.kernel->cost.bytes > maxWaitingBytes) {
      release(INT_MAX, OpBuilder(op));
      next.level = 0;
    }
    waitingBytes += next.kernel->cost.bytes;
    waiting.push_back(std::move(next));
  }

  /// Launches what waits on the first `levels` levels.
  void release(int levels, OpBuilder b) {
    if (levels == 0)
      return;
    std::map<int, SmallVector<Group, 1>> byLevel;
    for (Waiting &each : waiting) {
      if (each.level < levels) {
        SmallVector<Group, 1> &groups = byLevel[each.level];
        auto *group = llvm::find_if(
            groups, [&](const Group &open) { return open.admits(each); });
        (group == groups.end() ? groups.emplace_back() : *group).add(each);
        waitingBytes -= each.kernel->cost.bytes;
      }
      each.level -= levels;
    }
    llvm::erase_if(waiting, [](const Waiting &each) { return each.level < 0; });
    for (auto &[level, groups] : byLevel)
      for (Group &group : groups)
        launch(group, b);
  }

  void launch(Group &group, OpBuilder &b) {
    exec::LaunchOp first = group.bodies.front().second.front();
    if (group.members == 1)
      return first->moveBefore(b.getBlock(), b.getInsertionPoint());
    // Equal layers make equal groups, whose kernel is written once.
    std::vector<intptr_t> signature;
    int64_t blocks = 0;
    for (auto &[key, launches] : group.bodies) {
      for (exec::LaunchOp member : launches) {
        signature.insert(signature.end(),
                         {reinterpret_cast<intptr_t>(key.first), key.second});
        for (Value buffer : member.getBuffers())
          signature.push_back(llvm::find(group.arguments, buffer) -
                              group.arguments.begin());
        blocks += key.second;
      }
    }
    func::FuncOp &merged = kernels[signature];
    if (!merged)
      merged = buildKernel(group, first);
    b.create<exec::LaunchOp>(first.getLoc(), merged.getName(), blocks,
                             group.arguments.getArrayRef());
    for (auto &[key, launches] : group.bodies)
      for (exec::LaunchOp member : launches)
        member.erase();
  }

  func::FuncOp buildKernel(const Group &group, exec::LaunchOp first) {
    OpBuilder b(first->getParentOp());
    SmallVector<Type> types(
        ValueRange(group.arguments.getArrayRef()).getTypes());
    types.push_back(b.getIndexType());
    auto merged = b.create<func::FuncOp>(
        first.getLoc(), ("merged" + Twine(kernels.size() - 1)).str(),
        b.getFunctionType(types, {}));
    Block *body = merged.addEntryBlock();
    KernelCost cost;
    int64_t blocks = 0, maxBytes = 0;
    for (const auto &[key, launches] : group.bodies) {
      const auto &[kernel, ownBlocks] = key;
      appendBody(merged, group, *kernel, ownBlocks, launches, blocks);
      int64_t count = std::ssize(launches);
      blocks += count * ownBlocks;
      cost.vectorOps += count * kernel->cost.vectorOps;
      cost.bytes += count * kernel->cost.bytes;
      cost.serialSteps = std::max(cost.serialSteps, kernel->cost.serialSteps);
      if (count * kernel->cost.bytes > maxBytes)
        std::tie(maxBytes, cost.pattern) =
            std::pair(count * kernel->cost.bytes, kernel->cost.pattern);
    }
    OpBuilder::atBlockEnd(body).create<func::ReturnOp>(first.getLoc());
    markUnaliased(merged, group);
    cost.attachTo(merged);
    merged->setAttr(threadsAttrName, b.getI64IntegerAttr(group.threads));
    return merged;
  }

  exec::ProgramOp program;
  SymbolTable symbols;
  std::map<Operation *, KernelFacts> facts;
  std::map<std::vector<intptr_t>, func::FuncOp> kernels;
  std::vector<Waiting> waiting;
  int64_t waitingBytes = 0;
};

struct MergeLaunches : impl::MergeLaunchesBase<MergeLaunches> {
  void runOnOperation() override {
    for (auto program : getOperation().getOps<exec::ProgramOp>())
      LaunchMerger(program).run();
  }
};

} // namespace
} // namespace codegen::cuda
} // namespace epl
