// Lays out the arena.

#include "epl/Codegen/Codegen.h"
#include "epl/Transforms/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_PLANMEMORY
#include "epl/Transforms/Passes.h.inc"

static int64_t alignedBytes(Type type) {
  constexpr int64_t cacheLine = 64;
  return llvm::divideCeilSigned(exec::bytesOf(type), cacheLine) * cacheLine;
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
  for (Operation &op : function.getOps()) {
    ++time;
    if (isa<exec::ViewOp>(op))
      continue;
    Operation *user =
        isa<exec::WaitOp>(op) ? op.getOperand(0).getDefiningOp() : &op;
    for (Value memory : user->getOperands())
      use(memory, isa<exec::InputOp>(op)    ? 0
                  : isa<exec::OutputOp>(op) ? end
                                            : time);
  }
  auto all = llvm::make_second_range(lifetimes);
  return {all.begin(), all.end()};
}

/// Largest first, each at the lowest offset that is free for its lifetime.
/// Returns the end of the memory used.
static int64_t placeBuffers(exec::FunctionOp function, int64_t base) {
  std::vector<codegen::Lifetime> lifetimes = codegen::lifetimesOf(function);
  llvm::stable_sort(lifetimes, [](codegen::Lifetime a, codegen::Lifetime b) {
    return exec::bytesOf(a.buffer.getType()) >
           exec::bytesOf(b.buffer.getType());
  });
  struct Placed {
    int64_t begin, end, first, last;
  };
  std::vector<Placed> placed; // By offset.
  int64_t end = base;
  for (auto [buffer, first, last] : lifetimes) {
    int64_t bytes = alignedBytes(buffer.getType()), offset = base;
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

static void planMemory(exec::ProgramOp program) {
  int64_t lasting = 0;
  for (exec::StateOp state : program.getOps<exec::StateOp>()) {
    state.setOffset(lasting);
    lasting += alignedBytes(state.getType());
  }
  for (exec::ConstantOp constant : program.getOps<exec::ConstantOp>()) {
    constant.setOffset(lasting);
    lasting += alignedBytes(constant.getValue().getType());
  }
  // Functions never run at once, so they share the rest.
  int64_t arena = lasting;
  for (exec::FunctionOp function : program.getOps<exec::FunctionOp>())
    arena = std::max(arena, placeBuffers(function, lasting));
  program.setArena(arena);
}

namespace {
struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override { getOperation().walk(planMemory); }
};
} // namespace

} // namespace epl
