#include "Arithmetic.h"

#include "epl/Dialect/Fused/Ops.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Support/Random.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace epl::codegen {

using Builder = ImplicitLocOpBuilder;

static Value integer(Builder &b, Type type, int64_t value) {
  APInt bits = APInt(64, value).sextOrTrunc(type.getIntOrFloatBitWidth());
  return b.create<arith::ConstantOp>(b.getIntegerAttr(type, bits));
}

static Value number(Builder &b, Type type, double value) {
  if (isa<FloatType>(type))
    return b.create<arith::ConstantOp>(b.getFloatAttr(type, value));
  return integer(b, type, static_cast<int64_t>(value));
}

template <typename OnFloats, typename OnIntegers>
static Value either(Builder &b, Value lhs, Value rhs) {
  if (isa<FloatType>(lhs.getType()))
    return b.create<OnFloats>(lhs, rhs);
  return b.create<OnIntegers>(lhs, rhs);
}

static Value compare(Builder &b, nn::Predicate predicate, Value lhs,
                     Value rhs) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  constexpr std::pair<F, I> predicates[] = {{F::OEQ, I::eq},  {F::UNE, I::ne},
                                            {F::OLT, I::slt}, {F::OLE, I::sle},
                                            {F::OGT, I::sgt}, {F::OGE, I::sge}};
  auto [onFloats, onIntegers] = predicates[static_cast<size_t>(predicate)];
  if (isa<FloatType>(lhs.getType()))
    return b.create<arith::CmpFOp>(onFloats, lhs, rhs);
  return b.create<arith::CmpIOp>(onIntegers, lhs, rhs);
}

static Value select(Builder &b, Value condition, Value onTrue, Value onFalse) {
  return b.create<arith::SelectOp>(condition, onTrue, onFalse);
}

static Value negate(Builder &b, Value x) {
  if (isa<FloatType>(x.getType()))
    return b.create<arith::NegFOp>(x);
  return b.create<arith::SubIOp>(number(b, x.getType(), 0), x);
}

// The processor traps on a divisor of 0, and on the least integer over -1.
static Value divide(Builder &b, Value lhs, Value rhs) {
  Type type = lhs.getType();
  if (isa<FloatType>(type))
    return b.create<arith::DivFOp>(lhs, rhs);
  Value isZero = compare(b, nn::Predicate::EQ, rhs, number(b, type, 0));
  Value isMinusOne = compare(b, nn::Predicate::EQ, rhs, number(b, type, -1));
  Value traps = b.create<arith::OrIOp>(isZero, isMinusOne);
  Value safe = select(b, traps, number(b, type, 1), rhs);
  Value quotient = b.create<arith::DivSIOp>(lhs, safe);
  return select(b, traps, b.create<arith::MulIOp>(lhs, rhs), quotient);
}

static Value saturate(Builder &b, Value x, Type to) {
  double limit =
      std::ldexp(1, static_cast<int>(to.getIntOrFloatBitWidth()) - 1);
  Value result = b.create<arith::FPToSIOp>(to, x);
  Value high = compare(b, nn::Predicate::GE, x, number(b, x.getType(), limit));
  result = select(b, high, emitIdentity(b, nn::Reduction::Min, to), result);
  Value low = compare(b, nn::Predicate::LE, x, number(b, x.getType(), -limit));
  result = select(b, low, emitIdentity(b, nn::Reduction::Max, to), result);
  Value isNan = compare(b, nn::Predicate::NE, x, x);
  return select(b, isNan, number(b, to, 0), result);
}

static Value convert(Builder &b, Value x, Type to) {
  Type from = x.getType();
  if (from == to)
    return x;
  if (to.isInteger(1))
    return compare(b, nn::Predicate::NE, x, number(b, from, 0));
  if (from.isInteger(1)) {
    Value one = number(b, to, 1);
    return select(b, x, one, number(b, to, 0));
  }
  if (isa<FloatType>(from) && isa<FloatType>(to))
    return to.isF32() ? Value(b.create<arith::ExtFOp>(to, x))
                      : b.create<arith::TruncFOp>(to, x);
  if (isa<FloatType>(from))
    return saturate(b, x, to);
  if (isa<FloatType>(to))
    return b.create<arith::SIToFPOp>(to, x);
  if (to.getIntOrFloatBitWidth() > from.getIntOrFloatBitWidth())
    return b.create<arith::ExtSIOp>(to, x);
  return b.create<arith::TruncIOp>(to, x);
}

/// random::uniformAt.
static Value uniformAt(Builder &b, Value key, Value position) {
  auto shift = [&](Value x, int64_t bits) -> Value {
    return b.create<arith::ShRUIOp>(x, integer(b, x.getType(), bits));
  };
  auto stir = [&](Value x, int64_t bits) -> Value {
    return b.create<arith::XOrIOp>(x, shift(x, bits));
  };
  auto times = [&](Value x, uint32_t factor) -> Value {
    return b.create<arith::MulIOp>(x, integer(b, x.getType(), factor));
  };
  auto mix = [&](Value x) {
    x = times(stir(x, 16), random::mixFactor1);
    return stir(times(stir(x, 13), random::mixFactor2), 16);
  };
  // Narrowing first keeps the whole hash in 32-bit lanes.
  auto half = [&](int64_t from) -> Value {
    Value own = convert(b, shift(position, from), b.getI32Type());
    return b.create<arith::XOrIOp>(
        own, convert(b, shift(key, from), b.getI32Type()));
  };
  Value low = mix(half(0));
  Value bits = mix(b.create<arith::AddIOp>(low, half(32)));
  Value steps = convert(b, shift(bits, 8), b.getF32Type());
  return b.create<arith::MulFOp>(steps, number(b, b.getF32Type(), 0x1p-24));
}

namespace {

/// Rounds to an 8-bit format with the arithmetic of f32, which every target
/// has: adding a large power of two pushes the unwanted bits out.
class Fp8Rounding {
public:
  Fp8Rounding(Builder &b, Type format, Value x, Value scale)
      : b(b), x(x), scale(scale) {
    const llvm::fltSemantics &semantics =
        cast<FloatType>(format).getFloatSemantics();
    droppedBits = 24 - static_cast<int>(APFloat::semanticsPrecision(semantics));
    minExponent = (127 + APFloat::semanticsMinExponent(semantics)) << 23;
    // A power of two is inverted by negating its exponent.
    Value inverse = real(b.create<arith::SubIOp>(word(254 << 23), bits(scale)));
    magnitude = b.create<arith::MinimumFOp>(
        b.create<math::AbsFOp>(b.create<arith::MulFOp>(x, inverse)),
        number(b, x.getType(),
               APFloat::getLargest(semantics).convertToDouble()));
    exponent = b.create<arith::MaxSIOp>(
        b.create<arith::AndIOp>(bits(magnitude), word(255 << 23)),
        word(minExponent));
    shifter = real(b.create<arith::AddIOp>(exponent, word(droppedBits << 23)));
    shifted = b.create<arith::AddFOp>(magnitude, shifter);
    sign = b.create<arith::AndIOp>(bits(x), word(INT32_MIN));
  }

  Value quantized() {
    Value rounded = b.create<arith::MulFOp>(
        b.create<arith::SubFOp>(shifted, shifter), scale);
    return select(
        b, compare(b, nn::Predicate::EQ, scale, number(b, x.getType(), 0)), x,
        real(b.create<arith::OrIOp>(bits(rounded), sign)));
  }

  Value encoded() {
    // A normal number's leading one carries into the exponent.
    Value code = b.create<arith::AddIOp>(
        b.create<arith::SubIOp>(bits(shifted), bits(shifter)),
        b.create<arith::ShRUIOp>(
            b.create<arith::SubIOp>(exponent, word(minExponent)),
            word(droppedBits)));
    code = select(b, compare(b, nn::Predicate::NE, x, x), word(0x7F), code);
    return b.create<arith::TruncIOp>(
        b.getI8Type(),
        b.create<arith::OrIOp>(code, b.create<arith::ShRUIOp>(sign, word(24))));
  }

private:
  Value word(int64_t value) { return integer(b, b.getI32Type(), value); }
  Value bits(Value value) {
    return b.create<arith::BitcastOp>(b.getI32Type(), value);
  }
  Value real(Value value) {
    return b.create<arith::BitcastOp>(b.getF32Type(), value);
  }

  Builder &b;
  Value x, scale, magnitude, exponent, shifter, shifted, sign;
  int droppedBits = 0, minExponent = 0;
};

} // namespace

Value emitElement(Builder &b, Operation *op, ValueRange operands) {
  using namespace arith;
  Value x = operands.front(), y = operands.back();
  Type type = nn::elementTypeOf(op->getResult(0));
  // clang-format off
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](nn::AddOp) { return either<AddFOp, AddIOp>(b, x, y); })
      .Case([&](nn::SubOp) { return either<SubFOp, SubIOp>(b, x, y); })
      .Case([&](nn::MulOp) { return either<MulFOp, MulIOp>(b, x, y); })
      .Case([&](nn::MaxOp) { return either<MaximumFOp, MaxSIOp>(b, x, y); })
      .Case([&](nn::MinOp) { return either<MinimumFOp, MinSIOp>(b, x, y); })
      .Case([&](nn::DivOp) { return divide(b, x, y); })
      .Case([&](nn::NegOp) { return negate(b, x); })
      .Case([&](nn::AndOp) { return b.create<AndIOp>(x, y); })
      .Case([&](nn::OrOp) { return b.create<OrIOp>(x, y); })
      .Case([&](nn::XorOp) { return b.create<XOrIOp>(x, y); })
      .Case([&](nn::NotOp) { return b.create<XOrIOp>(x, integer(b, type, -1)); })
      .Case([&](nn::PowOp) { return b.create<math::PowFOp>(x, y); })
      .Case([&](nn::ExpOp) { return b.create<math::ExpOp>(x); })
      .Case([&](nn::Expm1Op) { return b.create<math::ExpM1Op>(x); })
      .Case([&](nn::LogOp) { return b.create<math::LogOp>(x); })
      .Case([&](nn::Log1pOp) { return b.create<math::Log1pOp>(x); })
      .Case([&](nn::SqrtOp) { return b.create<math::SqrtOp>(x); })
      .Case([&](nn::TanhOp) { return b.create<math::TanhOp>(x); })
      .Case([&](nn::ErfOp) { return b.create<math::ErfOp>(x); })
      .Case([&](nn::SinOp) { return b.create<math::SinOp>(x); })
      .Case([&](nn::CosOp) { return b.create<math::CosOp>(x); })
      .Case([&](nn::AtanOp) { return b.create<math::AtanOp>(x); })
      .Case([&](nn::FloorOp) { return b.create<math::FloorOp>(x); })
      .Case([&](nn::RoundOp) { return b.create<math::RoundEvenOp>(x); })
      .Case([&](nn::CompareOp op) { return compare(b, op.getPredicate(), x, y); })
      .Case([&](nn::SelectOp) { return select(b, x, operands[1], y); })
      .Case([&](nn::CastOp) { return convert(b, x, type); })
      .Case([&](nn::RandomOp) { return uniformAt(b, x, y); })
      .Case([&](nn::QuantizeOp op) { return Fp8Rounding(b, op.getFormat(), x, y).quantized(); })
      .Case([&](fused::EncodeOp op) { return Fp8Rounding(b, op.getFormat(), x, y).encoded(); })
      // clang-format on
      .Case([&](nn::AbsOp) -> Value {
        if (isa<FloatType>(type))
          return b.create<math::AbsFOp>(x);
        return b.create<MaxSIOp>(x, negate(b, x));
      })
      .Case([&](nn::ReluOp) {
        Value zero = number(b, type, 0);
        return select(b, compare(b, nn::Predicate::LT, x, zero), zero, x);
      })
      .Case([&](nn::SigmoidOp) {
        Value one = number(b, type, 1);
        Value odds = b.create<math::ExpOp>(negate(b, x));
        return divide(b, one, b.create<AddFOp>(one, odds));
      });
}

Value emitCombine(Builder &b, nn::Reduction kind, Value total, Value term) {
  if (kind == nn::Reduction::Max)
    return either<arith::MaximumFOp, arith::MaxSIOp>(b, total, term);
  if (kind == nn::Reduction::Min)
    return either<arith::MinimumFOp, arith::MinSIOp>(b, total, term);
  if (!isa<FloatType>(total.getType()))
    return b.create<arith::AddIOp>(total, term);
  return b.create<arith::AddFOp>(total, term, arith::FastMathFlags::reassoc);
}

Value emitIdentity(Builder &b, nn::Reduction kind, Type type) {
  return b.create<arith::ConstantOp>(nn::identityOf(kind, type));
}

} // namespace epl::codegen
