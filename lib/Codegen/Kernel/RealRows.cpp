#include "RealRows.h"

#include "epl/Codegen/Codegen.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace epl::codegen {
namespace {

/// On the load: the rows that there is room for, and those of even routing.
constexpr StringLiteral roomAttrName = "exec.room";

/// Of a buffer whose last rows mean nothing.
struct Room {
  int64_t rows, evenRows;
  /// The buffer with the number of real rows.
  Value count;
};

exec::LoadOp markOf(const Nest &nest) {
  for (auto load : nest.op.getOps<exec::LoadOp>())
    if (load->getDiscardableAttr(roomAttrName))
      return load;
  return {};
}

/// The sum of a matmul's group sizes, made just before it.
Value addUpSizes(exec::GroupedMatmulOp matmul) {
  Value sizes = matmul.getInputs()[2];
  auto view = sizes.getDefiningOp<exec::ViewOp>();
  Index address = Index(Variable{SerialCounter, lengthOf(sizes)}) +
                  (view ? view.getStartAttr().getInt() : 0);
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(matmul.getLoc(), matmul->getBlock());
  Value count = b.create<exec::BufferOp>(MemRefType::get(1, b.getI64Type()));
  b.setInsertionPoint(matmul);
  auto nest = b.create<exec::NestOp>(Nest::Kind::Reduce, 1, lengthOf(sizes));
  b.setInsertionPointToStart(&nest.getRegion().emplaceBlock());
  Value size = b.create<exec::LoadOp>(b.getI64Type(), exec::rootOf(sizes),
                                      encode(address, {}).first, ValueRange());
  b.create<exec::StoreOp>(size, count, Value(), Combiner::Sum,
                          encode(0, {}).first, ValueRange());
  return count;
}

/// What is computed row by row from spare rows is spare too.
void markNest(const Nest &nest, DenseMap<Value, Room> &rooms) {
  auto walksRows = [&](const Access &access, int64_t rows) {
    return access.address.matchingRuns(nest.parallel, lengthOf(access.buffer)) %
               rows ==
           0;
  };
  const auto *source = llvm::find_if(nest.accesses, [&](const Access &access) {
    return !access.writes && rooms.contains(access.buffer) &&
           walksRows(access, rooms.at(access.buffer).rows);
  });
  if (source == nest.accesses.end() || nest.stores.size() != 1 ||
      nest.columns > 0 || nest.kind == Nest::Kind::Scatter)
    return;
  Room room = rooms.at(source->buffer);
  if (!walksRows(nest.accesses.front(), room.rows))
    return;
  rooms[nest.accesses.front().buffer] = room;
  auto b = OpBuilder::atBlockBegin(nest.op.getBody());
  b.create<exec::LoadOp>(nest.op.getLoc(), b.getI64Type(), room.count,
                         encode(0, {}).first, ValueRange())
      ->setDiscardableAttr(roomAttrName,
                           b.getDenseI64ArrayAttr({room.rows, room.evenRows}));
}

} // namespace

void markRealRows(exec::FunctionOp function) {
  DenseMap<Value, Room> rooms;
  DenseMap<std::pair<Value, Attribute>, Value> counts;
  for (Operation &op : function.getOps()) {
    if (auto nest = dyn_cast<exec::NestOp>(op); nest && !rooms.empty())
      markNest(Nest(nest), rooms);
    auto matmul = dyn_cast<exec::GroupedMatmulOp>(op);
    if (!matmul || memoryTypeOf(matmul.getOutputs()[0]).getRank() != 2)
      continue;
    Value result = matmul.getOutputs()[0], sizes = matmul.getInputs()[2];
    int64_t rows = memoryTypeOf(result).getDimSize(0);
    // Its FLOPs are those of even routing.
    int64_t evenRows = static_cast<int64_t>(matmul.getFlops()) / 2 /
                       (lengthOf(matmul.getInputs()[1]) / lengthOf(sizes));
    if (evenRows < 1 || evenRows >= rows)
      continue;
    auto view = sizes.getDefiningOp<exec::ViewOp>();
    Value &count =
        counts[{exec::rootOf(sizes), view ? view.getStartAttr() : Attribute()}];
    if (!count)
      count = addUpSizes(matmul);
    rooms[exec::rootOf(result)] = {rows, evenRows, count};
  }
}

Value realRowsOf(const Nest &nest) {
  exec::LoadOp mark = markOf(nest);
  return mark ? mark.getBuffer() : Value();
}

void skipSpareTasks(const Kernel &kernel, KernelBody &body, int64_t tasks) {
  exec::LoadOp mark = markOf(kernel.nests.front());
  if (!mark)
    return;
  auto room = mark->getAttrOfType<DenseI64ArrayAttr>(roomAttrName);
  int64_t devices = room[0] / room[1];
  KernelCost cost = KernelCost::of(body.function);
  cost.vectorOps /= devices;
  cost.bytes /= devices;
  cost.attachTo(body.function);

  Block &entry = body.function.front();
  SmallVector<Operation *> work;
  for (Operation &op : entry)
    if (!isa<memref::AllocaOp>(op))
      work.push_back(&op);
  auto b = ImplicitLocOpBuilder::atBlockEnd(mark.getLoc(), &entry);
  auto constant = [&](int64_t value) -> Value {
    return b.create<arith::ConstantIndexOp>(value);
  };
  // A CPU's threads take runs of tasks, and each run should have real ones.
  Value task = body.task();
  if (!kernel.target().traits.isGpu && tasks % devices == 0)
    task = b.create<arith::AddIOp>(
        b.create<arith::MulIOp>(
            b.create<arith::RemUIOp>(task, constant(devices)),
            constant(tasks / devices)),
        b.create<arith::DivUIOp>(task, constant(devices)));
  Value count = b.create<arith::IndexCastOp>(
      b.getIndexType(),
      b.create<memref::LoadOp>(body.memrefs.at(argumentOf(mark.getBuffer())),
                               constant(0)));
  // Task t starts no earlier than t / tasks of the way through the room.
  auto guard = b.create<scf::IfOp>(
      b.create<arith::CmpIOp>(arith::CmpIPredicate::ult,
                              b.create<arith::MulIOp>(task, constant(room[0])),
                              b.create<arith::MulIOp>(count, constant(tasks))),
      /*withElseRegion=*/false);
  for (Operation *op : work)
    op->moveBefore(guard.thenYield());
  body.task().replaceUsesWithIf(task, [&](OpOperand &use) {
    return guard->isProperAncestor(use.getOwner());
  });
}

} // namespace epl::codegen
