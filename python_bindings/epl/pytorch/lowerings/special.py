"""Functions that `nn` lacks, from series. Each states its derivative, so that no series is differentiated."""

import math
from collections.abc import Sequence
from functools import partial

from ...graph.arithmetic import Operand, add, binary, cast, compare, detach, div, mul, select, sub, unary
from ...graph.value import Type, Value
from .registry import lowers


def _is_finite(x: Value) -> Value:
    return compare("lt", unary("abs", x), math.inf)


def with_slopes(result: Value, *slopes: tuple[Value, Value]) -> Value:
    """Gives `result` these derivatives, each a variable and the slope along it. An infinite slope counts as 0."""
    result = detach(result)
    for x, slope in slopes:
        if x.node.differentiable:
            change = select(_is_finite(x), sub(x, detach(x)), 0)
            result = add(result, mul(change, detach(select(_is_finite(slope), slope, 0))))
    return result


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = cast(coefficients[-1], "f32")
    for coefficient in reversed(coefficients[:-1]):
        result = add(mul(result, x), coefficient)
    return result


def _is_negative(x: Value) -> Value:
    """True for -0 as well."""
    return binary("or", compare("lt", x, 0), compare("lt", div(1.0, x), 0))


def _with_sign_of(sign: Value, magnitude: Value) -> Value:
    return select(_is_negative(sign), unary("neg", magnitude), magnitude)


def _angle(y: Value, x: Value) -> Value:
    across, up = unary("abs", x), unary("abs", y)
    small, large = binary("min", across, up), binary("max", across, up)
    tangent = select(compare("eq", large, 0), 0, select(compare("eq", small, large), 1, div(small, large)))
    # Two halvings of the angle leave a tangent below 0.2, where six terms of the series are exact in float32.
    for _ in range(2):
        tangent = div(tangent, add(unary("sqrt", add(mul(tangent, tangent), 1)), 1))
    angle = mul(tangent, _polynomial(mul(tangent, tangent), [4 * (-1) ** k / (2 * k + 1) for k in range(6)]))
    angle = select(compare("gt", up, across), sub(math.pi / 2, angle), angle)
    return _with_sign_of(y, select(_is_negative(x), sub(math.pi, angle), angle))


@lowers("atan2")
def _atan2(out: Type, y: Value, x: Value) -> Value:
    y, x = cast(y, "f32"), cast(x, "f32")
    square = add(mul(x, x), mul(y, y))
    return with_slopes(_angle(y, x), (y, div(x, square)), (x, div(unary("neg", y), square)))


lowers("atan")(lambda out, x: unary("atan", cast(x, "f32")))


def _arc(of_sine: bool, out: Type, x: Value) -> Value:
    x = cast(x, "f32")
    other = unary("sqrt", mul(sub(1, x), add(x, 1)))
    return with_slopes(_angle(x, other) if of_sine else _angle(other, x), (x, div(1 if of_sine else -1, other)))


lowers("asin")(partial(_arc, True))
lowers("acos")(partial(_arc, False))

# Beyond this, x * x + 1 is x * x.
_LARGE = 1e9


def _log_of_twice(x: Value) -> Value:
    return add(unary("log", x), math.log(2))


@lowers("asinh")
def _asinh(out: Type, x: Value) -> Value:
    x = cast(x, "f32")
    size, root = unary("abs", x), unary("sqrt", add(mul(x, x), 1))
    near = unary("log1p", add(size, div(mul(x, x), add(root, 1))))
    return with_slopes(
        _with_sign_of(x, select(compare("gt", size, _LARGE), _log_of_twice(size), near)), (x, div(1, root))
    )


@lowers("acosh")
def _acosh(out: Type, x: Value) -> Value:
    x = cast(x, "f32")
    root = unary("sqrt", mul(sub(x, 1), add(x, 1)))
    near = unary("log1p", add(sub(x, 1), root))
    result = select(compare("gt", x, _LARGE), _log_of_twice(x), select(compare("lt", x, 1), math.nan, near))
    return with_slopes(result, (x, div(1, root)))


@lowers("hypot")
def _hypot(out: Type, a: Value, b: Value) -> Value:
    large = binary("max", unary("abs", a), unary("abs", b))
    unit = select(binary("and", compare("gt", large, 0), _is_finite(large)), large, 1)
    length = mul(unary("sqrt", add(binary("pow", div(a, unit), 2), binary("pow", div(b, unit), 2))), unit)
    is_infinite = binary("or", compare("eq", unary("abs", a), math.inf), compare("eq", unary("abs", b), math.inf))
    return with_slopes(select(is_infinite, math.inf, length), (a, div(a, length)), (b, div(b, length)))


# Of log(erfc(z) / t) + z * z in t = 1 / (1 + z / 2), from Press and others' Numerical Recipes; within 1.2e-7.
_ERFC = (
    -1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806,
    0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277,
)  # fmt: skip


@lowers("erfc")
def _erfc(out: Type, x: Value) -> Value:
    """`1 - erf(x)` has no digits left beyond 4."""
    x = cast(x, "f32")
    t, bell = div(1, add(mul(x, 0.5), 1)), unary("exp", unary("neg", mul(x, x)))
    tail = mul(mul(t, bell), unary("exp", _polynomial(t, _ERFC)))
    result = select(compare("gt", x, 0.5), tail, sub(1, unary("erf", x)))
    return with_slopes(result, (x, mul(bell, -2 / math.sqrt(math.pi))))


@lowers("sinc")
def _sinc(out: Type, x: Value) -> Value:
    is_zero = compare("eq", x, 0)
    angle = mul(select(is_zero, 1.0, x), math.pi)
    return select(is_zero, 1.0, div(unary("sin", angle), angle))


@lowers("signbit")
def _signbit(out: Type, x: Value) -> Value:
    return _is_negative(cast(x, "f32"))


@lowers("copysign.Tensor copysign.Scalar")
def _copysign(out: Type, x: Value, sign: Operand) -> Value:
    return _with_sign_of(cast(sign, "f32"), unary("abs", cast(x, "f32")))


# The gamma functions move their argument this far up, to where Stirling's series is exact in float32.
_SHIFT = 6


def _mirrored(x: Value) -> tuple[Value, Value, Value]:
    """Where the reflection formula applies, the argument to use, and pi times the distance from an integer."""
    negative = compare("lt", x, 0)
    return negative, select(negative, sub(1, x), x), mul(sub(x, unary("round", x)), math.pi)


def _trigamma(x: Value) -> Value:
    negative, z, angle = _mirrored(x)
    inverse = div(1, add(z, _SHIFT))
    result = _polynomial(inverse, [0, 1, 1 / 2, 1 / 6, 0, -1 / 30, 0, 1 / 42])
    for step in range(_SHIFT):
        result = add(result, binary("pow", add(z, step), -2))
    return select(negative, sub(binary("pow", div(math.pi, unary("sin", angle)), 2), result), result)


@lowers("digamma")
def _digamma(out: Type, x: Value) -> Value:
    x = cast(x, "f32")
    negative, z, angle = _mirrored(x)
    far = add(z, _SHIFT)
    result = sub(unary("log", far), _polynomial(div(1, far), [0, 1 / 2, 1 / 12, 0, -1 / 120, 0, 1 / 252]))
    for step in range(_SHIFT):
        result = sub(result, div(1, add(z, step)))
    reflected = sub(result, div(mul(unary("cos", angle), math.pi), unary("sin", angle)))
    reflected = select(compare("eq", angle, 0), math.nan, reflected)
    return with_slopes(select(negative, reflected, result), (x, _trigamma(x)))


@lowers("lgamma")
def _lgamma(out: Type, x: Value) -> Value:
    x = cast(x, "f32")
    negative, z, angle = _mirrored(x)
    far = add(z, _SHIFT)
    series = _polynomial(div(1, far), [math.log(2 * math.pi) / 2, 1 / 12, 0, -1 / 360, 0, 1 / 1260])
    result = add(sub(mul(sub(far, 0.5), unary("log", far)), far), series)
    for step in range(_SHIFT):
        result = sub(result, unary("log", add(z, step)))
    reflected = sub(unary("log", div(math.pi, unary("abs", unary("sin", angle)))), result)
    result = select(binary("or", compare("eq", x, 1), compare("eq", x, 2)), 0.0, select(negative, reflected, result))
    return with_slopes(select(compare("eq", unary("abs", x), math.inf), math.inf, result), (x, _digamma(out, x)))


def _ignoring_nan(predicate: str, out: Type, a: Value, b: Value) -> Value:
    return select(binary("or", compare(predicate, a, b), compare("ne", b, b)), a, b)


lowers("fmax")(partial(_ignoring_nan, "ge"))
lowers("fmin")(partial(_ignoring_nan, "le"))
