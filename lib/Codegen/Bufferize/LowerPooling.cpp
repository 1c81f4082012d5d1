// Pooling and its gradient as loop nests. Each result looks for its own terms,
// so neighbouring channels make one vector access, and no sum needs an atomic.

#include "../Kernel/Arithmetic.h"
#include "Lowering.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace epl::codegen {
namespace {

using IndexPredicate = arith::CmpIPredicate;

/// A nest over an image in channels-last order, with a serial counter over
/// `taps` in each spatial dimension.
class WindowNest : public NestBuilder {
public:
  WindowNest(BufferTable &table, Value image, ArrayRef<int64_t> taps,
             Location loc)
      : NestBuilder(table, Nest::Kind::Reduce, loc, nn::countOf(image),
                    ShapedType::getNumElements(taps)),
        at(coordinatesIn(parallel, nn::shapeOf(image),
                         channelsLastOrder(image))),
        tap(unflatten(serial, taps)) {}

  Value integer(int64_t number) {
    return b.create<arith::ConstantOp>(b.getI32IntegerAttr(number));
  }
  void require(IndexPredicate predicate, Value lhs, int64_t rhs) {
    Value holds = b.create<arith::CmpIOp>(predicate, lhs, integer(rhs));
    isReal = isReal ? b.create<arith::AndIOp>(isReal, holds) : holds;
  }
  /// Requires the coordinate to lie within `size`.
  Index inside(Value coordinate, int64_t size) {
    require(IndexPredicate::ult, coordinate, size);
    return bounded(coordinate, size);
  }
  Value floatAt(Value image, ArrayRef<Index> place) {
    Value element = elementOf(image, flatten(place, nn::shapeOf(image)));
    return element.getType().isF32()
               ? element
               : b.create<arith::ExtFOp>(b.getF32Type(), element);
  }
  /// Combines the terms for which all requirements hold.
  void reduce(Value term, Buffer *buffer, Combiner combiner) {
    Value neutral = emitIdentity(b, reductionOf(combiner), term.getType());
    store(b.create<arith::SelectOp>(isReal, term, neutral), buffer, parallel,
          combiner);
  }

  /// In a nest over the pooled image: the input's element under the tap.
  template <typename Op>
  Value underTap(Op op) {
    Coordinates place = at;
    for (size_t dim = 0; dim < tap.size(); ++dim)
      place[dim + 2] = inside(valueOf(at[dim + 2] * op.getStrides()[dim] +
                                          tap[dim] * op.getDilations()[dim] +
                                          -op.getLow()[dim],
                                      b.getI32Type()),
                              nn::shapeOf(op.getInput())[dim + 2]);
    return floatAt(op.getInput(), place);
  }

  Coordinates at, tap;

private:
  Value isReal;
};

/// An integer that orders floats as their values do, with NaN above all.
Value orderOfFloat(WindowNest &nest, Value x) {
  ImplicitLocOpBuilder &b = nest.b;
  Value bits = b.create<arith::BitcastOp>(b.getI32Type(), x);
  Value size = b.create<arith::AndIOp>(bits, nest.integer(INT32_MAX));
  Value order = b.create<arith::SelectOp>(
      b.create<arith::CmpIOp>(IndexPredicate::slt, bits, nest.integer(0)),
      b.create<arith::SubIOp>(nest.integer(0), size), size);
  return b.create<arith::SelectOp>(
      b.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, x, x),
      nest.integer(INT32_MAX), order);
}

} // namespace

void Lowering::lowerAsLoops(nn::PoolOp op) {
  WindowNest nest(table, op, op.getWindow(), op.getLoc());
  nest.reduce(nest.underTap(op), allocate(op, channelsLastOrder(op)).buffer,
              op.getKind() == nn::PoolKind::Max ? Combiner::Max
                                                : Combiner::Sum);
  append(nest);
}

// The maximum of a key whose high half is the value and whose low half counts
// the taps backwards. The store keeps only that count.
Buffer *Lowering::findWinners(nn::PoolGradOp op) {
  WindowNest nest(table, op.getGrad(), op.getWindow(), op.getLoc());
  ImplicitLocOpBuilder &b = nest.b;
  int64_t taps = nest.serial.range;
  Buffer *winners = table.newBuffer(b.getIntegerType(taps <= INT8_MAX ? 8 : 32),
                                    nest.parallel.range);
  Value high = b.create<arith::ExtSIOp>(b.getI64Type(),
                                        orderOfFloat(nest, nest.underTap(op)));
  Value shifted = b.create<arith::ShLIOp>(
      high, b.create<arith::ConstantOp>(b.getI64IntegerAttr(32)));
  Value low =
      nest.valueOf(Index(nest.serial) * -1 + (taps - 1), b.getI64Type());
  nest.reduce(b.create<arith::OrIOp>(shifted, low), winners, Combiner::Max);
  append(nest);
  return winners;
}

void Lowering::lowerAsLoops(nn::PoolGradOp op) {
  Buffer *winners =
      op.getKind() == nn::PoolKind::Max ? findWinners(op) : nullptr;
  ArrayRef<int64_t> window = op.getWindow(), strides = op.getStrides(),
                    dilations = op.getDilations(),
                    pooled = nn::shapeOf(op.getGrad());
  // The most windows that can hold one element.
  nn::Shape covers;
  for (auto [size, stride, dilation] : llvm::zip(window, strides, dilations))
    covers.push_back((size - 1) * dilation / stride + 1);

  WindowNest nest(table, op, covers, op.getLoc());
  ImplicitLocOpBuilder &b = nest.b;
  Coordinates place = nest.at;
  Value tapNumber = nest.integer(0);
  for (size_t dim = 0; dim < window.size(); ++dim) {
    Value padded =
        nest.valueOf(nest.at[dim + 2] + op.getLow()[dim], b.getI32Type());
    Value stride = nest.integer(strides[dim]),
          dilation = nest.integer(dilations[dim]);
    Value output =
        b.create<arith::SubIOp>(b.create<arith::DivUIOp>(padded, stride),
                                nest.valueOf(nest.tap[dim], b.getI32Type()));
    place[dim + 2] = nest.inside(output, pooled[dim + 2]);
    Value offset = b.create<arith::SubIOp>(
        padded, b.create<arith::MulIOp>(output, stride));
    Value tap = b.create<arith::DivUIOp>(offset, dilation);
    nest.require(IndexPredicate::eq, b.create<arith::RemUIOp>(offset, dilation),
                 0);
    nest.require(IndexPredicate::ult, tap, window[dim]);
    tapNumber = b.create<arith::AddIOp>(
        b.create<arith::MulIOp>(tapNumber, nest.integer(window[dim])), tap);
  }
  if (winners) {
    View view = View::dense(winners, pooled, channelsLastOrder(op));
    Value winner = nest.load(winners, dot(place, view.strides));
    nest.require(
        IndexPredicate::eq,
        b.create<arith::AddIOp>(
            tapNumber, winner.getType() == tapNumber.getType()
                           ? winner
                           : b.create<arith::ExtUIOp>(b.getI32Type(), winner)),
        ShapedType::getNumElements(window) - 1);
  }
  nest.reduce(nest.floatAt(op.getGrad(), place),
              allocate(op, channelsLastOrder(op)).buffer, Combiner::Sum);
  append(nest);
}

} // namespace epl::codegen
