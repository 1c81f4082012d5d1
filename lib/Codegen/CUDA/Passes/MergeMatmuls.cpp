// Runs the linear layers that share an input, such as attention's three
// projections, as one matmul on their joined weights.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_MERGEMATMULS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// A wider layer fills the GPU by itself, and would only keep the others'
/// results alive with its own.
constexpr int64_t maxMergedWidth = 2048;

struct Layer {
  Operation *op;
  StringAttr equation;
  Value weight, bias;
  /// The weight's dimension that the result has last.
  int64_t outputDim;
};

/// Whether it is a weight's 16-bit copy, which can be made at any time.
bool isWeightCopy(Value value) {
  return isRounding(value.getDefiningOp()) &&
         value.getDefiningOp()->getOperand(0).getDefiningOp<ReadOp>();
}

std::optional<Layer> matchLayer(Operation *op) {
  auto withBias = dyn_cast<fused::MatmulOp>(op);
  if (withBias ? withBias.getEpilogue() != fused::Epilogue::None
               : !isa<nn::ContractOp>(op))
    return std::nullopt;
  Layer layer{op, op->getAttrOfType<StringAttr>("equation"), op->getOperand(1),
              withBias ? withBias.getBias() : Value()};
  auto [operands, result] = layer.equation.getValue().split("->");
  auto [lhs, rhs] = operands.split(',');
  if (!isWeightCopy(layer.weight) ||
      (layer.bias && !isWeightCopy(layer.bias)) || rhs.size() != 2 ||
      result.empty() || lhs.contains(result.back()) ||
      lhs.drop_back() != result.drop_back())
    return std::nullopt;
  layer.outputDim = static_cast<int64_t>(rhs.find(result.back()));
  int64_t width = nn::shapeOf(layer.weight)[layer.outputDim];
  return width % 8 == 0 && width <= maxMergedWidth ? std::optional(layer)
                                                   : std::nullopt;
}

/// Joins weights' copies where the first of them is made. The backward pass
/// then reads its parts of the joined copy.
Value joinCopies(ArrayRef<Value> copies, int64_t dim) {
  Operation *first = copies.front().getDefiningOp();
  for (Value copy : copies)
    if (copy.getDefiningOp()->isBeforeInBlock(first))
      first = copy.getDefiningOp();
  nn::MathBuilder b(first);
  nn::Shape shape(nn::shapeOf(copies.front()));
  shape[dim] = 0;
  SmallVector<Value> parts;
  for (Value copy : copies) {
    Operation *read =
        b.clone(*copy.getDefiningOp()->getOperand(0).getDefiningOp());
    parts.push_back(b.cast(read->getResult(0), nn::elementTypeOf(copy)));
    shape[dim] += nn::shapeOf(copy)[dim];
  }
  Value whole = b.create<nn::ConcatOp>(nn::typeOf(copies.front()).clone(shape),
                                       parts, dim);
  replaceBySlices(b, copies, whole, dim);
  return whole;
}

void merge(ArrayRef<Layer> layers) {
  const Layer &first = layers.front();
  Value weight =
      joinCopies(llvm::map_to_vector(layers, std::mem_fn(&Layer::weight)),
                 first.outputDim);
  nn::MathBuilder b(first.op);
  Operation *merged = b.clone(*first.op);
  merged->setOperand(1, weight);
  if (first.bias)
    merged->setOperand(
        2,
        joinCopies(llvm::map_to_vector(layers, std::mem_fn(&Layer::bias)), 0));
  Value result = merged->getResult(0);
  nn::Shape shape(nn::shapeOf(result));
  shape.back() = nn::shapeOf(weight)[first.outputDim];
  result.setType(nn::typeOf(result).clone(shape));
  replaceBySlices(b,
                  llvm::map_to_vector(layers,
                                      [](const Layer &layer) -> Value {
                                        return layer.op->getResult(0);
                                      }),
                  result, std::ssize(shape) - 1);
}

void mergeMatmuls(FunctionOp function) {
  // By input, equation, type of result, section, and whether there is a bias.
  llvm::MapVector<std::tuple<Value, Attribute, Type, int, int>,
                  SmallVector<Layer>>
      groups;
  ValueSet taken;
  int section = 0;
  for (Operation &op : function.getOps()) {
    section += isa<SectionOp>(op) ? 1 : 0;
    // Only a weight's first use is merged, so that it has one copy.
    if (std::optional<Layer> layer = matchLayer(&op);
        layer && taken.insert(layer->weight).second &&
        (!layer->bias || taken.insert(layer->bias).second))
      groups[{op.getOperand(0), layer->equation,
              nn::elementTypeOf(op.getResult(0)), section, layer->bias ? 1 : 0}]
          .push_back(*layer);
  }
  for (const SmallVector<Layer> &layers : llvm::make_second_range(groups))
    if (layers.size() > 1)
      merge(layers);
}

struct MergeMatmuls : impl::MergeMatmulsBase<MergeMatmuls> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(), mergeMatmuls);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
