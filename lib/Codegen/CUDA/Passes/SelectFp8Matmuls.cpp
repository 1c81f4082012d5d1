// Hands a matmul's quantized operands to cuBLASLt in 8 bits. A matmul that it
// cannot take keeps its bf16 operands, which hold the same numbers.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SELECTFP8MATMULS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// The value of which this one only moves or converts elements, without loss.
Value originOf(Value value) {
  for (Operation *op = value.getDefiningOp(); op->getNumOperands() == 1;
       op = value.getDefiningOp()) {
    Type source = nn::elementTypeOf(op->getOperand(0));
    bool isExact = isa<nn::CastOp>(op) && (source.isF32() || source.isBF16());
    if (nn::rankOf(value) == 0 || !(isMovement(op) || isExact))
      break;
    value = op->getOperand(0);
  }
  return value;
}

nn::QuantizeOp quantizerOf(Value operand) {
  auto quantize = originOf(operand).getDefiningOp<nn::QuantizeOp>();
  return quantize && nn::elementTypeOf(operand).isBF16() &&
                 nn::rankOf(originOf(quantize.getScale())) == 0
             ? quantize
             : nn::QuantizeOp();
}

/// One matmul, each of whose three sizes is a multiple of 16.
bool hasAlignedSizes(nn::ContractOp op) {
  auto [lhs, rhs, result] = op.getLetters();
  int64_t rows = 1, summed = 1;
  for (auto [letter, size] : llvm::zip(lhs, nn::shapeOf(op.getLhs()))) {
    if (rhs.contains(letter) && result.contains(letter))
      return false;
    (result.contains(letter) ? rows : summed) *= size;
  }
  return rows % 16 == 0 && summed % 16 == 0 && nn::countOf(op) / rows % 16 == 0;
}

bool suitsFp8(nn::ContractOp op) {
  nn::QuantizeOp lhs = quantizerOf(op.getLhs()), rhs = quantizerOf(op.getRhs());
  return lhs && rhs && hasAlignedSizes(op) &&
         (isa<Float8E4M3FNType>(lhs.getFormat()) ||
          isa<Float8E4M3FNType>(rhs.getFormat()));
}

class Fp8Encoder {
public:
  void select(nn::ContractOp op) {
    Value lhs = encode(op.getLhs()), rhs = encode(op.getRhs());
    op.replaceAllUsesWith(nn::MathBuilder(op)
                              .create<fused::Fp8MatmulOp>(
                                  op.getType(), op.getEquation(), lhs, rhs,
                                  scaleOf(op.getLhs()), scaleOf(op.getRhs()))
                              .getResult());
  }

private:
  static Value scaleOf(Value operand) {
    return originOf(quantizerOf(operand).getScale());
  }

  /// Right after the operand is made, so that only the bytes are kept.
  Value encode(Value operand) {
    Value &bytes = encoded[operand];
    if (bytes)
      return bytes;
    nn::QuantizeOp quantize = quantizerOf(operand);
    nn::BuilderAfter b(operand);
    Value input =
        operand.getDefiningOp()->getOperand(0) == quantize.getResult() &&
                isRounding(operand.getDefiningOp())
            ? Value(quantize.getInput())
            : b.cast(operand, b.getF32Type());
    return bytes = b.create<fused::EncodeOp>(
               nn::typeOf(operand).clone(b.getI8Type()), quantize.getFormat(),
               input, b.broadcast(scaleOf(operand), nn::shapeOf(operand), {}));
  }

  DenseMap<Value, Value> encoded;
};

void selectFp8Matmuls(ModelOp model) {
  auto steps =
      llvm::filter_to_vector(model.getOps<FunctionOp>(), [](FunctionOp each) {
        return each.getPurpose() == Purpose::Train;
      });
  if (llvm::none_of(steps, [](FunctionOp step) {
        return llvm::any_of(step.getOps<nn::ContractOp>(), suitsFp8);
      }))
    return;
  // All stages have the same functions.
  for (FunctionOp step : steps) {
    cast<FunctionOp>(OpBuilder::atBlockEnd(step->getBlock()).clone(*step))
        .setPurpose(Purpose::Calibrate);
    Fp8Encoder encoder;
    for (auto op :
         llvm::filter_to_vector(step.getOps<nn::ContractOp>(), suitsFp8))
      encoder.select(op);
    eraseUnused(step);
  }
}

struct SelectFp8Matmuls : impl::SelectFp8MatmulsBase<SelectFp8Matmuls> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<ModelOp>(), selectFp8Matmuls);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
