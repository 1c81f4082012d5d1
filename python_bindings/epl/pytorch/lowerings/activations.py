"""Activations that stay whole, and those whose decomposition has the wrong gradient at a corner or overflows."""

import math
from functools import partial

from ...graph.arithmetic import add, binary, cast, compare, div, mul, reduce, select, sub, unary
from ...graph.shapes import reshape
from ...graph.value import Scalar, Type, Value, make
from .registry import axes_of, axis_of, lowers


@lowers("relu")
def _relu(out: Type, x: Value) -> Value:
    return unary("relu", x) if x.element == "f32" else binary("max", x, 0)


@lowers("gelu")
def _gelu(out: Type, x: Value, approximate: str) -> Value:
    return make("nn.gelu", [x], x.shape, approximate=approximate == "tanh")


@lowers("silu")
def _silu(out: Type, x: Value) -> Value:
    return mul(x, unary("sigmoid", x))


def softmax(name: str, x: Value, dim: int) -> Value:
    rows = reshape(cast(x, "f32"), x.shape or (1,))
    return reshape(make(f"nn.{name}", [rows], rows.shape, axis=axis_of(x, dim)), x.shape)


def _softmax(name: str, out: Type, x: Value, dim: int, half_to_float: bool = False) -> Value:
    return softmax(name, x, dim)


lowers("softmax.int _softmax")(partial(_softmax, "softmax"))
lowers("log_softmax.int _log_softmax")(partial(_softmax, "log_softmax"))


@lowers("_safe_softmax")
def _safe_softmax(out: Type, x: Value, dim: int) -> Value:
    """A row that is all -inf gives zeros."""
    hidden = compare("eq", reduce("max", x, axes_of(x, dim), keep=True), -math.inf)
    return select(hidden, 0, softmax("softmax", select(hidden, 0, x), dim))


@lowers("hardtanh")
def _hardtanh(out: Type, x: Value, low: Scalar, high: Scalar) -> Value:
    """Unlike `clamp`, it has no gradient at the bounds."""
    return select(compare("le", x, low), low, select(compare("ge", x, high), high, x))


@lowers("hardsigmoid")
def _hardsigmoid(out: Type, x: Value) -> Value:
    return div(add(_hardtanh(out, x, -3, 3), 3), 6)


@lowers("hardswish")
def _hardswish(out: Type, x: Value) -> Value:
    return mul(x, _hardsigmoid(out, x))


@lowers("elu")
def _elu(out: Type, x: Value, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Value:
    positive = compare("gt", x, 0)
    below = mul(unary("expm1", mul(select(positive, 0, x), input_scale)), alpha)
    return mul(select(positive, x, below), scale)


@lowers("celu")
def _celu(out: Type, x: Value, alpha: Scalar) -> Value:
    return _elu(out, x, alpha, 1, 1 / alpha)


def softplus(x: Value) -> Value:
    """log(1 + exp(x)). One comparison chooses both terms, so that the gradient at 0 is one half."""
    positive = compare("gt", x, 0)
    return add(select(positive, x, 0), unary("log1p", unary("exp", select(positive, unary("neg", x), x))))


@lowers("softplus")
def _softplus(out: Type, x: Value, beta: Scalar, threshold: Scalar) -> Value:
    scaled = mul(x, beta)
    return select(compare("gt", scaled, threshold), x, div(softplus(scaled), beta))


@lowers("log_sigmoid")
def _log_sigmoid(out: Type, x: Value) -> Value:
    return sub(0, softplus(unary("neg", x)))
