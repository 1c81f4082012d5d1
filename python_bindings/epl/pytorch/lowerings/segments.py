"""Reductions into places that an index chooses: scatter_reduce, index_reduce and embedding bags."""

import math
from functools import partial

from ...graph.arithmetic import Operand, add, along, arange, binary, cast, compare, div, mul, reduce, select, sub
from ...graph.shapes import broadcast, concat, expand, gather, move_axis, reshape, slice_axis
from ...graph.value import Type, Value, make, splat, unsupported
from ...graph.writes import add_into, write_into
from .elementwise import divide
from .indexing import crop, embedding, progression, take_along
from .reductions import product
from .registry import Unsupported, axis_of, lowers


def _neutral(kind: str, x: Value) -> Value:
    if kind == "prod":
        return cast(1, x.element)
    largest = math.inf if x.element == "f32" else 2**63 - 1 if x.element == "i64" else 2**31 - 1
    return cast(largest if kind == "amin" else -largest - 1, x.element)


def _combine_pairwise(kind: str, x: Value, index: Value, source: Value, own: Value) -> Value:
    """Along the last axis, every place looks at every entry of the source, and at its own where `own` says so."""
    last = x.rank - 1
    index = make("nn.in_range", [index], index.shape, what="index", limit=x.shape[last])
    pairs = (*x.shape, index.shape[last])
    index, source = (broadcast(each, [*range(last), last + 1], pairs) for each in (index, source))
    chosen = select(compare("eq", index, along(arange(x.shape[last]), 0, 2)), source, _neutral(kind, x))
    every = concat([reshape(select(own, x, _neutral(kind, x)), (*x.shape, 1)), chosen], x.rank)
    return product(x.type, every, x.rank) if kind == "prod" else reduce(kind[1:], every, [x.rank])


@lowers("scatter_reduce.two")
def _scatter_reduce(out: Type, x: Value, dim: int, index: Value, source: Value, kind: str, with_own: bool) -> Value:
    if index.size == 0:
        return x
    x, index, source = (reshape(each, each.shape or (1,)) for each in (x, index, source))
    x = cast(x, "i32") if x.element == "i1" else x
    axis, source = axis_of(x, dim), cast(crop(source, index.shape), x.element)
    places = partial(take_along, index=index, dim=axis)
    counts = add_into(splat(0, x.shape, "i64"), places, cast(1, "i64"))
    own = binary("or", compare("eq", counts, 0), with_own)
    if kind in ("sum", "mean"):
        total = add_into(select(own, x, 0), places, source)
        rounding = None if x.element == "f32" else "floor"
        result = total if kind == "sum" else divide(x.type, total, add(counts, cast(own, "i64")), rounding)
    else:
        reached = partial(crop, shape=index.shape, but=axis)
        part, index, source, own = (move_axis(each, axis, -1) for each in (reached(x), index, source, reached(own)))
        result = write_into(x, reached, move_axis(_combine_pairwise(kind, part, index, source, own), -1, axis))
    return reshape(result, out.shape)


@lowers("scatter.reduce scatter.value_reduce")
def _scatter_with(out: Type, x: Value, dim: int, index: Value, source: Operand, kind: str) -> Value:
    source = source if isinstance(source, Value) else splat(source, index.shape, x.element)
    return _scatter_reduce(out, x, dim, index, source, "sum" if kind == "add" else "prod", with_own=True)


@lowers("index_reduce")
def _index_reduce(out: Type, x: Value, dim: int, index: Value, source: Value, kind: str, with_own: bool) -> Value:
    source = reshape(source, source.shape or (1,))
    index = expand(along(reshape(index, [index.size]), axis_of(x, dim), source.rank), source.shape)
    return _scatter_reduce(out, x, dim, index, source, kind, with_own)


@lowers("masked_scatter")
def _masked_scatter(out: Type, x: Value, mask: Value, source: Value) -> Value:
    flat = reshape(expand(mask, out.shape), [math.prod(out.shape)])
    seen = make("nn.scan", [cast(flat, "i64")], flat.shape, axis=0)
    taken = gather(reshape(source, [source.size]), select(flat, sub(seen, 1), 0), 0)
    return select(mask, reshape(taken, out.shape), x)


_SUM, _MEAN, _MAX = range(3)


@lowers("embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    out: Type,
    table: Value,
    index: Value,
    offsets: Value,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    with_last: bool,
    padding: int | None,
) -> list[Value]:
    if by_frequency:
        raise Unsupported("scale_grad_by_freq must be False; an Embedding and a sum take it")
    bags = out.shape[0]
    length = index.size // bags
    # Bags of one length, as a matrix of indices gives them, keep their rows apart.
    regular = length * bags == index.size and progression(offsets) == (0, length)
    index = reshape(index, (bags, length) if regular else (index.size,))
    rows = embedding(out, table, index, -1, by_frequency, sparse)
    rows = mul(rows, reshape(weights, (*index.shape, 1))) if weights else rows
    counted = expand(compare("ne", index, -1 if padding is None else padding), index.shape)
    counted = reshape(counted, (*index.shape, 1))
    rows = select(counted, rows, -math.inf if mode == _MAX else 0.0)
    if regular:
        counts = reduce("sum", cast(counted, "f32"), [1])
        result = reduce("max" if mode == _MAX else "sum", rows, [1])
    else:
        started = compare("le", slice_axis(offsets, 0, 0, bags), along(arange(index.size), 0, 2))
        bag = sub(reduce("sum", cast(started, "i64"), [1]), 1)
        counts = make("nn.scatter_add", [cast(counted, "f32"), bag], (bags, 1), axis=0)
        kind = "amax" if mode == _MAX else "sum"
        result = _index_reduce(out, splat(0, *out), 0, bag, rows, kind, with_own=False)
    result = div(result, binary("max", counts, 1)) if mode == _MEAN else result
    rest = unsupported("only the first result of an embedding bag is supported", [], Type((), "i64"))
    return [select(compare("gt", counts, 0), result, 0.0), rest, rest, rest]
