"""Scaled dot-product attention, brought to the four dimensions of `nn.attention`."""

import math
from collections.abc import Iterable

from ...graph.arithmetic import select
from ...graph.shapes import expand, repeat_each, reshape
from ...graph.value import Node, Text, Type, Value, make_several, needed_nodes, positions, random_key, splat
from .registry import lowers


def mask_sources(nodes: Iterable[Node]) -> set[Node]:
    """All that the biases of the attentions among `nodes` are computed from."""
    extras = [each for node in nodes if node.name == "nn.attention" for each in node.operands[3:]]
    return set(needed_nodes(each.node for each in extras if each.element == "f32"))


@lowers("scaled_dot_product_attention")
def _attention(
    out: Type,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Value:
    if dropout == 1:
        return splat(0, *out)
    if grouped:
        key, value = (repeat_each(x, x.rank - 3, query.shape[-3] // x.shape[-3]) for x in (key, value))
    leading = out.shape[:-2]
    heads = (leading[0] if leading else 1, math.prod(leading[1:]))

    def by_head(x: Value, rows: int, columns: int) -> Value:
        return reshape(expand(x, (*leading, rows, columns)), (*heads, rows, columns))

    operands = [by_head(x, *x.shape[-2:]) for x in (query, key, value)]
    if mask:
        # `select` works at the mask's own shape, below any expand.
        bias = select(mask, 0.0, -math.inf) if mask.element == "i1" else mask
        operands.append(by_head(bias, query.shape[-2], key.shape[-2]))
    if dropout:
        operands += [random_key(), positions(heads)]
    result = make_several(
        "nn.attention",
        operands,
        [Type((*heads, *out.shape[-2:]), "f32"), Type((*heads, out.shape[-2]), "f32")],
        scale=query.shape[-1] ** -0.5 if scale is None else float(scale),
        causal=bool(causal),
        dropout=float(dropout) or None,
        operandSegmentSizes=Text(f"array<i32: 1, 1, 1, {bool(mask):d}, {bool(dropout):d}, {bool(dropout):d}, 0, 0>"),
    )
    return reshape(result, out.shape)
