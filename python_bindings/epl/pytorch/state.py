"""The tensors that outlast a step: parameters, buffers and constants, under their `state_dict()` names."""

from dataclasses import dataclass, field

import torch

from ..errors import ExportError
from ..graph.value import Dense, Half, Type
from .dtypes import DTYPES, ELEMENTS, HALVES, type_of

_LARGEST_LITERAL = 1024


@dataclass(eq=False)
class Stored:
    name: str
    tensor: torch.Tensor
    is_weight: bool
    aliases: list[str] = field(default_factory=list)
    trained: bool = False
    written: bool = False
    changes_in_eval: bool = False

    @property
    def type(self) -> Type:
        return type_of(self.tensor)

    @property
    def storage(self) -> Half | None:
        """The 16-bit type in which a weight stays, because no step changes it."""
        return HALVES.get(self.tensor.dtype) if self.is_weight and not (self.trained or self.written) else None

    def contents(self) -> torch.Tensor:
        return self.tensor.detach().to("cpu", DTYPES[self.type.element]).contiguous()

    def literal(self) -> Dense | None:
        """The value of a constant that is small enough to stand in the IR."""
        if self.is_weight or self.written or self.tensor.is_meta:
            return None
        flat = self.contents().flatten()
        if len(flat) <= _LARGEST_LITERAL:
            return Dense(self.type, flat.tolist())
        return Dense(self.type, flat[:1].tolist()) if bool((flat == flat[0]).all()) else None


class State:
    """Tensors are told apart by identity, so a tied weight is one entry."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._entries: dict[int, Stored] = {}
        for name, tensor in model.state_dict(keep_vars=True).items():
            _check_weight(name, tensor)
            if known := self.find(tensor):
                known.aliases.append(name)
            else:
                self._entries[id(tensor)] = Stored(name, tensor, is_weight=True)
        for name, parameter in model.named_parameters():
            if not self.find(parameter):
                raise ExportError(f"the parameter '{name}' is missing from state_dict(), so it could not be saved")
        self._refuse_shared_memory()

    def entries(self) -> list[Stored]:
        return list(self._entries.values())

    def find(self, tensor: torch.Tensor) -> Stored | None:
        return self._entries.get(id(tensor))

    def find_or_add(self, name: str, tensor: torch.Tensor) -> Stored:
        """The entry of a tensor that a graph reads. One outside `state_dict()` is a constant."""
        if known := self.find(tensor):
            return known
        taken = {each for entry in self.entries() for each in (entry.name, *entry.aliases)}
        while name in taken:
            name += "_"
        return self._entries.setdefault(id(tensor), Stored(name, tensor, is_weight=False))

    def _refuse_shared_memory(self) -> None:
        names: dict[int, str] = {}
        for entry in self.entries():
            if not entry.tensor.is_meta and names.setdefault(entry.tensor.data_ptr(), entry.name) != entry.name:
                raise ExportError(
                    f"'{names[entry.tensor.data_ptr()]}' and '{entry.name}' share memory but are different tensors; "
                    "to tie them, assign the same Parameter to both"
                )


def _check_weight(name: str, tensor: object) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise ExportError(f"the state_dict() entry '{name}' is a {type(tensor).__name__}, not a tensor")
    if torch.nn.parameter.is_lazy(tensor):
        raise ExportError(f"'{name}' has no shape yet; call the model once before exporting it")
    if tensor.dtype not in ELEMENTS:
        raise ExportError(
            f"'{name}' is {tensor.dtype}, but weights must be float32, bfloat16 or float16; call model.float()"
        )
    if tensor.numel() == 0:
        raise ExportError(f"'{name}' is empty, with shape {tuple(tensor.shape)}; remove it from the model")
