"""`epl.checkpoint`: marks the activations that recomputation keeps."""

import torch

from ..errors import ExportError, calling_line, located
from ..graph.value import make
from ..scope_state import in_force
from .notes import define_note
from .variables import Variable


def _mark(variable: Variable) -> None:
    """Inputs and weights are there anyway, and integers are not worth a mark."""
    value = variable.read()
    if value.element == "f32" and value.node.operands:
        variable.replace(make("nn.checkpoint", [value], value.shape))


# It acts on the tensor itself, so the caller may drop what `checkpoint` returns.
_MARK = define_note("checkpoint(Tensor x)", _mark)


def checkpoint(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor. `gradient_checkpoint.type=collection` keeps such tensors, and recomputes the others."""
    if not isinstance(tensor, torch.Tensor):
        raise ExportError(located(calling_line(), f"epl.checkpoint takes a tensor, not a {type(tensor).__name__}"))
    if in_force.made_in_forward is not None:
        _MARK(tensor)
    return tensor
