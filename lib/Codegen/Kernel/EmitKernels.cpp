// Schedules each fusion for its target, and replaces it by a kernel's launch.

#include "Emitter.h"
#include "RealRows.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Codegen/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_EMITKERNELS
#define GEN_PASS_DEF_SCHEDULEKERNELS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// Enough for any vector access.
constexpr int64_t vectorElements = 16;

struct Argument {
  Value buffer;
  int64_t start, count;
};

/// A kernel that works on a part of a bucket gets just that part. Those of
/// equal layers are then equal, wherever their parts lie.
SmallVector<Argument> argumentsOf(const Kernel &kernel) {
  llvm::MapVector<Value, std::pair<int64_t, int64_t>> reach;
  for (const Nest &nest : kernel.nests) {
    for (const Access &access : nest.accesses) {
      if (isPrivate(access.buffer))
        continue;
      auto &[low, high] =
          reach.try_emplace(argumentOf(access.buffer), INT64_MAX, 0)
              .first->second;
      low = std::min(low, access.address.lowest());
      high = std::max(high, access.address.highest());
    }
  }
  SmallVector<Argument> arguments;
  for (auto [buffer, range] : reach) {
    int64_t start =
        std::max<int64_t>(range.first, 0) / vectorElements * vectorElements;
    int64_t end = start == 0 ? lengthOf(buffer)
                             : std::min(range.second + 1, lengthOf(buffer));
    arguments.push_back({buffer, start, end - start});
  }
  return arguments;
}

Value partOf(OpBuilder &b, Location loc, Value memory, int64_t start,
             int64_t count) {
  if (count == lengthOf(memory))
    return memory;
  return b.create<exec::ViewOp>(loc, memoryTypeOf(memory).clone(count), memory,
                                start);
}

/// All that a fusion's code depends on: its operations, and where its buffers
/// lie in each other.
std::vector<uintptr_t> signatureOf(exec::FusionOp fusion) {
  std::vector<uintptr_t> words;
  auto add = [&](auto uniqued) {
    words.push_back(reinterpret_cast<uintptr_t>(uniqued.getAsOpaquePointer()));
  };
  DenseMap<Value, size_t> numbers;
  auto addValue = [&](Value value) {
    for (; value; value = parentOf(value)) {
      auto [entry, isNew] = numbers.try_emplace(value, numbers.size());
      words.push_back(entry->second);
      if (!isNew)
        return;
      add(value.getType());
      auto buffer = value.getDefiningOp<exec::BufferOp>();
      words.push_back(isPrivate(value) ? 1 : parentOf(value) ? 2 : 0);
      words.push_back(buffer ? buffer.getStart() % vectorElements : 0);
    }
  };
  fusion->walk([&](Operation *op) {
    add(op->getName());
    add(op->getRawDictionaryAttrs());
    words.push_back(op->hashProperties());
    llvm::for_each(op->getOperands(), addValue);
    llvm::for_each(op->getResults(), addValue);
  });
  return words;
}

class ProgramEmitter {
public:
  explicit ProgramEmitter(exec::ProgramOp program) {
    for (auto kernel : program.getOps<func::FuncOp>())
      taken.insert(kernel.getSymNameAttr());
  }

  void launch(exec::FusionOp fusion) {
    Kernel kernel(fusion);
    Location loc = fusion.getLoc();
    SmallVector<Argument> arguments = argumentsOf(kernel);
    OpBuilder b(fusion);
    SmallVector<Value> operands;
    for (auto [buffer, start, count] : arguments)
      operands.push_back(partOf(b, loc, buffer, start, count));
    Launch &launch = launches[signatureOf(fusion)];
    if (!launch.kernel)
      launch = emit(kernel, arguments);
    auto made = b.create<exec::LaunchOp>(loc, launch.kernel.getValue(),
                                         launch.tasks, operands);
    if (Attribute mark = fusion->getDiscardableAttr(lastOnlyAttrName))
      made->setDiscardableAttr(lastOnlyAttrName, mark);
    fusion.erase();
  }

private:
  struct Launch {
    StringAttr kernel;
    int64_t tasks = 0;
  };

  Launch emit(const Kernel &kernel, ArrayRef<Argument> arguments) {
    Location loc = kernel.op.getLoc();
    mlir::Builder b(kernel.op);
    SmallVector<Type> types;
    for (auto [buffer, start, count] : arguments)
      types.push_back(
          MemRefType::get(count, memoryTypeOf(buffer).getElementType()));
    types.push_back(b.getIndexType());

    KernelBody body{
        func::FuncOp::create(loc, "kernel", b.getFunctionType(types, {}))};
    Block *entry = body.function.addEntryBlock();
    for (auto [argument, memref] :
         llvm::zip(arguments, entry->getArguments())) {
      body.memrefs[argument.buffer] = memref;
      body.starts[argument.buffer] = argument.start;
    }
    KernelCost::of(kernel.op).attachTo(body.function);
    int64_t tasks = kernel.target().emit(kernel, body);
    skipSpareTasks(kernel, body, tasks);
    OpBuilder::atBlockEnd(entry).create<func::ReturnOp>(loc);
    return {keep(body.function, kernel.op->getParentOp()), tasks};
  }

  /// Fusions that differ only in where their parts lie get equal kernels too.
  StringAttr keep(OwningOpRef<func::FuncOp> kernel, Operation *user) {
    llvm::hash_code hash{};
    kernel->walk([&](Operation *op) {
      hash =
          llvm::hash_combine(hash, op->getName(), op->getRawDictionaryAttrs(),
                             op->hashProperties());
    });
    SmallVector<func::FuncOp, 1> &alike = kernels[hash];
    for (func::FuncOp known : alike) {
      kernel->setSymNameAttr(known.getSymNameAttr());
      if (OperationEquivalence::isEquivalentTo(
              known, *kernel, OperationEquivalence::IgnoreLocations))
        return known.getSymNameAttr();
    }
    OpBuilder b(user);
    StringAttr name;
    for (size_t number = taken.size(); !name || !taken.insert(name).second;)
      name = b.getStringAttr("kernel" + Twine(number++));
    kernel->setSymNameAttr(name);
    alike.push_back(*kernel);
    b.insert(kernel.release());
    return name;
  }

  /// By signature, so that equal layers are emitted once.
  std::map<std::vector<uintptr_t>, Launch> launches;
  DenseMap<llvm::hash_code, SmallVector<func::FuncOp, 1>> kernels;
  DenseSet<StringAttr> taken;
};

/// Turns buffers that lie in others into views, and declares each buffer just
/// before its first use.
void settleBuffers(exec::FunctionOp function) {
  for (auto buffer :
       llvm::make_early_inc_range(function.getOps<exec::BufferOp>())) {
    Value parent = buffer.getParent();
    if (!parent)
      continue;
    Operation *root = exec::rootOf(parent).getDefiningOp();
    if (Attribute tag = buffer->getDiscardableAttr(ofWeightsAttrName);
        tag && isa<exec::BufferOp>(root))
      root->setDiscardableAttr(ofWeightsAttrName, tag);
    OpBuilder b(buffer);
    buffer.replaceAllUsesWith(
        partOf(b, buffer.getLoc(), parent,
               buffer.getStartAttr() ? buffer.getStartAttr().getInt() : 0,
               lengthOf(buffer)));
    buffer.erase();
  }
  DenseSet<Operation *> placed;
  auto declare = [&](auto &self, Operation *user) -> void {
    for (Value memory : user->getOperands()) {
      Operation *op = memory.getDefiningOp();
      if (!isDeclaration(op) || !placed.insert(op).second)
        continue;
      op->moveBefore(user);
      self(self, op);
    }
  };
  for (Operation &op : function.getOps())
    if (!isDeclaration(&op))
      declare(declare, &op);
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(*function.getBody())))
    if (isDeclaration(&op) && op.use_empty())
      op.erase();
}

struct ScheduleKernels : impl::ScheduleKernelsBase<ScheduleKernels> {
  void runOnOperation() override {
    for (exec::FunctionOp function : functionsOf(getOperation())) {
      for (auto fusion : function.getOps<exec::FusionOp>()) {
        Kernel kernel(fusion);
        kernel.target().schedule(kernel);
      }
    }
  }
};

struct EmitKernels : impl::EmitKernelsBase<EmitKernels> {
  void runOnOperation() override {
    for (exec::FunctionOp function : functionsOf(getOperation())) {
      for (Operation &op : function.getOps()) {
        if (isa<exec::NestOp, exec::FusionOp>(op) &&
            !op.hasAttr(costAttrName)) {
          emitError(op.getLoc(), "run --exec-fuse-nests and "
                                 "--exec-schedule-kernels first");
          return signalPassFailure();
        }
      }
    }
    for (auto program : getOperation().getOps<exec::ProgramOp>()) {
      ProgramEmitter emitter(program);
      for (auto function : program.getOps<exec::FunctionOp>()) {
        for (auto fusion :
             llvm::make_early_inc_range(function.getOps<exec::FusionOp>()))
          emitter.launch(fusion);
        settleBuffers(function);
      }
    }
  }
};

} // namespace
} // namespace codegen
} // namespace epl
