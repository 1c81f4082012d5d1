"""Follows `torch.autocast` regions, whichever device they name. The example is on the CPU, but the model may not be."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .dtypes import HALVES
from .tracing import patched


def region_precision() -> str | None:
    """The type that products take in the innermost region; None outside any."""
    if torch.is_autocast_enabled("cpu"):
        return HALVES[torch.get_autocast_dtype("cpu")]
    torch.autocast_increment_nesting()
    return "f32" if torch.autocast_decrement_nesting() else None


@contextmanager
def following_autocast() -> Iterator[None]:
    initialize, is_enabled = torch.autocast.__init__, torch.is_autocast_enabled

    def on_cpu(
        self: torch.autocast, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None
    ) -> None:
        dtype = dtype or torch.get_autocast_dtype(device_type)
        is_narrow = enabled and dtype in HALVES
        initialize(self, "cpu", dtype if is_narrow else None, is_narrow, cache_enabled=False)

    def seems_enabled(*device: str) -> bool:
        # Transformers opens its float32 regions only if autocast is on, but `amp.level` may be set after the export.
        return sys._getframe(1).f_code.co_name == "maybe_autocast" or is_enabled(*device)

    with patched(torch.autocast, "__init__", on_cpu), patched(torch, "is_autocast_enabled", seems_enabled):
        yield
