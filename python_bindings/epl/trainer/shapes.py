"""The shapes that variants are compiled for, and how a batch is brought to them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..graph.shapes import pad_axis, unbroadcast
from ..graph.value import Node, Scalar, Shape, Type, make, needed_nodes
from ..padding import Axis
from ..pytorch.lowerings.indexing import progression
from .examples import Array, resized

Shapes = dict[str, Shape]
Columns = Mapping[str, Array]


def shapes_of(columns: Columns) -> Shapes:
    return {name: array.shape for name, array in columns.items()}


def rows_of(shapes: Shapes) -> int:
    return next(iter(shapes.values()))[0]


def with_rows(shapes: Shapes, rows: int) -> Shapes:
    return {name: (rows, *shape[1:]) for name, shape in shapes.items()}


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def bucket(length: int) -> int:
    """The next of 16, 32, 48, 64, 96, and from 128 on of 1, 1.25 and 1.5 times a power of two."""
    if length <= 128:
        return round_up(length, 16 if length <= 64 else 32)
    power = 1 << (length - 1).bit_length() - 1
    return next(size for size in (power * 5 // 4, power * 3 // 2, power * 2) if size >= length)


def axes_between(small: Shapes, large: Shapes) -> list[Axis]:
    """Dimensions that grow from the same size to the same size count as one axis."""
    groups: dict[tuple[bool, int, int], list[tuple[str, int]]] = {}
    for name, shape in small.items():
        for place, (size, padded) in enumerate(zip(shape, large[name], strict=True)):
            if size != padded:
                groups.setdefault((place == 0, padded, size), []).append((name, place))
    return [Axis(tuple(places), padded, size) for (_, padded, size), places in groups.items()]


def padded(columns: Columns, shapes: Shapes, values: Mapping[str, Scalar], ignores_rows: bool) -> dict[str, Array]:
    """A row of padding repeats a real one. With `ignores_rows`, its labels are those that a loss ignores."""
    result = {}
    for name, array in columns.items():
        rows, value = len(array), values.get(name, 0)
        if array.shape[1:] != shapes[name][1:]:
            whole = np.full((rows, *shapes[name][1:]), value, array.dtype)
            whole[tuple(map(slice, array.shape))] = array
            array = whole
        result[name] = resized(array, shapes[name])
        if ignores_rows and value < 0:
            result[name][rows:] = value
    return result


def missing_positions(effects: Sequence[Node]) -> tuple[Node, int] | None:
    """A lookup of more positions than its table has, with the size of that. It would fail the job."""
    for node in needed_nodes(effects):
        if node.name == "nn.gather":
            indices, size = unbroadcast(node.operands[1])[0], node.operands[0].shape[node.attributes["axis"]]
            if (
                indices.rank == 1
                and (found := progression(indices))
                and found[0] + found[1] * (indices.size - 1) >= size
            ):
                return node, size - found[0]
    return None


def add_unused_rows(effects: Sequence[Node], size: int) -> None:
    """Makes a function take `size` rows, which the ranks can divide, and compute with only as many as it did."""
    for node in needed_nodes(effects):
        if node.name == "epl.input":
            shape, element = node.types[0]
            whole = make(node.name, [], *Type((size, *shape[1:]), element), **node.attributes)
            node.name, node.operands = "nn.slice", [whole]
            node.attributes = {"starts": [0] * len(shape), "steps": [1] * len(shape)}
        elif node.name == "epl.output" and node.operands[0].rank and "nn.hook" not in node.attributes:
            node.operands = [pad_axis(node.operands[0], 0, 0, size - node.operands[0].shape[0], 0)]
