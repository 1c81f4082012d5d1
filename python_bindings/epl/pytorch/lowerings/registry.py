"""The table of lowerings, and how they are called.

A lowering takes the type of the (first) result, then the operation's arguments in the order of its schema, with
values for tensors. What it returns is cast and broadcast to the result's type.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload

from ...graph.value import Value

LOWERINGS: dict[OpOverload, Callable[..., Any]] = {}

# The result's type already tells all that these do.
_IMPLIED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad", "generator"}


class Unsupported(Exception):
    """The operation has no lowering; the message, if any, tells what about this use of it is at fault."""


@dataclass
class WithUpdates:
    """A result, and new values for the arguments at these places."""

    result: Value | list[Value]
    updates: dict[int, Value]


def lowers[Function: Callable[..., Any]](names: str) -> Callable[[Function], Function]:
    """Registers a lowering for operations such as `relu add.Tensor prims.sum`."""

    def register(function: Function) -> Function:
        for name in names.split():
            op = operator.attrgetter(name if name.startswith("prims.") else f"aten.{name}")(torch.ops)
            LOWERINGS[op if isinstance(op, OpOverload) else op.default] = function
        return function

    return register


def lowering_arguments(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    return [
        args[place] if place < len(args) else kwargs.get(argument.name, argument.default_value)
        for place, argument in enumerate(op._schema.arguments)
        if argument.name not in _IMPLIED
    ]


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.rank, 1)


def axes_of(x: Value, dims: int | Iterable[int] | None) -> list[int]:
    """The axes of a reduction: all of them, if none is named."""
    named = [dims] if isinstance(dims, int) else list(dims or range(x.rank))
    return sorted(dim % x.rank for dim in named) if x.rank else []
