"""All that optimizers hold, as a tree: `state`, `param_groups`, and any other attribute.

A leaf that changes from step to step is a slot, and becomes a parameter of the role `optimizer`.
"""

import collections
import copy
import enum
import sys
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from ...graph.value import Scalar, Text, Type
from ..dtypes import DTYPES
from ..state import State
from .expressions import Owner

PREFIX = "optimizer."


class Weight(NamedTuple):
    """A step of a path that is a parameter of the model, as the keys of `state` are."""

    name: str


# The optimizer's number, then attributes, keys and indices. A weight's own value has the path `(Weight(name),)`.
Path = tuple[Hashable, ...]


def owner_of(path: Path) -> Owner:
    return next((each.name for each in path if isinstance(each, Weight)), None)


def name_of(path: Path) -> str:
    """`optimizer.WEIGHT.KEY` for an entry of `state`."""
    if owner := owner_of(path):
        path = (owner, *(each for each in path[1:] if each != "state" and not isinstance(each, Weight)))
    return PREFIX + ".".join(map(str, path))


@dataclass(eq=False)
class Slot:
    """Equal counters of several weights share one slot, and so share all that is computed from them."""

    name: str
    type: Type
    is_number: bool
    paths: list[Path]
    start: torch.Tensor | Scalar = 0

    def contents(self) -> torch.Tensor:
        start = torch.as_tensor(self.start).detach().to("cpu", DTYPES[self.type.element], copy=True)
        return (start if start.dim() else start.expand(self.type.shape)).contiguous()

    def initializer(self) -> Text | None:
        """None unless all elements start alike."""
        flat = torch.as_tensor(self.start).detach().flatten()
        if not bool(((flat == flat[0]) & flat.isfinite()).all()):
            return None
        return Text(f"#epl.init<constant({float(flat[0]):.17e})>")


def _has_attributes_to_follow(holder: object) -> bool:
    """An inner optimizer, or a helper object such as a projector."""
    if isinstance(holder, Optimizer | types.SimpleNamespace):
        return True
    package = type(holder).__module__.partition(".")[0]
    is_foreign = package == "torch" or (package in sys.stdlib_module_names and package != "__main__")
    return hasattr(holder, "__dict__") and not (is_foreign or isinstance(holder, type | enum.Enum | torch.nn.Module))


def map_leaves(
    attributes: Sequence[dict[str, Any]],
    optimizers: Sequence[Optimizer],
    state: State,
    change: Callable[[Path, Any], Any],
    kinds_of_leaves: tuple[type, ...] = (),
) -> list[dict[str, Any]]:
    """A copy of each optimizer's attributes, with changed leaves. What two holders share, their copies share."""
    copies: dict[int, Any] = {id(each): each for each in optimizers}

    def label(key: Hashable) -> Hashable:
        stored = state.find(key) if isinstance(key, torch.Tensor) else None
        return Weight(stored.name) if stored else key

    def visit_attributes(held: dict[str, Any], path: Path) -> dict[str, Any]:
        # PyTorch's tables of hooks, and the `step` that a scheduler has wrapped around the original.
        return {
            name: each if name.startswith("_optimizer_") else visit(each, (*path, name))
            for name, each in held.items()
            if not hasattr(each, "_wrapped_by_lr_sched")
        }

    def visit(held: Any, path: Path) -> Any:
        if id(held) in copies:
            return copies[id(held)]
        if isinstance(held, torch.Tensor) and state.find(held):
            return held
        if isinstance(held, kinds_of_leaves):
            return change(path, held)
        if isinstance(held, tuple) and not isinstance(held, torch.Size):
            parts = [visit(each, (*path, place)) for place, each in enumerate(held)]
            return type(held)(*parts) if hasattr(held, "_fields") else tuple(parts)
        if isinstance(held, dict | list | collections.deque):
            made: Any = copies.setdefault(id(held), copy.copy(held))
            for key, each in held.items() if isinstance(held, dict) else enumerate(held):
                made[key] = visit(each, (*path, label(key)))
            return made
        if not isinstance(held, torch.Tensor) and _has_attributes_to_follow(held):
            kind: Any = type(held)
            made = copies[id(held)] = kind.__new__(kind)
            vars(made).update(visit_attributes(vars(held), path))
            return made
        return change(path, set(held) if isinstance(held, set) else held)

    return [visit_attributes(each, (number,)) for number, each in enumerate(attributes)]
