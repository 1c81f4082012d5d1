"""The annotations `replicate` and `split`."""

import numbers
import sys
import uuid
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

from .errors import ScopeError
from .scope_state import Mark, in_force, nested

if TYPE_CHECKING:
    import torch


def _new_key(place: str) -> str:
    """Each run of `forward` makes its scopes anew, and training and evaluation must agree on them."""
    if in_force.made_in_forward is None:
        return uuid.uuid4().hex
    in_force.made_in_forward[place] += 1
    return f"{place}#{in_force.made_in_forward[place]}"


def _watch_construction() -> None:
    from .pytorch.marks import watch_construction

    watch_construction()


class Scope:
    """What `replicate` and `split` return: a context manager, or the argument of `annotate`."""

    def __init__(self, kind: str, device_count: int, name: str | None) -> None:
        if isinstance(device_count, bool) or not isinstance(device_count, numbers.Integral) or device_count < 1:
            raise ScopeError(f"{kind} needs a positive whole device_count, not {device_count!r}")
        if name is not None and not (isinstance(name, str) and name):
            raise ScopeError(f"a scope's name is a non-empty string or None, not {name!r}")
        caller = sys._getframe(2)
        file, line = caller.f_code.co_filename, caller.f_lineno
        key = f"name {name}" if name else _new_key(f"{file}:{line}")
        self._mark: Mark = Mark(key, kind, int(device_count), name, file, line)

    def __enter__(self) -> Self:
        mark = _mark_of(self)
        if in_force.open and in_force.open[-1].key != mark.key and not in_force.colocated:
            raise nested(str(mark), in_force.open[-1])
        _watch_construction()
        in_force.open.append(mark)
        return self

    def __exit__(self, *exception: object) -> None:
        del in_force.open[-1:]  # `init` may have emptied it.

    def __repr__(self) -> str:
        return f"epl.{self._mark.spelling}"


def _mark_of(scope: object, by_default: bool = False) -> Mark:
    if not isinstance(scope, Scope):
        raise ScopeError(f"expected epl.replicate(n) or epl.split(n), not a {type(scope).__name__}")
    return scope._mark._replace(by_default=by_default, generation=in_force.generation)


def replicate(device_count: int, name: str | None = None) -> Scope:
    """A stage whose devices divide the batch. Scopes with one name are one stage."""
    return Scope("replicate", device_count, name)


def split(device_count: int, name: str | None = None) -> Scope:
    """A stage whose devices divide the weights. Scopes with one name are one stage."""
    return Scope("split", device_count, name)


def set_default_strategy(scope: Scope | None) -> None:
    """Gives this scope to what is built from now on outside any other. Another scope starts the next stage."""
    in_force.default = None if scope is None else _mark_of(scope, by_default=True)
    _watch_construction()


def annotate(modules: "torch.nn.Module | Iterable[torch.nn.Module]", scope: Scope) -> None:
    """Moves modules that exist already into a scope. Parts of them that have a scope of their own keep it."""
    from .pytorch.marks import move

    move(modules, _mark_of(scope))
