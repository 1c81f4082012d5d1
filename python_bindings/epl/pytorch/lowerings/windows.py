"""Convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from ...graph.arithmetic import add, along, cast, div, mul, reduce
from ...graph.shapes import concat, reshape, resized, slice_axis
from ...graph.value import Case, Type, Value, constant, make, unsupported
from .registry import lowers

Sizes = Sequence[int] | int


def _each(sizes: Sizes, count: int) -> list[int]:
    listed = [sizes] if isinstance(sizes, int) else list(sizes)
    return listed * count if len(listed) == 1 else listed


@lowers("convolution _convolution")
def _convolution(
    out: Type,
    image: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    *tuning: bool,
) -> Value:
    strides, low, dilations, extra = (_each(x, image.rank - 2) for x in (stride, padding, dilation, output_padding))
    high = [max(pad - more, 0) for pad, more in zip(low, extra, strict=True)] if transposed else low
    name = "nn.conv_input_grad" if transposed else "nn.conv"
    result = make(
        name, [image, weight], out.shape, strides=strides, dilations=dilations, low=low, high=high, groups=groups
    )
    return add(result, along(bias, 1, result.rank)) if bias else result


def _pool(
    kind: str, x: Value, counts: Sequence[int], window: Sizes, stride: Sizes, low: Sizes, dilation: Sizes
) -> Value:
    """Pools the last dimensions to these sizes. With `ceil_mode` they ask for more padding at the high end."""
    spatial = len(counts)
    window, stride, low, dilation = (_each(each, spatial) for each in (window, stride or window, low, dilation))
    high = [
        max(low[i], (counts[i] - 1) * stride[i] + (window[i] - 1) * dilation[i] + 1 - x.shape[i - spatial] - low[i])
        for i in range(spatial)
    ]
    image = x if x.rank == spatial + 2 else reshape(x, (x.shape[0], 1, *x.shape[1:]))
    placement = {"window": window, "strides": stride, "dilations": dilation, "low": low, "high": high}
    pooled = make("nn.pool", [image], (*image.shape[:2], *counts), kind=Case("PoolKind", kind), **placement)
    return reshape(pooled, (*x.shape[:-spatial], *counts))


def _max_pool(
    spatial: int, out: Type, x: Value, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil: bool
) -> Value:
    return _pool("max", x, out.shape[-spatial:], window, stride, padding, dilation)


def _average_pool(
    spatial: int,
    out: Type,
    x: Value,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Value:
    sums = _pool("sum", x, out.shape[-spatial:], window, stride, padding, 1)
    if divisor:
        return div(sums, divisor)
    window, stride, padding = (_each(each, spatial) for each in (window, stride or window, padding))
    divisors = cast(1, "f32")
    for i in range(-spatial, 0):
        margin = padding[i] if count_padding else 0
        starts = [place * stride[i] - padding[i] for place in range(out.shape[i])]
        counts = [min(start + window[i], x.shape[i] + margin) - max(start, -margin) for start in starts]
        divisors = mul(divisors, along(constant(counts, [len(counts)], "f32"), x.rank + i, x.rank))
    return div(sums, divisors)


def _adaptive_pool(kind: str, spatial: int, out: Type, x: Value, size: object) -> Value:
    def evenly(x: Value, counts: Sequence[int]) -> Value:
        window = [extent // count for extent, count in zip(x.shape[-spatial:], counts, strict=True)]
        if math.prod(window) == 1:
            return x
        if kind == "max":
            return _pool("max", x, counts, window, window, 0, 1)
        if math.prod(counts) == 1:
            return reduce("mean", x, range(x.rank - spatial, x.rank), keep=True)
        return div(_pool("sum", x, counts, window, window, 0, 1), math.prod(window))

    # Uneven windows go an axis at a time, the last first, so that a maximum's first occurrence stays first.
    for axis in reversed(range(x.rank - spatial, x.rank)):
        if all(extent % count == 0 for extent, count in zip(x.shape, out.shape, strict=True)):
            break
        extent, count = x.shape[axis], out.shape[axis]
        bounds = [(i * extent // count, math.ceil((i + 1) * extent / count)) for i in range(count)]
        parts = [slice_axis(x, axis, start, end - start) for start, end in bounds]
        x = concat([evenly(part, resized(x.shape, axis, 1)[-spatial:]) for part in parts], axis)
    return evenly(x, out.shape[-spatial:])


def _without_indices(pool: Callable[..., Value], out: Type, *arguments: object) -> list[Value]:
    return [
        pool(out, *arguments),
        unsupported("the indices of max pooling are not supported", [], Type(out.shape, "i64")),
    ]


for _spatial in (1, 2, 3):
    lowers(f"max_pool{_spatial}d")(partial(_max_pool, _spatial))
    lowers(f"max_pool{_spatial}d_with_indices")(partial(_without_indices, partial(_max_pool, _spatial)))
    lowers(f"avg_pool{_spatial}d")(partial(_average_pool, _spatial))
    lowers(f"adaptive_avg_pool{_spatial}d")(partial(_adaptive_pool, "mean", _spatial))
    lowers(f"adaptive_max_pool{_spatial}d")(partial(_without_indices, partial(_adaptive_pool, "max", _spatial)))
