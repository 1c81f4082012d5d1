"""Sorting and searching."""

from functools import partial

from ...graph.arithmetic import Operand, along, arange, binary, cast, compare, detach, div, reduce, select, sub
from ...graph.shapes import expand, move_axis, pad_axis, reshape, resized, slice_axis
from ...graph.value import Type, Value, make_several
from .indexing import take_along
from .registry import axis_of, lowers


def _is_nan(x: Value) -> Value:
    return compare("ne", x, x)


def _count(mask: Value) -> Value:
    return reduce("sum", cast(mask, "i64"), [mask.rank - 1])


def order_of(x: Value, axis: int, descending: bool = False) -> Value:
    """The indices of a stable sort."""
    rows = move_axis(detach(x), axis, -1)
    rows = cast(rows, "i32") if rows.element == "i1" else rows
    order = make_several("nn.argsort", [rows], 2 * [Type(rows.shape, "i64")], descending=descending)
    return move_axis(order, -1, axis)


def _ranked(out: Type, x: Value, dim: int, descending: bool, start: int, count: int) -> list[Value]:
    """A run of the sorted values along an axis, and their indices."""
    x = reshape(x, x.shape or (1,))
    indices = slice_axis(order_of(x, axis_of(x, dim), descending), axis_of(x, dim), start, count)
    return [reshape(take_along(x, indices, dim), out.shape), reshape(indices, out.shape)]


@lowers("sort")
def _sort(out: Type, x: Value, dim: int, descending: bool) -> list[Value]:
    return _ranked(out, x, dim, descending, 0, x.shape[dim] if x.rank else 1)


lowers("sort.stable")(lambda out, x, stable, dim, descending: _sort(out, x, dim, descending))
lowers("kthvalue")(lambda out, x, k, dim, keep: _ranked(out, x, dim, False, k - 1, 1))


def _middle(skips_nan: bool, out: Type, x: Value, dim: int, keep: bool) -> list[Value]:
    x = reshape(x, x.shape or (1,))
    axis = axis_of(x, dim)
    numbers = reduce("sum", cast(compare("eq", x, x), "i64"), [axis], keep=True)
    place = div(binary("max", sub(numbers, 1), 0), 2)
    if not skips_nan:
        place = select(compare("lt", numbers, x.shape[axis]), numbers, place)
    index = take_along(order_of(x, axis), place, axis)
    return [reshape(take_along(x, index, axis), out.shape), reshape(index, out.shape)]


def _middle_of_all(skips_nan: bool, out: Type, x: Value) -> Value:
    return _middle(skips_nan, out, reshape(x, [x.size]), 0, False)[0]


for _name, _skips in (("median", False), ("nanmedian", True)):
    lowers(f"{_name}.dim")(partial(_middle, _skips))
    lowers(_name)(partial(_middle_of_all, _skips))


@lowers("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    out: Type, table: Value, x: Operand, narrow: bool, right: bool, side: str | None = None, sorter: object = None
) -> Value:
    """A count needs no order, so the sorter goes unused."""
    x = x if isinstance(x, Value) else cast(x, "f32" if isinstance(x, float) else "i64")
    rows = reshape(table, resized(table.shape, table.rank - 1, 1, table.shape[-1])) if table.rank > 1 else table
    beyond = compare("gt" if right or side == "right" else "ge", rows, reshape(x, (*x.shape, 1)))
    return sub(table.shape[-1], _count(beyond))


lowers("bucketize.Tensor bucketize.Scalar")(lambda out, x, table, *options: _searchsorted(out, table, x, *options))


def _running_extreme(predicate: str, out: Type, x: Value, dim: int) -> list[Value]:
    """By doubling strides. Of equal entries the last wins, and a NaN beats all."""
    x = reshape(x, x.shape or (1,))
    axis = axis_of(x, dim)
    places = along(arange(x.shape[axis]), axis, x.rank)
    best, indices = detach(x), expand(places, x.shape)
    for level in range((x.shape[axis] - 1).bit_length()):
        earlier, earlier_indices = (pad_axis(each, axis, 1 << level, -(1 << level), 0) for each in (best, indices))
        stays = binary(
            "or", binary("or", compare(predicate, best, earlier), _is_nan(best)), compare("lt", places, 1 << level)
        )
        best, indices = select(stays, best, earlier), select(stays, indices, earlier_indices)
    return [reshape(take_along(x, indices, axis), out.shape), reshape(indices, out.shape)]


lowers("cummax")(partial(_running_extreme, "ge"))
lowers("cummin")(partial(_running_extreme, "le"))
