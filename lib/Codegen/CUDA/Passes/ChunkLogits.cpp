// A language model's logits can outweigh its other activations, but each row is
// needed only for its own loss and gradient. So the matmul that makes them, and
// all that reads them, run on one chunk of rows at a time.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"
#include "epl/Transforms/Dataflow.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_CHUNKLOGITS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// Divides `sizes`, major first, so that they cover one of `count` equal runs
/// of the elements. Returns how many of them that takes, or 0 if it cannot.
size_t divideLeading(MutableArrayRef<int64_t> sizes, int64_t count) {
  for (auto [place, size] : llvm::enumerate(sizes)) {
    int64_t part = std::min(size, count);
    if (std::max(size, count) % part != 0)
      return 0;
    size /= part;
    count /= part;
    if (count == 1)
      return place + 1;
  }
  return 0;
}

/// What the chunks of an operation do with one of its tensors.
enum class ChunkRole : uint8_t { Divided, Whole, Summed };

/// For the operands and then the results, if the operation can run on chunks of
/// the tensor with the number `divided`.
std::optional<SmallVector<ChunkRole>>
chunkRolesOf(Operation *op, size_t divided, int64_t count) {
  auto math = dyn_cast<nn::MathOpInterface>(op);
  if (!math)
    return std::nullopt;
  nn::IndexFactors rule = math.getIndexFactors();
  constexpr unsigned noFactor = UINT_MAX;
  SmallVector<SmallVector<unsigned>> factors;
  for (auto [tensor, value] : llvm::zip(
           llvm::concat<nn::IndexFactors::Tensor>(rule.operands, rule.results),
           llvm::concat<Value>(op->getOperands(),
                               SmallVector<Value>(op->getResults())))) {
    SmallVector<unsigned> &own = factors.emplace_back();
    for (auto [dim, size] : llvm::zip(tensor, nn::shapeOf(value))) {
      if (dim.empty() && size > 1)
        own.push_back(noFactor);
      for (unsigned factor : dim)
        if (rule.factors[factor].size > 1)
          own.push_back(factor);
    }
  }
  ArrayRef<unsigned> rows =
      ArrayRef(factors[divided]).take_until([](unsigned factor) {
        return factor == noFactor;
      });
  nn::Shape sizes(llvm::map_range(
      rows, [&](unsigned factor) { return rule.factors[factor].size; }));
  rows = rows.take_front(divideLeading(sizes, count));
  auto allAre = [&](nn::FactorKind kind) {
    return llvm::all_of(rows, [&](unsigned factor) {
      return rule.factors[factor].kind == kind;
    });
  };
  bool sums = allAre(nn::FactorKind::Sum);
  if (rows.empty() || (!sums && !allAre(nn::FactorKind::Parallel)))
    return std::nullopt;

  SmallVector<ChunkRole> roles;
  for (auto [number, own] : llvm::enumerate(factors)) {
    if (ArrayRef(own).take_front(rows.size()) == rows)
      roles.push_back(ChunkRole::Divided);
    else if (std::ranges::find_first_of(own, rows) != own.end())
      return std::nullopt;
    else
      roles.push_back(number < op->getNumOperands() ? ChunkRole::Whole
                                                    : ChunkRole::Summed);
  }
  return roles;
}

class Chunker {
public:
  Chunker(nn::ContractOp head, int64_t count) : head(head), count(count) {}

  /// Whether the logits die soon, and all on the way treats their rows apart.
  bool analyze() {
    constexpr int maxLifetime = 256;
    Operation *op = head;
    dependent.insert(head);
    wide.insert(head);
    for (int seen = 0; op && !isa<SectionOp>(op) && seen < maxLifetime;
         ++seen, op = op->getNextNode())
      visit(op);
    for (Value value : wide)
      if (!llvm::all_of(value.getUsers(), [&](Operation *user) {
            return dependent.contains(user) && user->getNumResults() > 0;
          }))
        return false;
    return !exits.empty() && llvm::all_of(exits, [&](Value exit) {
      return admit(exit.getDefiningOp());
    });
  }

  void rewrite() {
    Operation *anchor = exits.back().getDefiningOp()->getNextNode();
    nn::MathBuilder b(anchor);
    SmallVector<SmallVector<Value>> parts(exits.size());
    for (int64_t chunk = 0; chunk < count; ++chunk) {
      IRMapping own;
      for (auto &[op, roles] : chunked)
        cloneForChunk(b, op, roles, chunk, own);
      for (auto [exit, list] : llvm::zip(exits, parts)) {
        // At once, so that a matmul adds to the sum in place.
        if (roleOf(exit) == ChunkRole::Summed && !list.empty())
          list.front() = b.add(list.front(), own.lookup(exit));
        else
          list.push_back(own.lookup(exit));
      }
    }
    SmallVector<Value> wholes;
    for (auto [exit, list] : llvm::zip(exits, parts))
      wholes.push_back(list.size() == 1 ? list.front() : join(b, list, exit));
    sinkUsers(head, anchor->getPrevNode());
    for (auto [exit, whole] : llvm::zip(exits, wholes))
      exit.replaceAllUsesWith(whole);
  }

private:
  bool dependsOnHead(Value value) const {
    return dependent.contains(value.getDefiningOp());
  }

  void visit(Operation *op) {
    if (llvm::none_of(op->getOperands(),
                      [&](Value operand) { return dependsOnHead(operand); }))
      return;
    dependent.insert(op);
    if (llvm::none_of(op->getOperands(),
                      [&](Value operand) { return wide.contains(operand); }))
      return;
    // A weight's gradient can be as large as the logits, but is no row's own.
    for (Value result : op->getResults())
      if (!isa<nn::ContractOp>(op) &&
          2 * nn::countOf(result) > nn::countOf(head))
        wide.insert(result);
      else
        exits.push_back(result);
  }

  ChunkRole roleOf(Value value) {
    auto result = cast<OpResult>(value);
    Operation *op = result.getOwner();
    return chunked[op][op->getNumOperands() + result.getResultNumber()];
  }

  /// Adds the operation to those of a chunk, after all that it needs.
  bool admit(Operation *op) {
    if (chunked.contains(op))
      return true;
    auto follows = [&](Value operand) { return dependsOnHead(operand); };
    // For the head itself, that is its result.
    size_t divided =
        llvm::find_if(op->getOperands(), follows) - op->operand_begin();
    std::optional<SmallVector<ChunkRole>> roles =
        chunkRolesOf(op, divided, count);
    if (!roles)
      return false;
    for (auto [operand, role] : llvm::zip(op->getOperands(), *roles))
      if (follows(operand) &&
          (role != ChunkRole::Divided || !admit(operand.getDefiningOp()) ||
           roleOf(operand) != ChunkRole::Divided))
        return false;
    chunked[op] = *roles;
    return true;
  }

  RankedTensorType chunkTypeOf(Value value) const {
    nn::Shape shape(nn::shapeOf(value));
    divideLeading(shape, count);
    return nn::typeOf(value).clone(shape);
  }

  Value takeChunk(nn::MathBuilder &b, Value whole, int64_t chunk) const {
    int64_t size = nn::countOf(whole) / count;
    Value part = b.create<nn::SliceOp>(nn::typeOf(whole).clone({size}),
                                       b.reshape(whole, {count * size}),
                                       nn::Shape{chunk * size}, nn::Shape{1});
    return b.reshape(part, chunkTypeOf(whole).getShape());
  }

  Value join(nn::MathBuilder &b, ArrayRef<Value> parts, Value whole) const {
    auto flat = llvm::map_to_vector(parts, [&](Value part) {
      return b.reshape(part, {nn::countOf(part)});
    });
    return b.reshape(
        b.create<nn::ConcatOp>(nn::typeOf(whole).clone({nn::countOf(whole)}),
                               flat, 0),
        nn::shapeOf(whole));
  }

  void cloneForChunk(nn::MathBuilder &b, Operation *op,
                     ArrayRef<ChunkRole> roles, int64_t chunk,
                     IRMapping &own) const {
    b.follow(op);
    SmallVector<Value> operands(op->getOperands());
    for (auto [operand, role] : llvm::zip(operands, roles)) {
      if (role != ChunkRole::Divided)
        continue;
      if (!own.contains(operand))
        own.map(operand, takeChunk(b, operand, chunk));
      operand = own.lookup(operand);
    }
    Operation *copy = b.clone(*op, own);
    copy->setOperands(operands);
    for (auto [result, role] :
         llvm::zip(copy->getResults(), roles.drop_front(operands.size())))
      if (role == ChunkRole::Divided)
        result.setType(chunkTypeOf(result));
  }

  nn::ContractOp head;
  int64_t count;
  OpSet dependent;
  /// The logits, and what follows from them and is as large.
  ValueSet wide;
  /// The smaller values that are computed from those.
  SmallVector<Value> exits;
  llvm::MapVector<Operation *, SmallVector<ChunkRole>> chunked;
};

struct ChunkLogits : impl::ChunkLogitsBase<ChunkLogits> {
  using ChunkLogitsBase::ChunkLogitsBase;

  void chunk(nn::ContractOp head) const {
    int64_t bytes = nn::bytesOf(head);
    if (bytes <= 2 * chunkBytes || head->use_empty() ||
        nn::countOf(head) < 8 * nn::countOf(head.getLhs()))
      return;
    int64_t fewest = llvm::divideCeilSigned(bytes, chunkBytes.getValue());
    for (int64_t count : llvm::seq(fewest, 2 * fewest))
      if (Chunker chunker(head, count); chunker.analyze())
        return chunker.rewrite();
  }

  void runOnOperation() override {
    rewriteFunctions(getOperation(), [&](FunctionOp function) {
      for (auto matmul : llvm::to_vector(function.getOps<nn::ContractOp>()))
        chunk(matmul);
    });
  }
};

} // namespace
} // namespace codegen
} // namespace epl
