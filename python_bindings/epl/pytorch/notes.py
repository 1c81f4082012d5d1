"""Operations that compute nothing, and only carry a note through `torch.export` to the walk over its graph."""

from collections.abc import Callable
from typing import Any

import torch

NOTES: dict[object, Callable[..., object]] = {}

_library: Any = torch.library.Library("epl", "FRAGMENT")  # type: ignore[no-untyped-call]


def define_note(signature: str, read: Callable[..., object]) -> Callable[..., None]:
    """The walk calls `read` with the note's arguments, and variables for its tensors. It keeps the result."""
    name = _library.define(f"{signature} -> ()")
    _library.impl(name, lambda *arguments: None, "CompositeExplicitAutograd")
    note: Callable[..., None] = torch.fx.node.has_side_effect(getattr(torch.ops.epl, name).default)
    NOTES[note] = read
    return note
