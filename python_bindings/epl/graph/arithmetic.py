"""Elementwise operations and reductions. Operands broadcast, and a Python number takes its partner's type."""

from collections.abc import Iterable, Sequence
from typing import Any

from .shapes import broadcast, common_shape, expand, unbroadcast
from .value import Case, Element, Half, Scalar, Value, make, positions, splat

Operand = Value | Scalar

_WIDTHS: Sequence[Element] = ("i1", "i32", "i64", "f32")


def _elementwise(name: str, operands: Sequence[Value], element: Element, **attributes: object) -> Value:
    """Computes only along the dimensions in which some operand varies, and broadcasts the result."""
    shape = common_shape(operand.shape for operand in operands)
    cores = [unbroadcast(expand(operand, shape)) for operand in operands]
    varying = sorted({dim for _, dims in cores for dim in dims})
    small = [shape[dim] for dim in varying]
    operands = [broadcast(core, [varying.index(dim) for dim in dims], small) for core, dims in cores]
    return broadcast(make(name, operands, small, element, **attributes), varying, shape)


def cast(x: Operand, element: Element) -> Value:
    if not isinstance(x, Value):
        return splat(x, (), element)
    if x.element == element:
        return x
    if x.fill is not None:
        return splat(x.fill, x.shape, element)
    return _elementwise("nn.cast", [x], element)


def rounded(x: Value, half: Half) -> Value:
    """The nearest numbers of a 16-bit type, in f32. The gradient is rounded too."""
    core, dims = unbroadcast(x)
    element: Any = half
    result = make("nn.cast", [make("nn.cast", [core], core.shape, element)], core.shape, "f32")
    result.node.differentiable = result.node.operands[0].node.differentiable = core.node.differentiable
    return broadcast(result, dims, x.shape)


def _widest(*operands: Operand, least: Element = "i1") -> Element:
    def needs(x: Operand) -> Element:
        if isinstance(x, Value):
            return x.element
        if isinstance(x, float):
            return "f32"
        return "i1" if isinstance(x, bool) else "i32" if abs(x) < 2**31 else "i64"

    return max(least, *map(needs, operands), key=_WIDTHS.index)


def unary(name: str, x: Value) -> Value:
    return _elementwise(f"nn.{name}", [x], x.element)


def binary(name: str, a: Operand, b: Operand) -> Value:
    element = _widest(a, b)
    a, b = cast(a, element), cast(b, element)
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1, "or": 0, "and": 1 if element == "i1" else -1}
    if name in neutral:
        shape = common_shape([a.shape, b.shape])
        if b.fill == neutral[name]:
            return expand(a, shape)
        if a.fill == neutral[name] and name not in ("sub", "div", "pow"):
            return expand(b, shape)
    return _elementwise(f"nn.{name}", [a, b], element)


def add(a: Operand, b: Operand) -> Value:
    return binary("add", a, b)


def sub(a: Operand, b: Operand) -> Value:
    return binary("sub", a, b)


def mul(a: Operand, b: Operand) -> Value:
    return binary("mul", a, b)


def div(a: Operand, b: Operand) -> Value:
    return binary("div", a, b)


def compare(predicate: str, a: Operand, b: Operand) -> Value:
    element = _widest(a, b, least="i32")
    return _elementwise(
        "nn.compare", [cast(a, element), cast(b, element)], "i1", predicate=Case("Predicate", predicate)
    )


def select(mask: Value, on_true: Operand, on_false: Operand) -> Value:
    element = _widest(on_true, on_false)
    return _elementwise("nn.select", [mask, cast(on_true, element), cast(on_false, element)], element)


def detach(x: Value) -> Value:
    if not x.node.differentiable:
        return x
    core, dims = unbroadcast(x)
    detached = make("nn.detach", [core], core.shape)
    detached.node.differentiable = False
    return broadcast(detached, dims, x.shape)


def with_gradient_of(source: Value, x: Value) -> Value:
    """The numbers of `x`, with a gradient that goes to `source` unchanged."""
    if not source.node.differentiable:
        return detach(x)
    finite = compare("lt", unary("abs", source), float("inf"))
    return add(detach(x), select(finite, sub(source, detach(source)), 0))


def reduce(kind: str, x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    """With `keep`, each reduced axis stays, with size 1."""
    dropped = sorted(axes)
    if not dropped:
        return x
    kept = [axis for axis in range(x.rank) if axis not in dropped]
    result = make("nn.reduce", [x], [x.shape[axis] for axis in kept], kind=Case("Reduction", kind), axes=dropped)
    if keep:
        return broadcast(result, kept, [size if axis in kept else 1 for axis, size in enumerate(x.shape)])
    return result


def arange(count: int) -> Value:
    return positions([count])


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, placed to broadcast along one axis of a tensor of that rank."""
    return broadcast(x, [axis], [x.size if each == axis else 1 for each in range(rank)])
