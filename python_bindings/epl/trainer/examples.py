"""What the example batch fixes, beyond the program's inputs."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from ..pytorch.dtypes import DTYPES, ELEMENTS
from ..pytorch.export import split_batch

Array = npt.NDArray[Any]


class Example:
    def __init__(self, model: torch.nn.Module, batch: Mapping[str, object]) -> None:
        self.columns, self.keywords = split_batch(batch)
        self.arrays: dict[str, Array] = {
            name: each.to(DTYPES[ELEMENTS[each.dtype]], copy=True).numpy(force=True)
            for name, each in self.columns.items()
        }
        """The columns, in the types that the program takes."""
        self.rows = len(next(iter(self.columns.values())))
        # What `forward` takes by name and was not given, with the defaults that it was traced with.
        self.defaults = {
            name: each.default
            for name, each in inspect.signature(model.forward).parameters.items()
            if name not in batch and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }

    def named(self, given: object) -> object:
        """A tuple's items take the names of the columns, in order."""
        is_tuple = isinstance(given, list | tuple) and len(given) == len(self.columns)
        return dict(zip(self.columns, given, strict=True)) if is_tuple else given  # type: ignore[call-overload]

    def conflict(self, given: Mapping[str, object]) -> str | None:
        """What of this batch the compiled model would ignore."""
        for name, compiled in (self.defaults | self.keywords).items():
            value = given.get(name, compiled)
            if value is compiled or (isinstance(value, bool | int | float | str) and value == compiled):
                continue
            if name in self.keywords:
                return f"has another '{name}' than the example batch's {compiled!r}, which is compiled in"
            return (
                f"has '{name}', which forward takes but the example batch lacked, so it would be ignored; "
                "compile with a batch that has it, or drop it from the data"
            )
        return None

    def complete(self, columns: Mapping[str, Array]) -> dict[str, Array]:
        """Adds stand-ins for the columns that a function does not read. Their sizes follow those of the others."""
        sizes = {
            (place == 0, old): new
            for name, array in columns.items()
            if array.ndim == self.arrays[name].ndim
            for place, (old, new) in enumerate(zip(self.arrays[name].shape, array.shape, strict=True))
        }

        def stand_in(array: Array) -> Array:
            return resized(array, [sizes.get((place == 0, size), size) for place, size in enumerate(array.shape)])

        return {name: columns[name] if name in columns else stand_in(array) for name, array in self.arrays.items()}

    def tensors(self, columns: Mapping[str, Array]) -> dict[str, torch.Tensor]:
        """For tracing, in the example's own types."""
        tensors = {name: torch.from_numpy(array) for name, array in columns.items()}
        return {
            name: each.to(self.columns[name].dtype) if each.dim() == self.columns[name].dim() else each
            for name, each in tensors.items()
        }


def resized(array: Array, shape: Sequence[int]) -> Array:
    """Cuts each dimension, or repeats its last entry."""
    for place, size in enumerate(shape):
        if size != array.shape[place]:
            array = array.take(np.arange(size).clip(max=array.shape[place] - 1), place)
    return array
