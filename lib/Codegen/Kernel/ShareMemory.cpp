// Saves memory and its traffic: values that stay inside a kernel get no buffer,
// and results overwrite what they were computed from.

#include "Nest.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SHAREMEMORY
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// In steps of the function.
struct Span {
  size_t first, last;
};

/// Whether each task stays within its own part of the buffer.
bool staysInPart(const Nest &nest, Value buffer, int64_t tasks) {
  return llvm::all_of(nest.accesses, [&](const Access &access) {
    return access.buffer != buffer ||
           access.address.matchingRuns(nest.parallel, lengthOf(buffer)) %
                   tasks ==
               0;
  });
}

/// Whether `result`, of which the kernel is the first writer, can overwrite
/// `old` there: each element is read for the last time before it is written.
bool canOverwrite(const Kernel &kernel, Value result, Value old) {
  const auto *writer = llvm::find_if(
      ArrayRef(kernel.nests), [&](auto &nest) { return nest.touches(result); });
  Index each(writer->parallel);
  if (writer->kind != Nest::Kind::Assign || old.getType() != result.getType() ||
      writer->parallel.range != lengthOf(result))
    return false;
  for (const Nest &nest : kernel.nests) {
    if (&nest < writer && !staysInPart(nest, old, kernel.tasks))
      return false;
    for (const Access &access : nest.accesses) {
      if (access.buffer == old && (access.writes || &nest > writer))
        return false;
      if (&nest == writer && access.address != each &&
          (access.buffer == old || access.buffer == result))
        return false;
    }
  }
  return true;
}

void placeIn(exec::BufferOp buffer, Value parent) {
  buffer.getParentMutable().assign(parent);
  // Asking which is first would number the whole function after each move.
  buffer->moveAfter(parent.getDefiningOp());
}

/// A buffer that lies nowhere yet, and is not meant for a state; else null.
exec::BufferOp unplaced(Value memory) {
  auto buffer = memory.getDefiningOp<exec::BufferOp>();
  return buffer && !buffer.getIsPrivate() && !buffer.getParent() &&
                 !buffer.getUpdates()
             ? buffer
             : exec::BufferOp();
}

class MemorySharer {
public:
  explicit MemorySharer(exec::FunctionOp function) : function(function) {
    SmallVector<size_t> sections;
    DenseSet<Value> sent;
    size_t step = 0;
    for (Operation &op : function.getOps()) {
      if (isDeclaration(&op))
        continue;
      if (isa<exec::SectionOp>(op))
        sections.push_back(step);
      if (auto send = dyn_cast<exec::SendOp>(op))
        sent.insert(exec::rootOf(send.getMemory()));
      if (auto fusion = dyn_cast<exec::FusionOp>(op))
        kernels.emplace(step, fusion);
      for (auto [buffer, writes] : usesOf(&op))
        spans.try_emplace(buffer, step, step).first->second.last = step;
      ++step;
    }
    for (auto &[buffer, span] : spans) {
      // Every micro-batch reads what the prologue has left.
      if (sections.size() > 1 && span.first < sections[1] &&
          span.last >= sections[1])
        span.last = std::max(span.last, sections.back());
      // Another stage may still be reading it.
      if (sent.contains(buffer))
        span.last = step;
    }
  }

  void run() {
    DenseMap<Attribute, Value> states;
    for (auto global : function.getOps<exec::GlobalOp>())
      states[global.getNameAttr()] = global;
    SmallVector<exec::BufferOp> updates;
    for (auto buffer : function.getOps<exec::BufferOp>())
      if (states.contains(buffer.getUpdatesAttr()))
        updates.push_back(buffer);
    for (exec::BufferOp buffer : updates)
      update(buffer, states.lookup(buffer.getUpdatesAttr()));
    for (const auto &[step, kernel] : kernels) {
      makePrivate(kernel, step);
      overwriteInputs(kernel, step);
    }
    for (exec::BufferOp buffer : updates)
      buffer.removeUpdatesAttr();
  }

private:
  /// In place, unless the state's old value is still needed.
  void update(exec::BufferOp buffer, Value state) {
    size_t written = spans.lookup(buffer).first;
    auto old = spans.find(state);
    auto kernel = kernels.find(written);
    if (old == spans.end() || old->second.last < written ||
        (old->second.last == written && kernel != kernels.end() &&
         canOverwrite(kernel->second, buffer, state)))
      return placeIn(buffer, state);

    auto b = ImplicitLocOpBuilder::atBlockEnd(
        UnknownLoc::get(function.getContext()), function.getBody());
    auto nest = b.create<exec::NestOp>(Nest::Kind::Assign, lengthOf(state));
    b.setInsertionPointToStart(&nest.getRegion().emplaceBlock());
    SmallVector<int64_t> each =
        encode(Variable{ParallelCounter, lengthOf(state)}, {}).first;
    Value element = b.create<exec::LoadOp>(buffer.getType().getElementType(),
                                           buffer, each, ValueRange());
    b.create<exec::StoreOp>(element, state, Value(), Combiner::Sum, each,
                            ValueRange());
    Kernel copy(wrapInFusion(nest));
    copy.op.setTasks(copy.target().chooseTasks(copy));
  }

  void makePrivate(const Kernel &kernel, size_t step) {
    int64_t bytesLeft = kernel.target().traits.maxPrivateBytes;
    for (const Nest &nest : kernel.nests) {
      for (exec::StoreOp store : nest.stores) {
        exec::BufferOp buffer = unplaced(store.getBuffer());
        Span span = spans.lookup(store.getBuffer());
        if (!buffer || span.first != step || span.last != step)
          continue;
        // The emitter keeps such a value in a register.
        bool staysInNest = nest.kind == Nest::Kind::Assign &&
                           llvm::count_if(kernel.nests, [&](const Nest &each) {
                             return each.touches(buffer);
                           }) == 1;
        int64_t bytes =
            staysInNest ? 0 : exec::bytesOf(buffer.getType()) / kernel.tasks;
        if (staysInNest || (bytes <= bytesLeft &&
                            llvm::all_of(kernel.nests, [&](const Nest &each) {
                              return staysInPart(each, buffer, kernel.tasks);
                            }))) {
          buffer.setIsPrivate(true);
          bytesLeft -= bytes;
        }
      }
    }
  }

  void overwriteInputs(const Kernel &kernel, size_t step) {
    DenseSet<Value> taken;
    for (const Nest &nest : kernel.nests) {
      for (exec::StoreOp store : nest.stores) {
        exec::BufferOp result = unplaced(store.getBuffer());
        if (!result || spans.lookup(result).first != step)
          continue;
        for (const Access &access : nest.accesses) {
          auto old = access.buffer.getDefiningOp<exec::BufferOp>();
          // A result that lives on in a bucket would keep all of it alive.
          if (!old || old.getUpdates() || old.getIsPrivate() ||
              (old.getParent() && lengthOf(old.getParent()) != lengthOf(old)))
            continue;
          if (spans.lookup(old).last == step &&
              canOverwrite(kernel, result, old) && taken.insert(old).second) {
            placeIn(result, old);
            break;
          }
        }
      }
    }
  }

  exec::FunctionOp function;
  DenseMap<Value, Span> spans;
  /// By step.
  std::map<size_t, Kernel> kernels;
};

struct ShareMemory : impl::ShareMemoryBase<ShareMemory> {
  void runOnOperation() override {
    for (exec::FunctionOp function : functionsOf(getOperation()))
      MemorySharer(function).run();
  }
};

} // namespace
} // namespace codegen
} // namespace epl
