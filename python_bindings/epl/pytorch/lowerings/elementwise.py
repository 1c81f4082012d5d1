"""Arithmetic, comparisons and logic, with PyTorch's type promotion and its gradients at the corners."""

import math
from collections.abc import Callable
from functools import partial

from ...graph.arithmetic import Operand, add, binary, cast, compare, detach, div, mul, select, sub, unary
from ...graph.value import Scalar, Type, Value
from .registry import lowers
from .remainders import floor_quotient, remainder


def _promoted(name: str, out: Type, a: Operand, b: Operand) -> Value:
    if out.element == "i1":
        name = {"add": "or", "max": "or", "mul": "and", "min": "and"}.get(name, name)
    return binary(name, cast(a, out.element), cast(b, out.element))


def _unary(name: str, out: Type, x: Value) -> Value:
    return unary(name, cast(x, out.element))


def _of_floats(formula: Callable[[Value], Value], out: Type, x: Value) -> Value:
    return formula(cast(x, "f32"))


def _rounded(formula: Callable[[Value], Value], out: Type, x: Value) -> Value:
    return formula(x) if x.element == "f32" else x


def _compared(predicate: str, out: Type, a: Operand, b: Operand) -> Value:
    return compare(predicate, a, b)


def _ceil(x: Value) -> Value:
    return unary("neg", unary("floor", unary("neg", x)))


def _trunc(x: Value) -> Value:
    return select(compare("lt", x, 0), _ceil(x), unary("floor", x))


def _logarithm(base: int, x: Value) -> Value:
    """Exact at the powers of the base, so that `floor` and `ceil` of it are."""
    quotient = div(unary("log", x), math.log(base))
    whole = unary("round", detach(quotient))
    is_power = binary("and", compare("eq", binary("pow", base, whole), x), compare("lt", unary("abs", whole), math.inf))
    return add(quotient, select(is_power, sub(whole, detach(quotient)), 0))


def _register_families() -> None:
    for name in ("neg", "abs", "tanh", "sigmoid", "erf", "sin", "cos", "exp", "expm1", "log", "log1p", "sqrt"):
        lowers(name)(partial(_unary, name))
    lowers("bitwise_not logical_not")(partial(_unary, "not"))
    for name in ("and", "or", "xor"):
        forms = f"logical_{name} bitwise_{name}.Tensor bitwise_{name}.Scalar bitwise_{name}.Scalar_Tensor"
        lowers(f"{forms} __{name}__.Tensor __{name}__.Scalar")(partial(_promoted, name))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        lowers(f"{name}.Tensor {name}.Scalar")(partial(_compared, name))
    for name, forms in {"mul": "mul.Tensor mul.Scalar", "max": "maximum", "min": "minimum"}.items():
        lowers(forms)(partial(_promoted, name))
    roundings: dict[str, Callable[[Value], Value]] = {
        "floor": partial(unary, "floor"),
        "round": partial(unary, "round"),
        "ceil": _ceil,
        "trunc": _trunc,
    }
    for name, rounding in roundings.items():
        lowers(name)(partial(_rounded, rounding))
    formulas: dict[str, Callable[[Value], Value]] = {
        "reciprocal": lambda x: div(1, x),
        "rsqrt": lambda x: div(1, unary("sqrt", x)),
        "exp2": lambda x: binary("pow", 2, x),
        "log2": partial(_logarithm, 2),
        "log10": partial(_logarithm, 10),
        "tan": lambda x: div(unary("sin", x), unary("cos", x)),
        "sinh": lambda x: mul(sub(unary("expm1", x), unary("expm1", unary("neg", x))), 0.5),
        "cosh": lambda x: mul(add(unary("exp", x), unary("exp", unary("neg", x))), 0.5),
        "atanh": lambda x: mul(sub(unary("log1p", x), unary("log1p", unary("neg", x))), 0.5),
        "isnan": lambda x: compare("ne", x, x),
        "isinf": lambda x: compare("eq", unary("abs", x), math.inf),
        "isfinite": lambda x: compare("lt", unary("abs", x), math.inf),
    }
    for name, formula in formulas.items():
        lowers(name)(partial(_of_floats, formula))


_register_families()


@lowers("add.Tensor add.Scalar")
def _add(out: Type, a: Operand, b: Operand, alpha: Scalar) -> Value:
    return _promoted("add", out, a, _promoted("mul", out, b, alpha))


@lowers("sub.Tensor sub.Scalar")
def _sub(out: Type, a: Operand, b: Operand, alpha: Scalar) -> Value:
    return _promoted("sub", out, a, _promoted("mul", out, b, alpha))


@lowers("rsub.Tensor rsub.Scalar")
def _rsub(out: Type, a: Operand, b: Operand, alpha: Scalar) -> Value:
    return _sub(out, b, a, alpha)


def _rounded_up(a: Value, b: Value, quotient: Value) -> Value:
    """Where an integer quotient, rounded towards zero, is above the true one."""
    inexact = compare("ne", mul(quotient, b), a)
    return binary("and", inexact, binary("xor", compare("lt", a, 0), compare("lt", b, 0)))


@lowers("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def divide(out: Type, a: Operand, b: Operand, rounding: str | None = None) -> Value:
    a, b = cast(a, out.element), cast(b, out.element)
    quotient = div(a, b)
    if out.element == "f32" and rounding:
        return floor_quotient(a, b) if rounding == "floor" else _trunc(quotient)
    return sub(quotient, cast(_rounded_up(a, b, quotient), out.element)) if rounding == "floor" else quotient


lowers("floor_divide floor_divide.Scalar")(partial(divide, rounding="floor"))


def _remainder(rounding: str, out: Type, a: Operand, b: Operand) -> Value:
    if out.element == "f32":
        return remainder(cast(a, "f32"), cast(b, "f32"), follows_divisor=rounding == "floor")
    return _promoted("sub", out, a, _promoted("mul", out, divide(out, a, b, rounding), b))


lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(partial(_remainder, "floor"))
lowers("fmod.Tensor fmod.Scalar")(partial(_remainder, "trunc"))


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _pow(out: Type, base: Operand, exponent: Operand) -> Value:
    if out.element == "f32":
        return _promoted("pow", out, base, exponent)
    result, square = cast(1, out.element), cast(base, out.element)
    # By squaring. Any base beyond 1 overflows before the exponent's seventh bit.
    for bit in range(6 if isinstance(exponent, Value) else int(exponent).bit_length()):
        if isinstance(exponent, Value):
            result = select(compare("ne", binary("and", exponent, 1 << bit), 0), mul(result, square), result)
        elif int(exponent) >> bit & 1:
            result = mul(result, square)
        square = mul(square, square)
    if isinstance(exponent, Value):
        return select(binary("and", compare("lt", exponent, 0), compare("ne", mul(base, base), 1)), 0, result)
    return result


def _shift(left: bool, out: Type, x: Operand, bits: Operand) -> Value:
    x, bits = cast(x, out.element), cast(bits, out.element)
    # In two halves, since a power of two that fills the type is negative.
    for half in (div(bits, 2), sub(bits, div(bits, 2))):
        factor = _pow(out, 2, half)
        x = mul(x, factor) if left else divide(out, x, factor, "floor")
    return x


for _side, _operator in (("left", "__lshift__"), ("right", "__rshift__")):
    _forms = f"bitwise_{_side}_shift.Tensor bitwise_{_side}_shift.Tensor_Scalar {_operator}.Tensor {_operator}.Scalar"
    lowers(_forms)(partial(_shift, _side == "left"))


@lowers("sign sgn")
def _sign(out: Type, x: Value) -> Value:
    return select(compare("gt", x, 0), 1, select(compare("lt", x, 0), -1, 0))


@lowers("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def _where(out: Type, mask: Value, a: Operand, b: Operand) -> Value:
    return select(cast(mask, "i1"), cast(a, out.element), cast(b, out.element))


@lowers("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(out: Type, x: Value, mask: Value, fill: Operand) -> Value:
    return _where(out, mask, fill, x)


@lowers("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def _clamp(out: Type, x: Value, low: Operand | None, high: Operand | None = None) -> Value:
    """At a bound the whole gradient goes to `x`, where a maximum would halve it."""
    x = cast(x, out.element)
    for predicate, bound in (("lt", low), ("gt", high)):
        if bound is not None:
            exceeds = compare(predicate, x, bound)
            if isinstance(bound, Value) and bound.element == "f32" and bound.fill is None:
                exceeds = binary("or", exceeds, compare("ne", bound, bound))
            x = select(exceeds, cast(bound, out.element), x)
    return x


@lowers("clamp_max clamp_max.Tensor")
def _clamp_max(out: Type, x: Value, high: Operand) -> Value:
    return _clamp(out, x, None, high)


@lowers("logaddexp")
def logaddexp(out: Type, a: Value, b: Value) -> Value:
    """One comparison chooses both terms, so that a tie gives each half of the gradient."""
    is_first = compare("gt", a, b)
    large, small = select(is_first, a, b), select(is_first, b, a)
    is_infinite = binary("and", compare("eq", unary("abs", large), math.inf), compare("eq", small, small))
    return add(large, unary("log1p", unary("exp", select(is_infinite, -math.inf, sub(small, large)))))


@lowers("round.decimals")
def _round_decimals(out: Type, x: Value, decimals: int) -> Value:
    return div(unary("round", mul(x, 10.0**decimals)), 10.0**decimals) if x.element == "f32" else x


@lowers("xlogy.Tensor")
def _xlogy(out: Type, x: Operand, y: Operand) -> Value:
    x, y = cast(x, "f32"), cast(y, "f32")
    undefined = binary("and", compare("eq", x, 0), binary("or", compare("le", y, 0), compare("eq", y, math.inf)))
    return mul(x, unary("log", select(undefined, 1, y)))


@lowers("_to_copy to.dtype to.dtype_layout to.device to.other type_as prims.convert_element_type")
@lowers("clone contiguous alias detach lift_fresh lift_fresh_copy resolve_conj resolve_neg positive prims.view_of")
def _same(out: Type, x: Value, *options: object) -> Value:
    """The dispatcher makes the cast, and stops the gradient of `detach`."""
    return x


@lowers("copy fill.Scalar fill.Tensor")
def _copy(out: Type, target: Value, source: Operand) -> Value:
    return cast(source, out.element)
