// Convolution and pooling, with their gradients.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"

using namespace mlir;

namespace epl::nn {

/// Checks that `output` has `channels` and one position per window.
template <typename Op>
static LogicalResult verifyWindows(Op op, Value image, ArrayRef<int64_t> window,
                                   Value output, int64_t channels) {
  int64_t spatial = rankOf(image) - 2;
  if (failed(checkList(op, "window", window, spatial, 1)) ||
      failed(checkList(op, "strides", op.getStrides(), spatial, 1)) ||
      failed(checkList(op, "dilations", op.getDilations(), spatial, 1)) ||
      failed(checkList(op, "low", op.getLow(), spatial, 0)) ||
      failed(checkList(op, "high", op.getHigh(), spatial, 0)))
    return failure();
  Shape expected{shapeOf(image)[0], channels};
  for (int64_t dim = 0; dim < spatial; ++dim) {
    int64_t last =
        shapeOf(image)[dim + 2] + op.getLow()[dim] + op.getHigh()[dim] - 1;
    if (window[dim] - 1 > last / op.getDilations()[dim])
      return op.emitOpError()
             << "has a window larger than the padded image in dimension "
             << dim + 2;
    int64_t reach = (window[dim] - 1) * op.getDilations()[dim];
    expected.push_back((last - reach) / op.getStrides()[dim] + 1);
  }
  return checkShape(op, "output image", output, expected);
}

static LogicalResult checkImage(Operation *op, Value image) {
  if (rankOf(image) >= 3 && rankOf(image) <= 5)
    return success();
  return op->emitOpError() << "needs an image of rank 3 to 5, not "
                           << rankOf(image);
}

//===----------------------------------------------------------------------===//
// Convolutions
//===----------------------------------------------------------------------===//

namespace {
/// The three convolutions relate the same three tensors, and each computes one
/// from the other two. Its operands are those two, in this order.
enum Tensor : uint8_t { Image, Output, Filter };
} // namespace

static std::array<Tensor, 3> roles(ConvOp) { return {Image, Filter, Output}; }
static std::array<Tensor, 3> roles(ConvInputGradOp) {
  return {Output, Filter, Image};
}
static std::array<Tensor, 3> roles(ConvFilterGradOp) {
  return {Image, Output, Filter};
}

/// The tensors by role, with `result` standing in for the operation's own.
template <typename Op>
static std::array<Value, 3> tensorsOf(Op op, Value result) {
  std::array<Value, 3> tensors;
  tensors[roles(op)[0]] = op.getLhs();
  tensors[roles(op)[1]] = op.getRhs();
  tensors[roles(op)[2]] = result;
  return tensors;
}

template <typename Op>
static LogicalResult verifyConvolution(Op op) {
  auto [image, output, filter] = tensorsOf(op, op.getResult());
  if (failed(checkImage(op, image)))
    return failure();
  if (rankOf(filter) != rankOf(image))
    return op.emitOpError("needs a filter of the image's rank");
  auto groups = static_cast<int64_t>(op.getGroups());
  int64_t channels = shapeOf(image)[1], filters = shapeOf(filter)[0];
  if (groups < 1 || filters % groups != 0 || channels % groups != 0 ||
      shapeOf(filter)[1] != channels / groups)
    return op.emitOpError() << "cannot apply " << filters << " filters of "
                            << shapeOf(filter)[1] << " channels to " << channels
                            << " channels in " << groups << " groups";
  return verifyWindows(op, image, shapeOf(filter).drop_front(2), output,
                       filters);
}

template <typename Op>
static IndexFactors convolutionFactors(Op op) {
  IndexFactors rule(op);
  Tensor computed = roles(op)[2];
  auto site = [&](Tensor tensor, int64_t dim) {
    return tensor == computed ? resultDim(dim)
                              : operandDim(roles(op)[0] == tensor ? 0 : 1, dim);
  };
  auto tie = [&](Tensor first, int64_t firstDim, Tensor second,
                 int64_t secondDim) {
    bool kept = first == computed || second == computed;
    rule.add(kept ? FactorKind::Parallel : FactorKind::Sum,
             {site(first, firstDim), site(second, secondDim)});
  };
  tie(Image, 0, Output, 0);
  if (op.getGroups() == 1) {
    tie(Image, 1, Filter, 1);
    tie(Output, 1, Filter, 0);
  }
  return rule;
}

template <typename Op>
static int64_t convolutionFlops(Op op) {
  auto [image, output, filter] = tensorsOf(op, op.getResult());
  return 2 * countOf(output) * (countOf(filter) / shapeOf(filter)[0]);
}

template <typename Op>
static Value convolutionGradient(Op op, MathBuilder &b, unsigned operand,
                                 Value grad) {
  auto build = [&]<typename Gradient>(Value lhs, Value rhs) -> Value {
    return b.create<Gradient>(op->getOperand(operand).getType(), lhs, rhs,
                              op.getStrides(), op.getDilations(), op.getLow(),
                              op.getHigh(), op.getGroups());
  };
  auto [image, output, filter] = tensorsOf(op, grad);
  if (roles(op)[operand] == Image)
    return build.template operator()<ConvInputGradOp>(output, filter);
  if (roles(op)[operand] == Filter)
    return build.template operator()<ConvFilterGradOp>(image, output);
  return build.template operator()<ConvOp>(image, filter);
}

#define EPL_DEFINE_CONVOLUTION(Op)                                             \
  LogicalResult Op::verify() { return verifyConvolution(*this); }              \
  IndexFactors Op::getIndexFactors() { return convolutionFactors(*this); }     \
  int64_t Op::getFlops() { return convolutionFlops(*this); }                   \
  Value Op::buildGradient(MathBuilder &b, unsigned operand, Value grad) {      \
    return convolutionGradient(*this, b, operand, grad);                       \
  }
EPL_DEFINE_CONVOLUTION(ConvOp)
EPL_DEFINE_CONVOLUTION(ConvInputGradOp)
EPL_DEFINE_CONVOLUTION(ConvFilterGradOp)
#undef EPL_DEFINE_CONVOLUTION

//===----------------------------------------------------------------------===//
// Pooling
//===----------------------------------------------------------------------===//

template <typename Op>
static LogicalResult verifyPooling(Op op, Value output) {
  Value image = op.getInput();
  if (failed(checkImage(op, image)) ||
      failed(
          verifyWindows(op, image, op.getWindow(), output, shapeOf(image)[1])))
    return failure();
  for (auto [size, dilation, low, high] :
       llvm::zip(op.getWindow(), op.getDilations(), op.getLow(), op.getHigh()))
    if (std::max(low, high) > (size - 1) * dilation)
      return op.emitOpError("needs less padding than a window on each side");
  return success();
}

static IndexFactors poolingFactors(Operation *op) {
  IndexFactors rule(op);
  for (int64_t dim : {0, 1}) {
    SmallVector<IndexFactors::Site> sites{resultDim(dim)};
    for (unsigned operand = 0; operand < op->getNumOperands(); ++operand)
      sites.push_back(operandDim(operand, dim));
    rule.add(FactorKind::Parallel, sites);
  }
  return rule;
}

LogicalResult PoolOp::verify() { return verifyPooling(*this, getResult()); }
LogicalResult PoolGradOp::verify() { return verifyPooling(*this, getGrad()); }

IndexFactors PoolOp::getIndexFactors() { return poolingFactors(*this); }
IndexFactors PoolGradOp::getIndexFactors() { return poolingFactors(*this); }

Value PoolOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.create<PoolGradOp>(getInput().getType(), getKind(), getInput(), grad,
                              getWindow(), getStrides(), getDilations(),
                              getLow(), getHigh());
}

bool PoolGradOp::hasGradient(unsigned) { return false; }

} // namespace epl::nn
