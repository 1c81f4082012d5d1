"""Traces the experts of Transformers' mixtures as grouped matmuls, whichever implementation the model names."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from ..graph.value import Type, Value
from .lowerings import LOWERINGS
from .lowerings.products import grouped_matmul
from .tracing import patched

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


def _forward(
    experts: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    tokens, chosen = top_k_index.shape
    groups = top_k_index.flatten()

    def project(rows: torch.Tensor, name: str) -> torch.Tensor:
        weights = getattr(experts, name)
        bias = getattr(experts, f"{name}_bias") if experts.has_bias else None
        return grouped_linear(rows, weights.transpose(1, 2) if experts.is_transposed else weights, groups, bias)

    rows = hidden_states.unsqueeze(1).expand(-1, chosen, -1).flatten(0, 1)
    if experts.has_gate:
        rows = experts._apply_gate(project(rows, "gate_up_proj"))
    else:
        rows = experts.act_fn(project(rows, "up_proj"))
    rows = project(rows, "down_proj").view(tokens, chosen, -1)
    return (rows * top_k_weights.view(tokens, chosen, 1)).sum(1).to(hidden_states.dtype)


@contextmanager
def grouping_experts() -> Iterator[None]:
    """An implementation that the user has registered is traced as it is."""
    registry = getattr(sys.modules.get("transformers.integrations.moe"), "ALL_EXPERTS_FUNCTIONS", None)
    if registry is None:
        yield
        return
    look_up = registry.get_interface

    def choose(name: str | None, default: Callable[..., Any]) -> Callable[..., Any]:
        found: Callable[..., Any] = look_up(name, default)
        return _forward if getattr(found, "__module__", "").startswith("transformers.") else found

    with patched(registry, "get_interface", choose):
        yield
