"""Which uses of `replicate` and `split` are in force."""

import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from .errors import Location, ScopeError

COLOCATE = "cluster.colocate_split_and_replicate"


class Mark(NamedTuple):
    """One use of a scope. It holds only built-in types, so that a pickled model loads without EPL."""

    key: str  # Marks with one key are one stage.
    kind: str
    device_count: int
    name: str | None
    file: str
    line: int
    by_default: bool = False
    generation: str = ""

    @property
    def location(self) -> Location | None:
        return Location(self.file, self.line, 1) if self.file else None

    @property
    def spelling(self) -> str:
        return f"{self.kind}({self.device_count}{f', name={self.name!r}' if self.name else ''})"

    def __str__(self) -> str:
        role = "the default strategy " if self.by_default else ""
        return f"{role}{self.spelling} of {self.file}:{self.line}" if self.file else f"the implicit {self.spelling}"


@dataclass
class _InForce:
    open: list[Mark] = field(default_factory=list)
    default: Mark | None = None
    colocated: bool = False
    initialized: bool = False
    generation: str = field(default_factory=lambda: uuid.uuid4().hex)
    forgotten: set[str] = field(default_factory=set)  # Earlier generations.
    made_in_forward: Counter[str] | None = None

    def current(self) -> Mark | None:
        return self.open[-1] if self.open else self.default


in_force = _InForce()


def reset(colocated: bool) -> None:
    """The first call leaves the scopes of existing models alone, so a script may build its model before `init`."""
    if in_force.initialized:
        in_force.forgotten.add(in_force.generation)
        in_force.generation = uuid.uuid4().hex
    in_force.open, in_force.default, in_force.colocated, in_force.initialized = [], None, colocated, True


@contextmanager
def running_forward() -> Iterator[None]:
    """Sets aside the scopes around `export`, which say nothing about the model."""
    around = in_force.open, in_force.default
    in_force.open, in_force.default, in_force.made_in_forward = [], None, Counter()
    try:
        yield
    finally:
        in_force.open, in_force.default = around
        in_force.made_in_forward = None


def nested(inner: str, outer: Mark) -> ScopeError:
    return ScopeError(
        f"{inner} is nested in {outer}, but a stage cannot hold another; "
        f"close the outer scope first, or set {COLOCATE} in epl.init so that both share their devices"
    )
