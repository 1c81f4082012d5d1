// Tensor cores take channels eight at a time, so a network's first convolution,
// with its three, runs far below their speed. Space-to-depth moves its strides
// into the channels. A patch embedding then has a 1 x 1 filter, and is a
// matmul.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_FOLDCONVSTRIDES
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

constexpr int64_t channelsAtOnce = 8;

/// Space-to-depth for one convolution's images and filters, which are both
/// [any, channels, spatial...].
class Folder {
public:
  Folder(Operation *op, ArrayRef<int64_t> strides, int64_t realChannels)
      : b(op), strides(strides), phases(ShapedType::getNumElements(strides)),
        channels(static_cast<int64_t>(llvm::alignTo(
            realChannels, channelsAtOnce / std::gcd(channelsAtOnce, phases)))) {
  }

  nn::Shape foldedShape(int64_t count, ArrayRef<int64_t> lengths) const {
    nn::Shape shape{count, channels * phases};
    llvm::append_range(shape, lengths);
    return shape;
  }

  /// Pads with zeros, from `low` on, to `lengths` whole strides.
  Value fold(Value tensor, ArrayRef<int64_t> low, ArrayRef<int64_t> lengths) {
    int64_t count = nn::shapeOf(tensor)[0];
    nn::Shape padded{count, channels}, split = padded, starts{0, 0};
    for (auto [start, length, stride] : llvm::zip(low, lengths, strides)) {
      starts.push_back(start);
      padded.push_back(length * stride);
      split.append({length, stride});
    }
    if (ArrayRef(padded) != nn::shapeOf(tensor))
      tensor = b.create<nn::PadOp>(nn::typeOf(tensor).clone(padded), tensor,
                                   starts, nn::Shape(starts.size(), 1));
    nn::Shape order{0, 1};
    for (int64_t first : {3, 2})
      for (int64_t dim = first; dim < std::ssize(split); dim += 2)
        order.push_back(dim);
    return b.reshape(b.transpose(b.reshape(tensor, split), order),
                     foldedShape(count, lengths));
  }

  Value unfold(Value folded, ArrayRef<int64_t> shape) {
    ArrayRef<int64_t> lengths = nn::shapeOf(folded).drop_front(2);
    nn::Shape padded{shape[0], channels}, split = padded, order{0, 1};
    llvm::append_range(split, strides);
    llvm::append_range(split, lengths);
    for (int64_t dim = 0; dim < std::ssize(strides); ++dim) {
      order.append({2 + std::ssize(strides) + dim, 2 + dim});
      padded.push_back(lengths[dim] * strides[dim]);
    }
    return crop(b.reshape(b.transpose(b.reshape(folded, split), order), padded),
                shape);
  }

  Value crop(Value tensor, ArrayRef<int64_t> shape) {
    if (shape == nn::shapeOf(tensor))
      return tensor;
    return b.create<nn::SliceOp>(nn::typeOf(tensor).clone(shape), tensor,
                                 nn::Shape(shape.size(), 0),
                                 nn::Shape(shape.size(), 1));
  }

  nn::MathBuilder b;

private:
  ArrayRef<int64_t> strides;
  int64_t phases, channels;
};

template <typename Op>
void foldStrides(Op op) {
  constexpr bool givesFilter = std::is_same_v<Op, nn::ConvFilterGradOp>;
  Value image = op.getLhs(), other = op.getRhs(), result = op.getResult();
  ArrayRef<int64_t> filter = nn::shapeOf(givesFilter ? result : other);
  ArrayRef<int64_t> output = nn::shapeOf(givesFilter ? other : result);
  ArrayRef<int64_t> strides = op.getStrides();
  const nn::Shape ones(strides.size(), 1), zeros(strides.size(), 0);
  if (!nn::isLowPrecision(image) || op.getGroups() != 1 ||
      filter[1] >= channelsAtOnce || strides == ArrayRef(ones) ||
      op.getDilations() != ArrayRef(ones))
    return;

  // `seen` is the part of the image that some window covers.
  nn::Shape taps, lengths, seen(nn::shapeOf(image));
  for (auto [axis, stride] : llvm::enumerate(strides)) {
    size_t dim = axis + 2;
    taps.push_back(llvm::divideCeilSigned(filter[dim], stride));
    lengths.push_back(output[dim] + taps.back() - 1);
    seen[dim] = std::min(seen[dim], (output[dim] - 1) * stride + filter[dim] -
                                        op.getLow()[axis]);
    if (filter[dim] < stride || seen[dim] < 1)
      return;
  }

  Folder folder(op, strides, filter[1]);
  Value folded = folder.fold(folder.crop(image, seen), op.getLow(), lengths);
  if (!givesFilter)
    other = folder.fold(other, zeros, taps);
  auto plain = cast<Op>(folder.b.clone(*op));
  plain->setOperands({folded, other});
  plain.setStrides(ones);
  plain.setLow(zeros);
  plain.setHigh(zeros);
  if (!givesFilter)
    return result.replaceAllUsesWith(plain);
  plain.getResult().setType(
      op.getType().clone(folder.foldedShape(filter[0], taps)));
  result.replaceAllUsesWith(folder.unfold(plain, filter));
}

struct FoldConvStrides : impl::FoldConvStridesBase<FoldConvStrides> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(), [](FunctionOp function) {
      for (Operation *op : opsOf(function))
        llvm::TypeSwitch<Operation *>(op)
            .Case<nn::ConvOp, nn::ConvFilterGradOp>(
                [](auto convolution) { foldStrides(convolution); });
    });
  }
};

} // namespace
} // namespace codegen
} // namespace epl
