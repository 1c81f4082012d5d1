"""Values that a model's `forward` hands to the log, beside what it returns."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch

from ..errors import ExportError, calling_line, located


class GraphKeys(enum.Enum):
    """GLOBAL collections take all rows of a tensor, and LOCAL ones those of the first replica."""

    GLOBAL_MEAN_OBJECTS = "mean"
    GLOBAL_SUM_OBJECTS = "sum"
    GLOBAL_CONCAT_OBJECTS = "concat"
    LOCAL_MEAN_OBJECTS = "local_mean"
    LOCAL_SUM_OBJECTS = "local_sum"
    LOCAL_CONCAT_OBJECTS = "local_concat"


@dataclass
class Collected:
    """What one call of `forward` has added."""

    rows: int
    training: bool
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, kind: str, tensor: torch.Tensor) -> None:
        if not isinstance(name, str) or not name or name.startswith("epl."):
            raise misuse(f"{name!r} cannot name a logged value")
        if name in self.tensors:
            raise misuse(f"'{name}' is logged twice; give each value a name of its own")
        self.tensors[name], self.kinds[name] = tensor.detach().clone(), kind

    def by_rows(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """Takes a first dimension of several batches for the examples' tokens, flattened."""
        if tensor.dim() == 0 or len(tensor) % self.rows:
            raise misuse(f"'{name}' has shape {tuple(tensor.shape)}, but needs a row for each of {self.rows} examples")
        return tensor if len(tensor) == self.rows else tensor.reshape(self.rows, -1)

    def check_apart_from(self, outputs: dict[str, torch.Tensor]) -> None:
        if shared := sorted(self.tensors.keys() & outputs.keys()):
            raise ExportError(f"'{shared[0]}' names both an output of forward and a logged value; rename one")


current: ContextVar[Collected | None] = ContextVar("collected", default=None)


def misuse(reason: str) -> ExportError:
    return ExportError(located(calling_line(), reason))


@contextmanager
def collecting(rows: int, training: bool) -> Iterator[Collected]:
    collected = Collected(rows, training)
    token = current.set(collected)
    try:
        yield collected
    finally:
        current.reset(token)


def add_to_collection(tensor: torch.Tensor, key: GraphKeys, name: str | None = None) -> None:
    """Logs the mean, the sum or all of a tensor's values, for each training step and over each evaluation.

    Call it inside `forward`; it does nothing while the model runs in PyTorch. The default name is the key's and a
    number, as in `global_mean_0`.
    """
    if not isinstance(key, GraphKeys):
        raise misuse(f"the collection must be one of epl.GraphKeys, not {key!r}")
    if not isinstance(tensor, torch.Tensor):
        raise misuse(f"a collection takes a tensor, not a {type(tensor).__name__}")
    if (collected := current.get()) is None:
        return
    if name is None:
        name = f"{key.name.lower().removesuffix('objects')}{list(collected.kinds.values()).count(key.value)}"
    has_rows = tensor.dim() > 0 and len(tensor) % collected.rows == 0
    if key.value.endswith("concat"):
        tensor = tensor.reshape(()) if tensor.numel() == 1 and not has_rows else collected.by_rows(name, tensor)
    elif has_rows and key.value.startswith("local"):
        tensor = collected.by_rows(name, tensor)
    else:
        tensor = tensor.float().mean() if key.value.endswith("mean") else tensor.sum()
    collected.add(name, key.value, tensor)
