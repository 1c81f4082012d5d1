"""Writing into part of a tensor. The part is named by a function that reads it, whose steps are then undone."""

from collections.abc import Callable

from .arithmetic import binary, cast, compare, div, reduce, select, with_gradient_of
from .shapes import expand, reshape, transpose
from .value import Node, Type, Value, make, splat

Reader = Callable[[Value], Value]


def _steps(whole: Type, read: Reader) -> tuple[list[Node], Value]:
    """The nodes through which `read` passes a tensor, last first, and the part that it reads."""
    source = make("placeholder", [], *whole)
    part = value = read(source)
    steps = []
    while value != source:
        steps.append(value.node)
        value = value.node.operands[0]
    return steps, part


def _undo(steps: list[Node], x: Value) -> Value:
    """The adjoint of the steps: each element is added at the place that it would be read from."""
    for step in steps:
        shape = step.operands[0].shape
        match step.name:
            case "nn.reshape":
                x = reshape(x, shape)
            case "nn.transpose":
                x = transpose(x, map(step.attributes["permutation"].index, range(x.rank)))
            case "nn.broadcast" if step.operands[0].size == x.size:
                x = reshape(x, shape)
            case "nn.broadcast":
                x = reduce("sum", x, set(range(x.rank)) - set(step.attributes["dims"]))
            case "nn.slice":
                x = make("nn.pad", [x], shape, **step.attributes)
            case "nn.gather":
                x = make("nn.scatter_add", [x, step.operands[1]], shape, **step.attributes)
            case _:
                raise NotImplementedError(f"writing through {step.name}")
    return x


def add_into(whole: Value, read: Reader, values: Value) -> Value:
    """`read(whole) += values`. Places that are read twice receive both."""
    steps, part = _steps(whole.type, read)
    element = "i32" if whole.element == "i1" else whole.element
    added = _undo(steps, expand(cast(values, element), part.shape))
    return cast(binary("add", cast(whole, element), added), whole.element)


def write_into(whole: Value, read: Reader, values: Value) -> Value:
    """`read(whole)[...] = values`. A place that is read twice receives the mean."""
    steps, part = _steps(whole.type, read)
    values = expand(cast(values, whole.element), part.shape)
    if any(step.name == "nn.gather" or Value(step).size > step.operands[0].size for step in steps):
        element = "i32" if whole.element == "i1" else whole.element
        counts = _undo(steps, splat(1, part.shape, element))
        if values.fill is not None:
            return select(compare("gt", counts, 0), cast(values.fill, whole.element), whole)
        sums = _undo(steps, cast(values, element))
        # As in PyTorch, each of the values for one place gets its whole gradient.
        means = with_gradient_of(sums, div(sums, binary("max", counts, 1)))
        return select(compare("gt", counts, 0), cast(means, whole.element), whole)
    if part.size == whole.size:
        return _undo(steps, values)
    return select(_undo(steps, splat(True, part.shape, "i1")), _undo(steps, values), whole)
