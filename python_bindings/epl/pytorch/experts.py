"""`epl.grouped_linear`: the matmul of a mixture of experts, in plain PyTorch and in a trace."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from ..graph.value import Type, Value
from .lowerings import LOWERINGS
from .lowerings.products import grouped_matmul

_library: Any = torch.library.Library("epl", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("grouped_linear(Tensor rows, Tensor weights, Tensor groups) -> Tensor")


def _compute(rows: torch.Tensor, weights: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
    # A copy of a matrix for each row costs nothing where there are no values.
    if is_fake(rows) or rows.is_meta:
        return torch.bmm(weights[groups], rows.unsqueeze(2)).squeeze(2)
    order = groups.argsort(stable=True)
    parts = rows[order].split(groups.bincount(minlength=len(weights)).tolist())  # type: ignore[no-untyped-call]
    return torch.cat([part @ weight.T for part, weight in zip(parts, weights, strict=True)])[order.argsort()]


def _lower(out: Type, rows: Value, weights: Value, groups: Value) -> Value:
    return grouped_matmul(rows, weights, groups, transposed=True)


_library.impl("grouped_linear", _compute, "CompositeImplicitAutograd")
LOWERINGS[torch.ops.epl.grouped_linear.default] = _lower


def grouped_linear(
    rows: torch.Tensor, weights: torch.Tensor, groups: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """`F.linear(rows[i], weights[groups[i]], bias[groups[i]])` for each row, as the experts of a mixture need it."""
    if rows.dim() != 2 or weights.dim() != 3 or groups.shape != rows.shape[:1] or weights.shape[2] != rows.shape[1]:
        shapes = ", ".join(str(tuple(each.shape)) for each in (rows, weights, groups))
        raise ValueError(f"grouped_linear takes the shapes (rows, in), (experts, out, in) and (rows,), not {shapes}")
    result: torch.Tensor = torch.ops.epl.grouped_linear.default(rows, weights, groups)
    if bias is None:
        return result
    # As a matmul, the bias lies and trains where its expert does.
    return result + grouped_linear(bias.new_ones(len(rows), 1), bias.unsqueeze(2), groups)
