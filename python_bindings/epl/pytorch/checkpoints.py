"""`epl.checkpoint`: marks the activations that recomputation keeps."""

import torch

from ..errors import ExportError, calling_line, located
from ..graph.value import make
from ..scopes import in_force
from .variables import Variable

# Without a result, it needs no gradient, and acts on the tensor itself even if the caller drops what is returned.
_library = torch.library.Library("epl", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("checkpoint(Tensor x) -> ()")  # type: ignore[no-untyped-call]
_library.impl("checkpoint", lambda x: None, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
MARK = torch.fx.node.has_side_effect(torch.ops.epl.checkpoint.default)


def checkpoint(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor. `gradient_checkpoint.type=collection` keeps such tensors, and recomputes the others."""
    if not isinstance(tensor, torch.Tensor):
        raise ExportError(located(calling_line(), f"epl.checkpoint takes a tensor, not a {type(tensor).__name__}"))
    if in_force.made_in_forward is not None:
        MARK(tensor)
    return tensor


def mark(variable: Variable) -> None:
    """Inputs and weights are there anyway, and integers are not worth a mark."""
    value = variable.read()
    if value.element == "f32" and value.node.operands:
        variable.replace(make("nn.checkpoint", [value], value.shape))
