"""Exact remainders of floats. `a - b * floor(a / b)` rounds twice, and so makes `1.0 // 0.1` ten and not nine."""

import math

from ...graph.arithmetic import add, binary, cast, compare, detach, div, mul, rounded, select, sub, unary
from ...graph.value import Value
from .special import with_slopes

# Each round of the long division takes at least 8 bits off a quotient, which has at most 128.
_ROUNDS = 16


def _pieces(x: Value) -> list[Value]:
    """Three numbers of 8 bits that sum to `x`. Their products with another such number are exact."""
    high = rounded(x, "bf16")
    middle = rounded(sub(x, high), "bf16")
    return [high, middle, sub(sub(x, high), middle)]


def _truncated(a: Value, b: Value) -> Value:
    """C's `fmod`, whose result has the sign of `a`."""
    size, divisor = unary("abs", a), unary("abs", b)
    left = size
    if b.fill is not None and abs(b.fill) >= 1 and abs(math.frexp(b.fill)[0]) == 0.5:
        left = sub(size, mul(unary("floor", div(size, divisor)), divisor))
    else:
        pieces = _pieces(divisor)
        for _ in range(_ROUNDS):
            digit = rounded(unary("round", div(left, divisor)), "bf16")
            for piece in pieces:
                left = sub(left, mul(digit, piece))
        left = select(compare("lt", size, divisor), size, select(compare("lt", left, 0), add(left, divisor), left))
    return select(compare("lt", a, 0), unary("neg", left), left)


def _has_other_sign(left: Value, b: Value) -> Value:
    return binary("and", compare("ne", left, 0), binary("xor", compare("lt", left, 0), compare("lt", b, 0)))


def _whole_quotient(a: Value, b: Value, left: Value) -> Value:
    return unary("round", div(sub(a, left), b))


def floor_quotient(a: Value, b: Value) -> Value:
    a, b = detach(a), detach(b)
    left = _truncated(a, b)
    quotient = sub(_whole_quotient(a, b, left), select(_has_other_sign(left, b), 1.0, 0.0))
    overflows = binary(
        "and", compare("eq", unary("abs", div(a, b)), math.inf), compare("lt", unary("abs", a), math.inf)
    )
    return select(binary("or", compare("eq", b, 0), overflows), div(a, b), quotient)


def remainder(a: Value, b: Value, follows_divisor: bool) -> Value:
    left = _truncated(detach(a), detach(b))
    if follows_divisor:
        left, quotient = select(_has_other_sign(left, b), add(left, b), left), floor_quotient(a, b)
    else:
        ratio = div(a, b)
        quotient = mul(unary("floor", unary("abs", ratio)), select(compare("lt", ratio, 0), -1.0, 1.0))
    return with_slopes(left, (a, cast(1, "f32")), (b, unary("neg", quotient)))
