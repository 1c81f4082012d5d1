"""Layer, RMS, group, instance and batch normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...graph.arithmetic import add, along, detach, div, mul, reduce, sub, unary
from ...graph.shapes import reshape
from ...graph.value import Case, Type, Value, make_several, splat
from .reductions import moments
from .registry import WithUpdates, lowers


def _normalize(kind: str, x: Value, leading: Sequence[int], epsilon: float) -> Value:
    """Normalises each of the runs that `leading` counts."""
    rows = reshape(x, [*leading, x.size // math.prod(leading)])
    types = [rows.type, Type(tuple(leading), "f32")]
    result = make_several(
        "nn.norm", [rows], types, kind=Case("NormKind", kind), axis=len(leading), epsilon=float(epsilon)
    )
    return reshape(result, x.shape)


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = mul(x, weight) if weight else x
    return add(x, bias) if bias else x


def _affine_by_channel(x: Value, weight: Value | None, bias: Value | None) -> Value:
    return _affine(x, weight and along(weight, 1, x.rank), bias and along(bias, 1, x.rank))


@lowers("layer_norm")
def _layer_norm(
    out: Type, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float, cudnn: bool
) -> Value:
    return _affine(_normalize("layer", x, x.shape[: -len(shape)], epsilon), weight, bias)


def _with_statistics(result: Value, x: Value, axes: Sequence[int], epsilon: float, keep: bool) -> list[Value]:
    """The `native` forms also give the mean and the reciprocal deviation, which have no gradient."""
    mean, _, variance = moments(detach(x), axes)
    shape = mean.shape if keep else [size for axis, size in enumerate(x.shape) if axis not in axes]
    return [result, reshape(mean, shape), reshape(div(1, unary("sqrt", add(variance, epsilon))), shape)]


@lowers("native_layer_norm")
def _native_layer_norm(
    out: Type, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    result = _layer_norm(out, x, shape, weight, bias, epsilon, cudnn=False)
    return _with_statistics(result, x, range(x.rank - len(shape), x.rank), epsilon, keep=True)


@lowers("rms_norm")
def _rms_norm(out: Type, x: Value, shape: Sequence[int], weight: Value | None, epsilon: float | None) -> Value:
    epsilon = torch.finfo(torch.float32).eps if epsilon is None else epsilon
    return _affine(_normalize("rms", x, x.shape[: -len(shape)], epsilon), weight, None)


@lowers("group_norm")
def _group_norm(
    out: Type, x: Value, groups: int, weight: Value | None, bias: Value | None, epsilon: float, cudnn: bool
) -> Value:
    return _affine_by_channel(_normalize("layer", x, [x.shape[0], groups], epsilon), weight, bias)


def _batch_statistics(x: Value, weight: Value | None, epsilon: float) -> list[Value]:
    """The normalised and weighted tensor, and each channel's mean and unbiased variance."""
    weight = weight or splat(1, [x.shape[1]], "f32")
    result = make_several("nn.batch_norm", [x, weight], [x.type, weight.type, weight.type], epsilon=float(epsilon))
    return [Value(result.node, index) for index in range(3)]


def _instance_statistics(x: Value, weight: Value | None, epsilon: float) -> list[Value]:
    mean, centred, variance = moments(x, range(2, x.rank))
    scale = div(along(weight, 1, x.rank) if weight else 1, unary("sqrt", add(variance, epsilon)))
    count, others = x.size // mean.size, [0, *range(2, x.rank)]
    return [
        mul(centred, scale),
        reduce("mean", mean, others),
        mul(reduce("mean", variance, others), count / (count - 1)),
    ]


def _channel_norm(
    axes: Sequence[int],
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    measure: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool = False,
) -> WithUpdates:
    if not measure:
        assert running_mean and running_variance
        centred, variance = sub(x, along(running_mean, 1, x.rank)), along(running_variance, 1, x.rank)
        scale = div(along(weight, 1, x.rank) if weight else 1, unary("sqrt", add(variance, epsilon)))
        return WithUpdates(_affine_by_channel(mul(centred, scale), None, bias), {})
    result, *measured = (_batch_statistics if 0 in axes else _instance_statistics)(x, weight, epsilon)
    updates = {
        place: add(mul(running, 1 - momentum), mul(fresh, momentum))
        for place, running, fresh in zip((3, 4), (running_mean, running_variance), measured, strict=True)
        if running
    }
    return WithUpdates(_affine_by_channel(result, None, bias), updates)


lowers("batch_norm")(lambda out, x, *rest: _channel_norm([0, *range(2, x.rank)], x, *rest))


@lowers("native_batch_norm _native_batch_norm_legit")
def _native_batch_norm(out: Type, x: Value, *rest: Any) -> WithUpdates:
    axes = [0, *range(2, x.rank)]
    normalized = _channel_norm(axes, x, *rest)
    assert isinstance(normalized.result, Value)
    return WithUpdates(_with_statistics(normalized.result, x, axes, rest[-1], keep=False), normalized.updates)


lowers("_native_batch_norm_legit.no_stats")(
    lambda out, x, weight, bias, *rest: _native_batch_norm(out, x, weight, bias, None, None, *rest)
)
lowers("instance_norm")(lambda out, x, *rest: _channel_norm(range(2, x.rank), x, *rest))
