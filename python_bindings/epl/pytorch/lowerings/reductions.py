"""Sums, means, extremes, variances, norms and running sums."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

from ...graph.arithmetic import add, along, arange, binary, cast, compare, detach, mul, reduce, select, sub, unary
from ...graph.shapes import concat, gather, pad_axis, reshape, resized, slice_axis
from ...graph.value import Scalar, Type, Value, constant, make
from .elementwise import logaddexp
from .indexing import take_along
from .ordering import order_of
from .registry import axes_of, axis_of, lowers

Dims = Sequence[int] | int | None


def _reduce(kind: str, out: Type, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    if x.size == 0:
        return cast({"sum": 0, "mean": math.nan, "max": False, "min": True}[kind], out.element)
    x = cast(x, out.element)
    return reduce(kind, cast(x, "i32") if x.element == "i1" else x, axes_of(x, dims), keep)


lowers("sum sum.dim_IntList prims.sum")(partial(_reduce, "sum"))
lowers("mean mean.dim")(partial(_reduce, "mean"))
lowers("max amax any any.dim any.dims _is_any_true")(partial(_reduce, "max"))
lowers("min amin all all.dim all.dims _is_all_true")(partial(_reduce, "min"))


def _position_of(kind: str, x: Value, axis: int) -> Value:
    """The first largest or smallest entry along an axis, which stays with size 1."""
    x = cast(x, "i32") if x.element == "i1" else x
    if kind == "min":
        x = unary("neg" if x.element == "f32" else "not", x)
    return reshape(make("nn.argmax", [x], resized(x.shape, axis), "i64", axis=axis), resized(x.shape, axis, 1))


def _arg_extreme(kind: str, out: Type, x: Value, dim: int | None, keep: bool) -> Value:
    if dim is None or x.rank == 0:
        x, dim = reshape(x, [x.size]), 0
    return reshape(_position_of(kind, x, axis_of(x, dim)), out.shape)


def _extreme(kind: str, out: Type, x: Value, dim: int, keep: bool) -> list[Value]:
    """The whole gradient goes to the entry that the index names, where `amax` would share it among ties."""
    x = reshape(x, x.shape or (1,))
    position = _position_of(kind, x, axis_of(x, dim))
    return [reshape(take_along(x, position, dim), out.shape), reshape(position, out.shape)]


for _kind in ("max", "min"):
    lowers(f"arg{_kind}")(partial(_arg_extreme, _kind))
    lowers(f"{_kind}.dim")(partial(_extreme, _kind))


@lowers("topk")
def _topk(out: Type, x: Value, count: int, dim: int, largest: bool, ordered: bool) -> list[Value]:
    """A pass for each entry taken, or a sort if they are many. Of equal entries the first comes first."""
    x = reshape(x, x.shape or (1,))
    axis, kind = axis_of(x, dim), "max" if largest else "min"
    if count > 16 and count * 16 > x.shape[axis]:
        indices = slice_axis(order_of(x, axis, largest), axis, 0, count)
        return [take_along(x, indices, axis), indices]
    places = along(arange(x.shape[axis]), axis, x.rank)
    worst = reduce("min" if largest else "max", x, [axis], keep=True)
    chosen, free = [], cast(True, "i1")
    for _ in range(count):
        left = select(free, x, worst)
        best = compare("eq", left, reduce(kind, left, [axis], keep=True))
        chosen.append(_position_of("max", binary("and", free, binary("or", best, compare("ne", x, x))), axis))
        free = binary("and", free, compare("ne", places, chosen[-1]))
    indices = concat(chosen, axis)
    return [reshape(take_along(x, indices, axis), out.shape), reshape(indices, out.shape)]


@lowers("cumsum")
def _cumsum(out: Type, x: Value, dim: int) -> Value:
    x = cast(x, out.element)
    return make("nn.scan", [x], x.shape, axis=axis_of(x, dim)) if x.rank else x


@lowers("cumprod")
def _cumprod(out: Type, x: Value, dim: int) -> Value:
    """By doubling strides; logarithms would fail at zeros."""
    x = cast(x, out.element)
    for level in range((x.shape[dim] - 1).bit_length() if x.rank else 0):
        x = mul(x, pad_axis(x, axis_of(x, dim), 1 << level, -(1 << level), 1))
    return x


@lowers("logcumsumexp")
def _logcumsumexp(out: Type, x: Value, dim: int) -> Value:
    axis = axis_of(x, dim)
    for level in range((x.shape[dim] - 1).bit_length() if x.rank else 0):
        x = logaddexp(out, x, pad_axis(x, axis, 1 << level, -(1 << level), -math.inf))
    return x


@lowers("prod prod.dim_int")
def product(out: Type, x: Value, dim: int | None = None, keep: bool = False) -> Value:
    for axis in axes_of(x, dim):
        x = slice_axis(_cumprod(out, x, axis), axis, x.shape[axis] - 1, 1)
    return reshape(x, out.shape)


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations from it, and their mean square. The axes are kept."""
    mean = reduce("mean", x, axes, keep=True)
    centred = sub(x, mean)
    return mean, centred, reduce("mean", mul(centred, centred), axes, keep=True)


def _root(x: Value, degree: Scalar = 2) -> Value:
    """Its gradient at 0 is 0, as for PyTorch's norms and deviations."""
    zero = compare("eq", x, 0)
    safe = select(zero, 1, x)
    return select(zero, 0, unary("sqrt", safe) if degree == 2 else binary("pow", safe, 1 / degree))


@lowers("var_mean.correction")
def _var_mean(out: Type, x: Value, dims: Dims, correction: Scalar | None, keep: bool) -> list[Value]:
    mean, _, variance = moments(x, axes_of(x, dims))
    count = x.size // mean.size
    freedom = count - (1 if correction is None else correction)
    return [reshape(mul(variance, count / freedom if freedom > 0 else math.inf), out.shape), reshape(mean, out.shape)]


@lowers("std_mean.correction")
def _std_mean(out: Type, x: Value, dims: Dims, correction: Scalar | None, keep: bool) -> list[Value]:
    variance, mean = _var_mean(out, x, dims, correction, keep)
    return [_root(variance), mean]


lowers("var.correction")(lambda *arguments: _var_mean(*arguments)[0])
lowers("std.correction")(lambda *arguments: _std_mean(*arguments)[0])


@lowers("linalg_vector_norm norm.ScalarOpt_dim")
def _vector_norm(out: Type, x: Value, order: Scalar | None, dims: Dims, keep: bool) -> Value:
    axes, order = axes_of(x, dims), 2 if order is None else order
    if order == 0:
        return reduce("sum", cast(compare("ne", x, 0), "f32"), axes, keep)
    if order == 1 or math.isinf(order):
        return reduce("sum" if order == 1 else "max" if order > 0 else "min", unary("abs", x), axes, keep)
    return _root(reduce("sum", mul(x, x) if order == 2 else binary("pow", unary("abs", x), order), axes, keep), order)


@lowers("_cdist_forward cdist")
def _cdist(out: Type, a: Value, b: Value, order: Scalar, mode: int | None) -> Value:
    rows = reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    columns = reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return _vector_norm(out, sub(rows, columns), order, -1, keep=False)


@lowers("_pdist_forward pdist")
def _pdist(out: Type, x: Value, order: Scalar) -> Value:
    pairs = zip(*itertools.combinations(range(x.shape[0]), 2), strict=True)
    first, second = (gather(x, constant(rows, out.shape, "i64"), 0) for rows in pairs)
    return _vector_norm(out, sub(first, second), order, -1, keep=False)


@lowers("logsumexp")
def _logsumexp(out: Type, x: Value, dims: Dims, keep: bool) -> Value:
    x, axes = cast(x, "f32"), axes_of(x, dims)
    shift = reduce("max", detach(x), axes, keep=True)
    shift = select(compare("eq", unary("abs", shift), math.inf), 0, shift)
    return reshape(add(unary("log", reduce("sum", unary("exp", sub(x, shift)), axes, keep=True)), shift), out.shape)
