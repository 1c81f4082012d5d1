// Keeps the weights' 16-bit copies from step to step. The update then writes
// each copy while it holds the new weight, which saves reading it again.

#include "Nest.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_CACHEWEIGHTCOPIES
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

class WeightCacher {
public:
  WeightCacher(exec::FunctionOp train, SymbolTable &symbols)
      : train(train), symbols(symbols) {
    for (Operation &op : train.getOps()) {
      if (auto buffer = dyn_cast<exec::BufferOp>(op);
          buffer && buffer.getUpdates())
        updates[buffer.getUpdatesAttr()] = buffer;
      if (isDeclaration(&op))
        continue;
      order.try_emplace(&op, order.size());
      for (auto [buffer, writes] : usesOf(&op)) {
        lastUser[buffer] = &op;
        if (writes)
          writers[buffer].push_back(&op);
      }
    }
  }

  /// Adds the code that fills the caches for the first time to `setup`.
  void run(exec::FunctionOp setup) {
    auto copies = llvm::filter_to_vector(
        train.getOps<exec::BufferOp>(),
        [&](exec::BufferOp buffer) { return isCopyOfWeights(buffer); });
    for (exec::BufferOp copy : copies)
      cache(copy, setup);
  }

private:
  /// ZeRO and offload fetch a weight for each use, to keep no copy of it.
  bool isResidentWeight(Value memory) {
    auto global = memory.getDefiningOp<exec::GlobalOp>();
    auto state = global ? symbols.lookup<exec::StateOp>(global.getName())
                        : exec::StateOp();
    return state && state.getRole() == Role::Weight &&
           !state.getUnshardedShape() && !exec::isOnHost(state.getType());
  }

  bool isCopyOfWeights(exec::BufferOp buffer) {
    Type element = buffer.getType().getElementType();
    if ((!element.isF16() && !element.isBF16()) || buffer.getParent() ||
        buffer.getUpdates() ||
        llvm::any_of(buffer->getUsers(), llvm::IsaPred<exec::BufferOp>))
      return false;
    bool readsWeight = false;
    for (Operation *writer : writers.lookup(buffer)) {
      auto nest = dyn_cast<exec::NestOp>(writer);
      if (!nest || nest.getKind() != exec::NestKind::Assign)
        return false;
      for (auto [other, writes] : usesOf(nest)) {
        if (other == buffer ? !writes : writes || !isResidentWeight(other))
          return false;
        readsWeight |= !writes;
      }
    }
    // The update may not overwrite what another stage or the host has yet to
    // read.
    return readsWeight && !isReadLater(buffer);
  }

  static bool isReadLater(Value memory) {
    return llvm::any_of(memory.getUsers(), [](Operation *user) {
      return isa<exec::SendOp, exec::OutputOp>(user) ||
             (isa<exec::ViewOp>(user) && isReadLater(user->getResult(0)));
    });
  }

  void cache(exec::BufferOp copy, exec::FunctionOp setup) {
    OpBuilder b(train);
    auto cache = b.create<exec::CacheOp>(
        copy.getLoc(),
        ("cache" + Twine(train.getStage()) + "_" + Twine(count++)).str(),
        copy.getType(), train.getStage(), IntegerAttr());
    b.setInsertionPoint(copy);
    Value global = b.create<exec::GlobalOp>(copy.getLoc(), copy.getType(),
                                            cache.getSymName());
    SmallVector<Operation *, 1> nests = writers.lookup(copy);
    Operation *lastReader = lastUser.lookup(copy);
    copy.replaceAllUsesWith(global);
    copy.erase();

    for (Operation *nest : nests) {
      // Declarations come first, since fusion moves nests up.
      b.setInsertionPointToStart(setup.getBody());
      for (auto [memory, writes] : usesOf(nest))
        if (!inSetup.contains(memory))
          b.clone(*memory.getDefiningOp(), inSetup);
      b.setInsertionPointToEnd(setup.getBody());
      b.clone(*nest, inSetup);
      refresh(cast<exec::NestOp>(nest), lastReader);
    }
  }

  /// Makes the nest read the weights' new values, as soon as they are there and
  /// the old copy has been read. Padding and frozen weights need no refreshing.
  void refresh(exec::NestOp nest, Operation *lastReader) {
    Operation *anchor = nullptr;
    for (auto load : nest.getOps<exec::LoadOp>()) {
      Value updated = updates.lookup(
          load.getBuffer().getDefiningOp<exec::GlobalOp>().getNameAttr());
      if (!updated)
        continue;
      load.getBufferMutable().assign(updated);
      anchor = later(anchor, writers[updated].back());
    }
    if (anchor)
      nest->moveAfter(later(anchor, lastReader));
    else
      nest.erase();
  }

  Operation *later(Operation *first, Operation *second) {
    return first && order.lookup(first) > order.lookup(second) ? first : second;
  }

  exec::FunctionOp train;
  SymbolTable &symbols;
  /// By the name of a state, the buffer of its next value.
  DenseMap<Attribute, Value> updates;
  DenseMap<Operation *, size_t> order;
  DenseMap<Value, Operation *> lastUser;
  DenseMap<Value, SmallVector<Operation *, 1>> writers;
  IRMapping inSetup;
  size_t count = 0;
};

void cacheWeightCopies(exec::ProgramOp program) {
  SymbolTable symbols(program);
  SmallVector<exec::FunctionOp> setups;
  for (auto function : llvm::to_vector(program.getOps<exec::FunctionOp>())) {
    if (function.getPurpose() != exec::Purpose::Train)
      continue;
    auto setup =
        OpBuilder::atBlockEnd(program.getBody())
            .create<exec::FunctionOp>(function.getLoc(), exec::Purpose::Setup,
                                      /*padded=*/false, function.getStage(),
                                      DenseI64ArrayAttr(), DenseI64ArrayAttr());
    setup.getRegion().emplaceBlock();
    WeightCacher(function, symbols).run(setup);
    setups.push_back(setup);
  }
  // All stages have the same functions.
  if (program.getOps<exec::CacheOp>().empty())
    for (exec::FunctionOp setup : setups)
      setup.erase();
}

struct CacheWeightCopies : impl::CacheWeightCopiesBase<CacheWeightCopies> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<exec::ProgramOp>(), cacheWeightCopies);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
