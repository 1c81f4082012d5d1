"""The lowerings of ATen operations to `nn`, a file for each family. Importing a file registers its lowerings."""

from . import (
    activations,
    attention,
    elementwise,
    indexing,
    losses,
    movement,
    norms,
    ordering,
    products,
    reductions,
    segments,
    sources,
    special,
    windows,
)
from .registry import LOWERINGS, Unsupported, WithUpdates, lowering_arguments

__all__ = [
    "LOWERINGS", "Unsupported", "WithUpdates", "activations", "attention", "elementwise", "indexing", "losses",
    "lowering_arguments", "movement", "norms", "ordering", "products", "reductions", "segments", "sources",
    "special", "windows",
]  # fmt: skip
