"""Reads and writes by index. Dimensions stay apart wherever possible, so that the compiler can follow the batch."""

import math
from collections.abc import Hashable, Sequence
from functools import partial

from ...graph.arithmetic import (
    Operand,
    add,
    along,
    binary,
    cast,
    compare,
    detach,
    div,
    mul,
    reduce,
    select,
    sub,
    unary,
    with_gradient_of,
)
from ...graph.einsum import Term, arrange
from ...graph.shapes import common_shape, expand, gather, move_axis, reshape, resized, slice_axis, unbroadcast
from ...graph.value import Scalar, Type, Value, splat
from ...graph.writes import add_into, write_into
from .registry import Unsupported, axis_of, lowers


def progression(index: Value) -> tuple[int, int] | None:
    """The start and step of a vector that comes from `arange`."""
    node = index.node
    if node.name == "nn.iota":
        return 0, node.attributes["steps"][0]
    number = node.operands[1].fill if node.name in ("nn.add", "nn.mul") else None
    if number is None or (found := progression(node.operands[0])) is None:
        return None
    start, step = found
    return (start + int(number), step) if node.name == "nn.add" else (start * int(number), step * int(number))


def _as_slice(index: Value, size: int) -> tuple[int, range] | None:
    """For an index that counts upwards along one of its axes: that axis, and what it takes of `size` entries."""
    core, dims = unbroadcast(index)
    if core.rank == 1 and (found := progression(core)) and found[1] > 0:
        taken = range(found[0], found[0] + core.size * found[1], found[1])
        if taken[0] >= 0 and taken[-1] < size:
            return dims[0], taken
    return None


def _flat_index(indices: Sequence[Value], sizes: Sequence[int]) -> Value:
    """One index for adjacent dimensions. Negative ones wrap, and one out of range leaves the result out of range."""
    flat = None
    for index, size in zip(indices, sizes, strict=True):
        if unbroadcast(index)[0].node.name != "nn.argmax":
            wraps = binary("and", compare("lt", index, 0), compare("ge", index, -size))
            index = cast(select(wraps, add(index, size), index), "i64")
        if flat is not None:
            inside = binary("and", compare("ge", index, 0), compare("lt", index, size))
            index = select(inside, add(mul(flat, size), index), -1)
        flat = index
    assert flat is not None
    return flat


def _index(x: Value, indices: Sequence[Value | None]) -> Value:
    """NumPy's advanced indexing. A dimension indexed by an `arange` is sliced, and is a batch of the gather."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    shape = common_shape(index.shape for index in given.values())
    # A dimension of `x` is labelled by its number, and one of the indices by a tuple.
    index_labels: list[Hashable] = [(axis,) for axis in range(len(shape))]
    labels: list[Hashable] = list(range(x.rank))
    gathered = {}
    for dim, index in given.items():
        index = expand(index, shape)
        if (found := _as_slice(index, x.shape[dim])) and (found[0],) not in labels:
            axis, taken = found
            x, labels[dim] = slice_axis(x, dim, taken.start, len(taken), taken.step), (axis,)
        else:
            gathered[dim] = index
    if gathered:
        batch = [label for label in index_labels if label in labels]
        fresh = [label for label in index_labels if label not in labels]
        before = [dim for dim in range(min(gathered)) if dim not in given]
        after = [dim for dim in range(min(gathered), x.rank) if dim not in given]
        sizes = [x.shape[dim] for dim in gathered]
        axis = len(batch) + len(before)
        table = arrange(Term(x, labels), [*batch, *before, *gathered, *after])
        table = reshape(table, [*table.shape[:axis], math.prod(sizes), *table.shape[axis + len(sizes) :]])
        flat = arrange(Term(_flat_index(list(gathered.values()), sizes), index_labels), [*batch, *fresh])
        labels = [*batch, *before, *fresh, *after]
        untouched = {dim: x.shape[dim] for dim in (*before, *after)}
        x = gather(table, flat, axis, len(batch))
    else:
        untouched = {dim: size for dim, size in enumerate(x.shape) if dim not in given}
    # Adjacent indices leave their dimensions in their own place, and scattered ones in front.
    place = min(given) if max(given) - min(given) < len(given) else 0
    dims, extents = list(untouched), list(untouched.values())
    x = arrange(Term(x, labels), [*dims[:place], *index_labels, *dims[place:]])
    return expand(x, [*extents[:place], *shape, *extents[place:]])


@lowers("index.Tensor _unsafe_index.Tensor")
def _read_index(out: Type, x: Value, indices: Sequence[Value | None]) -> Value:
    return _index(x, indices)


@lowers("index_put _unsafe_index_put")
def _index_put(out: Type, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if any(index.size == 0 for _, index in given):
        return x
    if all(index.element != "i1" for _, index in given):
        values = reshape(values, values.shape[next((at for at, size in enumerate(values.shape) if size > 1), 0) :])
        return (add_into if accumulate else write_into)(x, partial(_index, indices=indices), values)
    dim, mask = given[0]
    trailing = x.rank - dim - mask.rank
    if len(given) > 1 or math.prod(values.shape[: max(values.rank - trailing, 0)]) > 1:
        raise Unsupported("a mask can only assign one value to all that it selects; use torch.where")
    values = reshape(cast(values, x.element), values.shape[max(values.rank - trailing, 0) :])
    return select(reshape(mask, mask.shape + (1,) * trailing), add(x, values) if accumulate else values, x)


def _take(table: Value, index: Value, axis: int) -> Value:
    """Negative indices do not wrap."""
    if _as_slice(index, table.shape[axis]):
        return _index(table, [None] * axis + [index])
    return gather(table, index, axis)


@lowers("index_select")
def _index_select(out: Type, x: Value, dim: int, index: Value) -> Value:
    return reshape(_take(reshape(x, x.shape or (1,)), reshape(index, [index.size]), axis_of(x, dim)), out.shape)


def _counts(index: Value, size: int) -> Value:
    return add_into(splat(0, [size], "f32"), partial(_take, index=index, axis=0), cast(1, "f32"))


@lowers("embedding")
def embedding(out: Type, table: Value, index: Value, padding: int, by_frequency: bool, sparse: bool) -> Value:
    rows = _take(table, index, 0)
    if by_frequency and table.node.differentiable:
        shares = div(1, reshape(_take(_counts(index, table.shape[0]), index, 0), (*index.shape, 1)))
        rows = with_gradient_of(mul(rows, shares), rows)
    if padding < 0 or not table.node.differentiable:
        return rows
    return select(reshape(compare("eq", index, padding), (*index.shape, 1)), detach(rows), rows)


@lowers("embedding_renorm")
def _embedding_renorm(out: Type, table: Value, index: Value, limit: float, order: float) -> Value:
    sizes = unary("abs", table)
    if math.isinf(order):
        norms = reduce("max", sizes, [1])
    else:
        norms = binary("pow", reduce("sum", binary("pow", sizes, order), [1]), 1 / order)
    shrinks = binary("and", compare("gt", _counts(index, table.shape[0]), 0), compare("gt", norms, limit))
    return mul(table, along(select(shrinks, div(limit, add(norms, 1e-7)), 1.0), 0, 2))


@lowers("histc")
def _histc(out: Type, x: Value, bins: int, low: Scalar, high: Scalar) -> Value:
    if low == high:
        raise Unsupported("it needs a min and a max")
    x = detach(cast(x, "f32"))
    inside = binary("and", compare("ge", x, low), compare("le", x, high))
    index = binary("min", cast(div(mul(sub(select(inside, x, low), low), bins), high - low), "i64"), bins - 1)
    return add_into(splat(0, [bins], "f32"), partial(_take, index=index, axis=0), cast(inside, "f32"))


def crop(x: Value, shape: Sequence[int], but: int | None = None) -> Value:
    for axis, size in enumerate(shape):
        x = x if axis == but else slice_axis(x, axis, 0, size)
    return x


def take_along(x: Value, index: Value, dim: int) -> Value:
    """`torch.gather`: every other dimension is a batch."""
    axis = axis_of(x, dim)
    places = reshape(index, index.shape or (1,))
    if x.rank and (found := _as_slice(places, x.shape[axis])) and found[0] == axis:
        run = found[1]
        return slice_axis(crop(x, places.shape, but=axis), axis, run.start, len(run), run.step)
    table = move_axis(crop(reshape(x, x.shape or (1,)), places.shape, but=axis), axis, -1)
    taken = gather(table, move_axis(places, axis, -1), table.rank - 1, table.rank - 1)
    return reshape(move_axis(taken, -1, axis), index.shape)


@lowers("gather")
def _gather(out: Type, x: Value, dim: int, index: Value, sparse: bool) -> Value:
    return take_along(x, index, dim)


def _scatter(accumulate: bool, out: Type, x: Value, dim: int, index: Value, source: Operand) -> Value:
    if index.size == 0:
        return x
    source = crop(source, index.shape) if isinstance(source, Value) and source.rank else cast(source, x.element)
    return (add_into if accumulate else write_into)(x, partial(take_along, index=index, dim=dim), source)


lowers("scatter.src scatter.value")(partial(_scatter, False))
lowers("scatter_add")(partial(_scatter, True))


@lowers("index_add")
def _index_add(out: Type, x: Value, dim: int, index: Value, source: Value, alpha: Scalar) -> Value:
    axis, table = axis_of(x, dim), reshape(x, x.shape or (1,))
    source = reshape(mul(source, alpha), resized(x.shape, axis, index.size))
    return reshape(add_into(table, partial(_take, index=reshape(index, [index.size]), axis=axis), source), x.shape)


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(out: Type, x: Value, dim: int, index: Value, fill: Operand) -> Value:
    chosen = splat(False, [x.shape[dim] if x.rank else 1], "i1")
    if index.size:
        chosen = write_into(chosen, partial(_index, indices=[index]), cast(True, "i1"))
    return select(along(chosen, axis_of(x, dim), x.rank) if x.rank else reshape(chosen, ()), cast(fill, x.element), x)


@lowers("put")
def _put(out: Type, x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    flat = _index_put(
        out, reshape(x, [x.size]), [reshape(index, [index.size])], reshape(source, [index.size]), accumulate
    )
    return reshape(flat, x.shape)


@lowers("take")
def _take_flat(out: Type, x: Value, index: Value) -> Value:
    return _index(reshape(x, [x.size]), [index])
