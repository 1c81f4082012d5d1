// Sums down the columns of a large matrix, as for the gradient of a bias or the
// statistics of a batch norm. The first stage joins the elementwise work on the
// same matrix, so that it is read once.

#include "../../Kernel/Loops.h"
#include "../../Tensor/Images.h"
#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SPLITCOLUMNSUMS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

class ColumnSplitter {
public:
  explicit ColumnSplitter(FunctionOp function)
      : channelsLast(findChannelsLast(function)) {}

  /// The order of the input's dimensions in memory, if in that order the
  /// reduction sums the columns of a matrix with enough rows.
  std::optional<nn::Shape> columnOrder(nn::ReduceOp op) const {
    constexpr int64_t minRows = 64, maxColumnsOfFewRows = 4096, manyRows = 512;
    Value input = op.getInput();
    int64_t columns = nn::countOf(op), rows = nn::countOf(input) / columns;
    // With few rows, the columns alone give each thread its work.
    if (op.getKind() != nn::Reduction::Sum || !nn::isFloat(input) ||
        columns == 1 || nn::countOf(input) < minParallelWork ||
        rows < (columns > maxColumnsOfFewRows ? manyRows : minRows))
      return std::nullopt;
    nn::Shape order = channelsLast.contains(input) ? channelsLastOrder(input)
                                                   : rowMajor(input);
    ArrayRef<int64_t> axes = op.getAxes();
    return ArrayRef(order).take_front(axes.size()) == axes
               ? std::optional(order)
               : std::nullopt;
  }

  /// The sum of squares around a mean must wait for that mean. Around one of
  /// the rows it need not, and that row lies close enough to the mean for the
  /// difference to lose no more than a few bits.
  void shiftVariance(nn::ReduceOp squares) {
    auto square = squares.getInput().getDefiningOp<nn::MulOp>();
    auto centred =
        square ? square.getLhs().getDefiningOp<nn::SubOp>() : nn::SubOp();
    if (!centred || square.getRhs() != square.getLhs() || !columnOrder(squares))
      return;
    Value x = centred.getLhs();
    ArrayRef<int64_t> axes = squares.getAxes();
    auto mean = centred.getRhs().getDefiningOp<nn::BroadcastOp>();
    auto sum = llvm::find_if(x.getUsers(), [&](Operation *user) {
      auto reduce = dyn_cast<nn::ReduceOp>(user);
      return reduce && reduce.getKind() == nn::Reduction::Sum &&
             reduce.getAxes() == axes && reduce->isBeforeInBlock(squares) &&
             followsInSection(reduce, squares);
    });
    if (!mean ||
        mean.getDims() != ArrayRef(nn::otherDims(nn::rankOf(x), axes)) ||
        sum == x.getUsers().end())
      return;

    Operation *total = *sum;
    nn::MathBuilder b(total);
    nn::Shape middle(nn::rankOf(x), 0), oneRow(nn::shapeOf(x));
    for (int64_t axis : axes)
      middle[axis] = std::exchange(oneRow[axis], 1) / 2;
    Value shift =
        b.reshape(b.create<nn::SliceOp>(nn::typeOf(x).clone(oneRow), x, middle,
                                        nn::Shape(middle.size(), 1)),
                  nn::shapeOf(squares));
    Value shifted = b.sub(x, b.broadcastAlong(shift, x, axes));
    Value shiftedSquare = b.square(shifted);
    if (channelsLast.contains(x))
      channelsLast.insert_range(ArrayRef<Value>{shifted, shiftedSquare});
    Value first = b.sum(shifted, axes), second = b.sum(shiftedSquare, axes);
    int64_t rows = nn::countOf(x) / nn::countOf(shift);
    auto count = static_cast<double>(rows);
    total->getResult(0).replaceAllUsesWith(b.add(first, b.mul(shift, count)));

    b.setInsertionPoint(squares);
    Value gap = b.sub(mean.getInput(), shift);
    Value excess = b.mul(gap, b.sub(b.mul(first, 2.0), b.mul(gap, count)));
    squares.replaceAllUsesWith(b.binary<nn::MaxOp>(b.sub(second, excess), 0.0));
  }

  void split(nn::ReduceOp op) const {
    std::optional<nn::Shape> order = columnOrder(op);
    if (!order)
      return;
    int64_t columns = nn::countOf(op),
            rows = nn::countOf(op.getInput()) / columns;
    int64_t chunk = chooseChunk(rows, columns, targetOf(op).traits.maxChunks);
    nn::MathBuilder b(op);
    Value parts = b.create<fused::ColumnSumsOp>(
        op.getType().clone({llvm::divideCeilSigned(rows, chunk), columns}),
        op.getInput(), *order, chunk);
    op.replaceAllUsesWith(b.reshape(b.sum(parts, 0), nn::shapeOf(op)));
  }

private:
  /// A block takes a chunk. Long chunks leave few partial sums to write and
  /// read again, and short ones fill the GPU. Powers of two divide it into
  /// rounds.
  static int64_t chooseChunk(int64_t rows, int64_t columns, int64_t maxChunks) {
    constexpr int64_t wantedRows = 16, minElements = 2048, roundRows = 8;
    int64_t chunk =
        std::max({llvm::divideCeilSigned(rows, maxChunks),
                  std::min(wantedRows, 2 * rows / maxChunks),
                  llvm::divideCeilSigned(minElements, columns), int64_t{2}});
    return static_cast<int64_t>(chunk < roundRows
                                    ? llvm::bit_floor<uint64_t>(chunk)
                                    : llvm::alignTo(chunk, roundRows));
  }

  ValueSet channelsLast;
};

void splitColumnSums(FunctionOp function) {
  ColumnSplitter splitter(function);
  for (auto op : llvm::to_vector(function.getOps<nn::ReduceOp>()))
    splitter.shiftVariance(op);
  eraseUnused(function);
  for (auto op : llvm::to_vector(function.getOps<nn::ReduceOp>()))
    splitter.split(op);
}

struct SplitColumnSums : impl::SplitColumnSumsBase<SplitColumnSums> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(), splitColumnSums);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
