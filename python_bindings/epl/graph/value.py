"""Nodes and values. Nothing reaches the module until `emit`, so an unused node costs nothing."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..errors import Location

Element = Literal["i1", "i32", "i64", "f32"]
Half = Literal["f16", "bf16"]
Shape = tuple[int, ...]
Scalar = bool | int | float

_location: ContextVar[Location | None] = ContextVar("location", default=None)
_origin: ContextVar[object] = ContextVar("origin", default=None)
_precision: ContextVar[str | None] = ContextVar("precision", default=None)
_serials = itertools.count()

PRODUCTS = ("nn.contract", "nn.grouped_matmul", "nn.conv", "nn.conv_input_grad", "nn.attention")
PRECISION = "nn.precision"


class Type(NamedTuple):
    shape: Shape
    element: Element

    def __str__(self) -> str:
        return "tensor<" + "x".join([*map(str, self.shape), self.element]) + ">"


class Case(NamedTuple):
    """An attribute that is a case of an enumeration."""

    enumeration: str
    word: str


class Symbol(NamedTuple):
    """An attribute that refers to a parameter."""

    name: str


class Text(NamedTuple):
    """An attribute in MLIR's syntax."""

    text: str


class Dense(NamedTuple):
    """An attribute that holds a tensor: all of its elements, or one that fills it."""

    type: Type
    elements: Sequence[Scalar]


class FreshStream:
    """An attribute that becomes the number of a random stream that no other node uses."""


@dataclass(eq=False)
class Node:
    """An operation of a dialect, or one of `splat`, `placeholder` and `unsupported`."""

    name: str
    operands: Sequence["Value"]
    types: Sequence[Type]
    attributes: dict[str, Any]
    differentiable: bool = False
    location: Location | None = field(default_factory=_location.get)
    origin: object = field(default_factory=_origin.get)  # The frontend's note of what made the node.
    serial: int = field(default_factory=_serials.__next__)


@dataclass(frozen=True)
class Value:
    node: Node
    index: int = 0

    @property
    def type(self) -> Type:
        return self.node.types[self.index]

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def element(self) -> Element:
        return self.type.element

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fill(self) -> Scalar | None:
        """The number in every element, if that is known."""
        return self.node.attributes["fill"] if self.node.name == "splat" else None


@contextmanager
def at(location: Location | None) -> Iterator[None]:
    """Gives this location to the nodes made inside."""
    token = _location.set(location)
    try:
        yield
    finally:
        _location.reset(token)


@contextmanager
def made_by(origin: object) -> Iterator[None]:
    """Gives this origin to the nodes made inside."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


@contextmanager
def in_precision(precision: str | None) -> Iterator[None]:
    """Fixes the type of the operands of the products made inside. None leaves it to `amp.level`."""
    token = _precision.set(precision)
    try:
        yield
    finally:
        _precision.reset(token)


def make_several(name: str, operands: Sequence[Value], types: Sequence[Type], /, **attributes: object) -> Value:
    """The first result of a new node. The others are statistics that only its gradient reads."""
    differentiable = types[0].element == "f32" and any(operand.node.differentiable for operand in operands)
    if name in PRODUCTS and (precision := _precision.get()):
        attributes[PRECISION] = precision
    return Value(Node(name, operands, types, attributes, differentiable))


def make(
    name: str, operands: Sequence[Value], shape: Iterable[int], element: Element | None = None, /, **attributes: object
) -> Value:
    """The result of a new node; by default its elements are like those of the first operand."""
    return make_several(name, operands, [Type(tuple(shape), element or operands[0].element)], **attributes)


def splat(fill: Scalar, shape: Iterable[int], element: Element) -> Value:
    if element in ("i32", "i64"):
        half = 2 ** (int(element[1:]) - 1)
        fill = (int(fill) + half) % (2 * half) - half if math.isfinite(fill) else 0
    else:
        fill = float(fill) if element == "f32" else bool(fill)
    return make("splat", [], shape, element, fill=fill)


def constant(elements: Sequence[Scalar], shape: Iterable[int], element: Element) -> Value:
    if all(each == elements[0] for each in elements):
        return splat(elements[0], shape, element)
    kind = Type(tuple(shape), element)
    return make("nn.constant", [], *kind, value=Dense(kind, elements))


def positions(shape: Sequence[int]) -> Value:
    """Each element's row-major number."""
    return make("nn.iota", [], shape, "i64", steps=[math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def random_key() -> Value:
    return make("nn.key", [], (), "i64", stream=FreshStream())


def unsupported(reason: str | None, operands: Sequence[Value], kind: Type) -> Value:
    """A value that is an error if an output needs it. Without a reason, it only passes on its operands' errors."""
    return make("unsupported", operands, *kind, reason=reason)


def needed_nodes(roots: Iterable[Node]) -> list[Node]:
    """These nodes and all that they depend on, in the order of their making."""
    found = set(roots)
    pending = list(found)
    while pending:
        for operand in pending.pop().operands:
            if operand.node not in found:
                found.add(operand.node)
                pending.append(operand.node)
    return sorted(found, key=lambda node: node.serial)
