"""What the example batch fixes, beyond the program's inputs."""

import inspect
from collections.abc import Mapping

import torch

from ..pytorch.export import split_batch


class Example:
    def __init__(self, model: torch.nn.Module, batch: Mapping[str, object]) -> None:
        self.columns, self.keywords = split_batch(batch)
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

    def other_form(self, given: object) -> dict[str, torch.Tensor] | None:
        """An example like this batch, if some of its columns have another rank, as the labels do after mixup."""
        batch = self.named(given)
        if not isinstance(batch, Mapping):
            return None
        tensors = {name: each for name in self.columns if isinstance(each := batch.get(name), torch.Tensor)}
        others = {name: each for name, each in tensors.items() if each.dim() != self.columns[name].dim()}
        rows = {each.shape[:1] for each in tensors.values()}
        if not others or len(others) == len(tensors) or len(rows) > 1 or rows & {(), (0,)}:
            return None
        size = len(next(iter(self.columns.values())))
        filled = {name: each[torch.arange(size).clamp(max=len(each) - 1)] for name, each in others.items()}
        return self.columns | {
            name: each.float() if each.is_floating_point() else each for name, each in filled.items()
        }
