// Arithmetic, logic, casts and activations.

#include "Converter.h"

#include <cmath>

namespace epl::onnx {
namespace {

using enum Predicate;

template <typename Op>
Results unaryRule(const Call &call) {
  return unary<Op>(call[0]);
}

/// Also for the operations that take any number of inputs.
template <typename Op>
Results foldRule(const Call &call) {
  Tensor result = call[0];
  for (size_t i = 1; i < call.node.inputs.size(); ++i)
    result = binary<Op>(result, call[i]);
  return result;
}

template <Predicate predicate>
Results compareRule(const Call &call) {
  return compare(predicate, call[0], call[1]);
}

Tensor ceil(Tensor x) { return -unary<nn::FloorOp>(-x); }

Results modulo(const Call &call) {
  Tensor a = call[0], b = call[1], quotient = a / b;
  if (a.isFloat())
    quotient = select(compare(LT, quotient, 0), ceil(quotient),
                      unary<nn::FloorOp>(quotient));
  Tensor rest = select(compare(EQ, quotient, 0), a, a - quotient * b);
  if (call.integer("fmod", 0) != 0)
    return rest;
  Tensor differs = binary<nn::XorOp>(compare(LT, rest, 0), compare(LT, b, 0));
  return select(binary<nn::AndOp>(differs, compare(NE, rest, 0)), rest + b,
                rest);
}

Results power(const Call &call) {
  Tensor base = call[0];
  Tensor result =
      binary<nn::PowOp>(cast(base, Element::F32), cast(call[1], Element::F32));
  return base.isFloat() ? result
                        : cast(unary<nn::RoundOp>(result), base.element());
}

Results castTo(const Call &call) {
  auto [element, bytes, isSigned] = decodeElement(call.integer("to"));
  Tensor x = cast(call[0], element);
  if (element == Element::F32 || bytes == byteWidth(element))
    return x;
  // A narrow integer wraps around as it would in its own type.
  double range = std::ldexp(1, 8 * bytes), least = isSigned ? -range / 2 : 0;
  return binary<nn::AndOp>(x - least, range - 1) + least;
}

Results isInfinite(const Call &call) {
  auto is = [&](llvm::StringRef flag, double value) {
    return compare(EQ, call[0], call.integer(flag, 1) != 0 ? value : NAN);
  };
  return binary<nn::OrOp>(is("detect_positive", HUGE_VAL),
                          is("detect_negative", -HUGE_VAL));
}

Results clip(const Call &call) {
  Tensor low = call.optional(1), high = call.optional(2);
  return clamp(call[0], low ? Operand(low) : -HUGE_VAL,
               high ? Operand(high) : HUGE_VAL);
}

Tensor elu(Tensor x, double alpha, double inputScale = 1) {
  Tensor positive = compare(GT, x, 0);
  return select(positive, x,
                unary<nn::Expm1Op>(select(positive, 0, x) * inputScale) *
                    alpha);
}

Tensor leaky(Tensor x, Operand slope) {
  return select(compare(GT, x, 0), x, x * slope);
}

Tensor sinh(Tensor x) {
  return (unary<nn::Expm1Op>(x) - unary<nn::Expm1Op>(-x)) * 0.5;
}

Results shrink(const Call &call) {
  Tensor x = call[0];
  double bias = call.real("bias", 0), limit = call.real("lambd", 0.5);
  return select(compare(LT, x, -limit), x + bias,
                select(compare(GT, x, limit), x - bias, 0));
}

void addActivations(Rules &rules) {
  rules["Relu"] = [](const Call &call) {
    return call[0].isFloat() ? unary<nn::ReluOp>(call[0])
                             : binary<nn::MaxOp>(call[0], 0);
  };
  rules["Gelu"] = [](const Call &call) {
    return call.emitter.make<nn::GeluOp>(
        call[0].shape(), Element::F32, call[0].value,
        call.choice("approximate", {"none", "tanh"}) == "tanh");
  };
  rules["LeakyRelu"] = [](const Call &call) {
    return leaky(call[0], call.real("alpha", 0.01));
  };
  rules["PRelu"] = [](const Call &call) { return leaky(call[0], call[1]); };
  rules["Elu"] = [](const Call &call) {
    return elu(call[0], call.real("alpha", 1));
  };
  rules["Celu"] = [](const Call &call) {
    return elu(call[0], call.real("alpha", 1), 1 / call.real("alpha", 1));
  };
  rules["Selu"] = [](const Call &call) {
    return elu(call[0], call.real("alpha", 1.6732632423543772)) *
           call.real("gamma", 1.0507009873554805);
  };
  rules["HardSigmoid"] = [](const Call &call) {
    return clamp(call[0] * call.real("alpha", 0.2) + call.real("beta", 0.5), 0,
                 1);
  };
  rules["HardSwish"] = [](const Call &call) {
    return call[0] * clamp(call[0] / 6 + 0.5, 0, 1);
  };
  rules["Swish"] = [](const Call &call) {
    return call[0] * unary<nn::SigmoidOp>(call[0] * call.real("alpha", 1));
  };
  rules["Mish"] = [](const Call &call) {
    return call[0] * unary<nn::TanhOp>(softplus(call[0]));
  };
  rules["Softplus"] = [](const Call &call) { return softplus(call[0]); };
  rules["Softsign"] = [](const Call &call) {
    return call[0] / (unary<nn::AbsOp>(call[0]) + 1);
  };
  rules["ThresholdedRelu"] = [](const Call &call) {
    return select(compare(GT, call[0], call.real("alpha", 1)), call[0], 0);
  };
}

void addFormulas(Rules &rules) {
  rules["Ceil"] = [](const Call &call) { return ceil(call[0]); };
  rules["Reciprocal"] = [](const Call &call) { return 1 / call[0]; };
  rules["Sign"] = [](const Call &call) {
    Tensor x = call[0];
    return cast(compare(GT, x, 0), x.element()) -
           cast(compare(LT, x, 0), x.element());
  };
  rules["Tan"] = [](const Call &call) {
    return unary<nn::SinOp>(call[0]) / unary<nn::CosOp>(call[0]);
  };
  rules["Sinh"] = [](const Call &call) { return sinh(call[0]); };
  rules["Cosh"] = [](const Call &call) {
    return (unary<nn::ExpOp>(call[0]) + unary<nn::ExpOp>(-call[0])) * 0.5;
  };
  rules["Atanh"] = [](const Call &call) {
    return (unary<nn::Log1pOp>(call[0]) - unary<nn::Log1pOp>(-call[0])) * 0.5;
  };
  rules["Mean"] = [](const Call &call) {
    return foldRule<nn::AddOp>(call).front() /
           static_cast<double>(call.node.inputs.size());
  };
  rules["IsNaN"] = [](const Call &call) {
    return compare(NE, call[0], call[0]);
  };
  rules["Where"] = [](const Call &call) {
    return select(call[0], call[1], call[2]);
  };
  rules["CastLike"] = [](const Call &call) {
    return cast(call[0], call[1].element());
  };
  rules["Identity"] = [](const Call &call) { return call[0]; };
}

} // namespace

void addElementwiseRules(Rules &rules) {
  rules.insert({{"Abs", unaryRule<nn::AbsOp>},
                {"Add", foldRule<nn::AddOp>},
                {"And", foldRule<nn::AndOp>},
                {"BitwiseAnd", foldRule<nn::AndOp>},
                {"BitwiseNot", unaryRule<nn::NotOp>},
                {"BitwiseOr", foldRule<nn::OrOp>},
                {"BitwiseXor", foldRule<nn::XorOp>},
                {"Cast", castTo},
                {"Clip", clip},
                {"Cos", unaryRule<nn::CosOp>},
                {"Div", foldRule<nn::DivOp>},
                {"Equal", compareRule<EQ>},
                {"Erf", unaryRule<nn::ErfOp>},
                {"Exp", unaryRule<nn::ExpOp>},
                {"Expm1", unaryRule<nn::Expm1Op>},
                {"Floor", unaryRule<nn::FloorOp>},
                {"Greater", compareRule<GT>},
                {"GreaterOrEqual", compareRule<GE>},
                {"IsInf", isInfinite},
                {"Less", compareRule<LT>},
                {"LessOrEqual", compareRule<LE>},
                {"Log", unaryRule<nn::LogOp>},
                {"Log1p", unaryRule<nn::Log1pOp>},
                {"Max", foldRule<nn::MaxOp>},
                {"Min", foldRule<nn::MinOp>},
                {"Mod", modulo},
                {"Mul", foldRule<nn::MulOp>},
                {"Neg", unaryRule<nn::NegOp>},
                {"Not", unaryRule<nn::NotOp>},
                {"Or", foldRule<nn::OrOp>},
                {"Pow", power},
                {"Round", unaryRule<nn::RoundOp>},
                {"Shrink", shrink},
                {"Sigmoid", unaryRule<nn::SigmoidOp>},
                {"Sin", unaryRule<nn::SinOp>},
                {"Sqrt", unaryRule<nn::SqrtOp>},
                {"Sub", foldRule<nn::SubOp>},
                {"Sum", foldRule<nn::AddOp>},
                {"Tanh", unaryRule<nn::TanhOp>},
                {"Xor", foldRule<nn::XorOp>}});
  addActivations(rules);
  addFormulas(rules);
}

} // namespace epl::onnx
