"""Operations that make values: constants, ranges and random numbers."""

from functools import partial

from ...graph.arithmetic import Operand, add, arange, binary, cast, compare, detach, div, mul, select, unary
from ...graph.shapes import expand, reshape, slice_axis
from ...graph.value import Case, FreshStream, Scalar, Shape, Type, Value, make, positions, random_key, splat
from .ordering import order_of
from .registry import Unsupported, lowers


def _filled(fill: Scalar, out: Type, *shape: object) -> Value:
    return splat(fill, *out)


lowers("zeros zeros_like new_zeros zero")(partial(_filled, 0))
lowers("empty.memory_format empty_like new_empty empty_strided new_empty_strided empty_permuted")(partial(_filled, 0))
lowers("ones ones_like new_ones")(partial(_filled, 1))


@lowers("full full_like new_full scalar_tensor")
def _full(out: Type, *arguments: Scalar) -> Value:
    return splat(arguments[-1], *out)


@lowers("_assert_tensor_metadata")
def _checked_by_tracing(out: None, *arguments: object) -> None:
    """Types and shapes are static, so the tracer has made this check."""


@lowers("arange.start arange.start_step")
def _arange(out: Type, start: Scalar, end: Scalar, step: Scalar = 1) -> Value:
    return add(mul(arange(out.shape[0]), step), start)


lowers("arange")(lambda out, end: arange(out.shape[0]))
lowers("prims.iota")(lambda out, length, start, step: _arange(out, start, 0, step))


@lowers("linspace")
def _linspace(out: Type, start: Scalar, end: Scalar, count: int) -> Value:
    return _arange(out, start, end, (end - start) / max(count - 1, 1))


def _random(distribution: str, shape: Shape) -> Value:
    operands = [random_key(), positions(shape)]
    return make("nn.random", operands, shape, "f32", distribution=Case("Distribution", distribution))


lowers("rand rand.generator rand_like")(lambda out, shape: _random("uniform", out.shape))
lowers("randn randn.generator randn_like")(lambda out, shape: _random("normal", out.shape))


@lowers("uniform")
def _uniform(out: Type, x: Value, low: float, high: float) -> Value:
    return add(mul(_random("uniform", out.shape), high - low), low)


@lowers("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")
def _normal(out: Type, mean: Operand, deviation: Operand, *shape: object) -> Value:
    """As in PyTorch, the mean and the deviation get no gradient."""
    return detach(add(mul(_random("normal", out.shape), deviation), mean))


lowers("normal_ normal_functional")(lambda out, x, mean, deviation: _normal(out, mean, deviation))


@lowers("exponential")
def _exponential(out: Type, x: Value, rate: float) -> Value:
    # The floor keeps the logarithm of a draw finite, as gumbel_softmax needs.
    return div(unary("log1p", unary("neg", binary("max", _random("uniform", out.shape), 2.0**-25))), -rate)


@lowers("bernoulli bernoulli.p bernoulli.Tensor bernoulli_.float")
def _bernoulli(out: Type, x: Value, chance: Operand | None = None) -> Value:
    return compare("lt", _random("uniform", out.shape), x if chance is None else chance)


def _integers(out: Type, low: int, high: int) -> Value:
    if high - low > 2**24:
        raise Unsupported("its range must hold at most 2**24 integers")
    return add(binary("min", cast(mul(_random("uniform", out.shape), high - low), "i64"), high - low - 1), low)


lowers("randint")(lambda out, high, shape: _integers(out, 0, high))
lowers("randint.low")(lambda out, low, high, shape: _integers(out, low, high))
lowers("randint_like")(lambda out, x, high: _integers(out, 0, high))
lowers("randint_like.low_dtype")(lambda out, x, low, high: _integers(out, low, high))


lowers("randperm randperm.generator")(lambda out, count: order_of(_random("uniform", out.shape), 0))


@lowers("multinomial")
def _multinomial(out: Type, weights: Value, count: int, replacement: bool) -> Value:
    """A race of exponential clocks, each as fast as its weight."""
    weights, last = detach(weights), weights.rank - 1
    if replacement or count == 1:
        weights = expand(reshape(weights, (*weights.shape[:-1], 1, weights.shape[-1])), (*out.shape, weights.shape[-1]))
        return make("nn.argmax", [div(weights, _exponential(weights.type, weights, 1))], *out, axis=last + 1)
    speeds = div(weights, _exponential(weights.type, weights, 1))
    return slice_axis(order_of(speeds, last, descending=True), last, 0, count)


@lowers("rrelu")
def _rrelu(out: Type, x: Value, low: float, high: float, training: bool) -> Value:
    return select(compare("gt", x, 0), x, mul(x, _uniform(out, x, low, high) if training else (low + high) / 2))


@lowers("dropout")
def _dropout(out: Type, x: Value, rate: float, training: bool) -> Value:
    if not training or rate == 0:
        return x
    return mul(x, 0) if rate == 1 else make("nn.dropout", [x], x.shape, rate=float(rate), stream=FreshStream())


@lowers("feature_dropout")
def _feature_dropout(out: Type, x: Value, rate: float, training: bool) -> Value:
    return mul(x, _dropout(out, splat(1, x.shape[:2] + (1,) * (x.rank - 2), "f32"), rate, training))
