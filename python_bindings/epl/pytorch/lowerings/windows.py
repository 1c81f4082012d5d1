"""Convolution and pooling."""

import math
from collections.abc import Sequence
from functools import partial

from ...graph.arithmetic import add, along, binary, cast, compare, detach, div, mul, reduce, select
from ...graph.einsum import Term, einsum
from ...graph.shapes import concat, gather, reshape, resized, slice_axis
from ...graph.value import Case, Type, Value, constant, make
from .registry import Unsupported, lowers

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


@lowers("convolution_backward")
def _convolution_backward(
    out: Type,
    grad: Value,
    image: Value,
    weight: Value,
    bias_shape: object,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> list[Value]:
    if transposed or not all(wanted):
        raise Unsupported("it must give all three gradients of a convolution that is not transposed")
    strides, low, dilations = (_each(x, image.rank - 2) for x in (stride, padding, dilation))
    placement = {"strides": strides, "dilations": dilations, "low": low, "high": low, "groups": groups}
    return [
        make("nn.conv_input_grad", [grad, weight], image.shape, **placement),
        make("nn.conv_filter_grad", [image, grad], weight.shape, **placement),
        reduce("sum", grad, [0, *range(2, grad.rank)]),
    ]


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


def _adaptive_windows(extent: int, count: int) -> list[range]:
    return [range(i * extent // count, math.ceil((i + 1) * extent / count)) for i in range(count)]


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
        parts = [
            slice_axis(x, axis, each.start, len(each)) for each in _adaptive_windows(x.shape[axis], out.shape[axis])
        ]
        x = concat([evenly(part, resized(x.shape, axis, 1)[-spatial:]) for part in parts], axis)
    return evenly(x, out.shape[-spatial:])


def _mix(x: Value, weights: Sequence[Sequence[Sequence[float]]]) -> Value:
    """Multiplies each of the last axes by a matrix, whose rows are the result's positions."""
    for axis, rows in enumerate(weights, x.rank - len(weights)):
        matrix = constant([weight for row in rows for weight in row], (len(rows), x.shape[axis]), "f32")
        labels = range(x.rank)
        x = einsum([Term(x, labels), Term(matrix, ["new", axis])], ["new" if each == axis else each for each in labels])
    return x


def _shares(extent: int, windows: Sequence[range], divisors: Sequence[int]) -> list[list[float]]:
    """How much of each window's mean comes from each position."""
    return [[(place in window) / count for window, count in zip(windows, divisors)] for place in range(extent)]


@lowers("_adaptive_avg_pool2d_backward")
def _adaptive_pool_backward(out: Type, grad: Value, x: Value) -> Value:
    windows = {axis: _adaptive_windows(x.shape[axis], grad.shape[axis]) for axis in (-2, -1)}
    return _mix(grad, [_shares(x.shape[axis], each, list(map(len, each))) for axis, each in windows.items()])


@lowers("avg_pool2d_backward")
def _average_pool_backward(
    out: Type,
    grad: Value,
    x: Value,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil: bool,
    padded: bool,
    divisor: int | None,
) -> Value:
    weights = []
    for axis, size, step, low in zip((-2, -1), _each(window, 2), _each(stride or window, 2), _each(padding, 2)):
        margin = low if padded else 0
        starts = range(-low, grad.shape[axis] * step - low, step)
        windows = [range(max(start, -margin), min(start + size, x.shape[axis] + margin)) for start in starts]
        weights.append(_shares(x.shape[axis], windows, [1 if divisor else len(each) for each in windows]))
    return div(_mix(grad, weights), divisor or 1)


def _first_places(x: Value, pooled: Value, windows: Sequence[Sequence[range]]) -> Value:
    """Where each maximum first occurs in its image. `windows` lists, for each spatial axis, what each window covers."""
    spatial, leading = len(windows), x.rank - len(windows)
    places = cast(0, "i64")
    for axis, covered in enumerate(windows):
        size = x.shape[leading + axis]
        inside = [[place for place in window if 0 <= place < size] for window in covered]
        widest = max(map(len, inside))
        table = [window[min(offset, len(window) - 1)] for window in inside for offset in range(widest)]
        shape = [1] * 2 * spatial
        shape[axis], shape[spatial + axis] = len(inside), widest
        places = add(mul(places, size), constant(table, shape, "i64"))
    image = reshape(detach(x), (*x.shape[:leading], math.prod(x.shape[leading:])))
    seen = gather(image, places, leading)
    found = binary("or", compare("eq", seen, reshape(pooled, pooled.shape + (1,) * spatial)), compare("ne", seen, seen))
    return reduce("min", select(found, places, image.shape[-1]), range(x.rank, seen.rank))


def _max_pool_with_indices(
    spatial: int, out: Type, x: Value, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil: bool
) -> list[Value]:
    pooled = _max_pool(spatial, out, x, window, stride, padding, dilation, ceil)
    axes = zip(out.shape[-spatial:], *(_each(each, spatial) for each in (window, stride or window, padding, dilation)))
    windows = [
        [range(place * step - low, place * step - low + size * gap, gap) for place in range(count)]
        for count, size, step, low, gap in axes
    ]
    return [pooled, _first_places(x, pooled, windows)]


def _adaptive_max_pool(spatial: int, out: Type, x: Value, size: object) -> list[Value]:
    pooled = _adaptive_pool("max", spatial, out, x, size)
    windows = [_adaptive_windows(x.shape[axis], out.shape[axis]) for axis in range(-spatial, 0)]
    return [pooled, _first_places(x, pooled, windows)]


for _spatial in (1, 2, 3):
    lowers(f"max_pool{_spatial}d")(partial(_max_pool, _spatial))
    lowers(f"max_pool{_spatial}d_with_indices")(partial(_max_pool_with_indices, _spatial))
    lowers(f"avg_pool{_spatial}d")(partial(_average_pool, _spatial))
    lowers(f"adaptive_avg_pool{_spatial}d")(partial(_adaptive_pool, "mean", _spatial))
    lowers(f"adaptive_max_pool{_spatial}d")(partial(_adaptive_max_pool, _spatial))
lowers("_adaptive_avg_pool2d")(partial(_adaptive_pool, "mean", 2))
lowers("_adaptive_avg_pool3d")(partial(_adaptive_pool, "mean", 3))
