"""Views, and the other operations that move elements by a fixed pattern."""

from collections.abc import Sequence

from ...graph.arithmetic import add, along, arange, cast, mul, sub
from ...graph.einsum import diagonal
from ...graph.shapes import (
    broadcast,
    concat,
    expand,
    gather,
    move_axis,
    pad_axis,
    repeat_each,
    reshape,
    resized,
    slice_axis,
    transpose,
)
from ...graph.value import Scalar, Type, Value, make
from ...graph.writes import write_into
from .registry import axis_of, lowers


@lowers("view _unsafe_view reshape view_as reshape_as flatten.using_ints unflatten.int")
@lowers("squeeze squeeze.dim squeeze.dims unsqueeze prims.squeeze prims.split_dim prims.collapse_view prims.reshape")
def _reshape(out: Type, x: Value, *sizes: object) -> Value:
    return reshape(x, out.shape)


@lowers("expand expand_as")
def _expand(out: Type, x: Value, *sizes: object) -> Value:
    return expand(x, out.shape)


@lowers("prims.broadcast_in_dim")
def _broadcast_in_dim(out: Type, x: Value, shape: Sequence[int], dims: Sequence[int]) -> Value:
    return expand(broadcast(x, dims, [x.shape[dims.index(d)] if d in dims else 1 for d in range(len(shape))]), shape)


@lowers("permute prims.transpose")
def _permute(out: Type, x: Value, dims: Sequence[int]) -> Value:
    return transpose(x, [axis_of(x, dim) for dim in dims])


@lowers("transpose.int t")
def _transpose(out: Type, x: Value, first: int = 0, second: int = -1) -> Value:
    swap = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return transpose(x, [swap.get(axis, axis) for axis in range(x.rank)])


@lowers("slice.Tensor")
def _slice(out: Type, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    taken = range(x.shape[dim])[start:end:step]
    return slice_axis(x, axis_of(x, dim), taken.start, len(taken), step)


@lowers("select.int")
def _select(out: Type, x: Value, dim: int, index: int) -> Value:
    axis = axis_of(x, dim)
    return reshape(slice_axis(x, axis, index % x.shape[axis], 1), resized(x.shape, axis))


@lowers("split_with_sizes unsafe_split_with_sizes")
def _split_with_sizes(out: Type, x: Value, sizes: Sequence[int], dim: int) -> list[Value]:
    return [slice_axis(x, axis_of(x, dim), sum(sizes[:place]), size) for place, size in enumerate(sizes)]


@lowers("split.Tensor unsafe_split.Tensor")
def _split(out: Type, x: Value, size: int, dim: int) -> list[Value]:
    return _split_with_sizes(out, x, [min(size, x.shape[dim] - start) for start in range(0, x.shape[dim], size)], dim)


@lowers("unbind.int")
def _unbind(out: Type, x: Value, dim: int) -> list[Value]:
    return [_select(out, x, dim, index) for index in range(x.shape[dim])]


@lowers("diagonal")
def _diagonal(out: Type, x: Value, offset: int, first: int, second: int) -> Value:
    first, second = axis_of(x, first), axis_of(x, second)
    size = min(x.shape[first] - max(-offset, 0), x.shape[second] - max(offset, 0))
    return diagonal(
        slice_axis(slice_axis(x, first, max(-offset, 0), size), second, max(offset, 0), size), first, second
    )


@lowers("unfold")
def _unfold(out: Type, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return x
    axis = axis_of(x, dim)
    places = add(along(mul(arange(out.shape[axis]), step), 0, 2), arange(size))
    return move_axis(gather(x, places, axis), axis + 1, -1)


@lowers("as_strided")
def _as_strided(out: Type, x: Value, sizes: Sequence[int], strides: Sequence[int], start: int) -> Value:
    """The dispatcher has put `x` in the order of its memory."""
    return gather(reshape(x, [x.size]), add(make("nn.iota", [], sizes, "i64", steps=list(strides)), start), 0)


@lowers("slice_scatter")
def _slice_scatter(
    out: Type, x: Value, source: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    return write_into(x, lambda whole: _slice(out, whole, dim, start, end, step), source) if source.size else x


@lowers("select_scatter")
def _select_scatter(out: Type, x: Value, source: Value, dim: int, index: int) -> Value:
    return write_into(x, lambda whole: _select(out, whole, dim, index), source)


@lowers("diagonal_scatter")
def _diagonal_scatter(out: Type, x: Value, source: Value, offset: int, first: int, second: int) -> Value:
    return write_into(x, lambda whole: _diagonal(out, whole, offset, first, second), source)


@lowers("cat")
def _cat(out: Type, parts: Sequence[Value], dim: int) -> Value:
    return concat([cast(part, out.element) for part in parts if part.size], dim % len(out.shape))


@lowers("stack")
def _stack(out: Type, parts: Sequence[Value], dim: int) -> Value:
    return _cat(out, [reshape(part, resized(out.shape, dim % len(out.shape), 1)) for part in parts], dim)


@lowers("constant_pad_nd")
def _constant_pad(out: Type, x: Value, padding: Sequence[int], fill: Scalar) -> Value:
    if not x.size:
        return cast(fill, out.element)
    for place in range(len(padding) // 2):
        x = pad_axis(x, x.rank - 1 - place, padding[2 * place], padding[2 * place + 1], fill)
    return x


@lowers("repeat")
def _repeat(out: Type, x: Value, counts: Sequence[int]) -> Value:
    x = reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    for axis, count in enumerate(counts):
        if x.shape[axis] == 1:
            x = expand(x, resized(x.shape, axis, count))
        else:
            copies = broadcast(
                x, [d + (d >= axis) for d in range(x.rank)], resized(x.shape, axis, count, x.shape[axis])
            )
            x = reshape(copies, resized(x.shape, axis, count * x.shape[axis]))
    return x


@lowers("repeat_interleave.self_int")
def _repeat_interleave(out: Type, x: Value, count: int, dim: int | None, size: int | None) -> Value:
    return repeat_each(reshape(x, [x.size]), 0, count) if dim is None else repeat_each(x, axis_of(x, dim), count)


@lowers("flip prims.rev")
def _flip(out: Type, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else []:
        x = gather(x, sub(x.shape[dim] - 1, arange(x.shape[dim])), axis_of(x, dim))
    return x


@lowers("roll")
def _roll(out: Type, x: Value, shifts: Sequence[int], dims: Sequence[int] | None) -> Value:
    if not dims:
        return reshape(_roll(out, reshape(x, [x.size]), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if moved := shift % x.shape[dim]:
            x = concat(_split_with_sizes(out, x, [x.shape[dim] - moved, moved], dim)[::-1], axis_of(x, dim))
    return x
