"""Traces the experts of Transformers' mixtures as grouped matmuls, on rows that stay in their own order.

Most models choose their experts' code from one registry. The others loop over the experts in methods of their own.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .experts import grouped_linear
from .tracing import patched


def _spread(tokens: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """A row for each expert that a token has chosen, and that expert."""
    rows = tokens.flatten(0, -2).unsqueeze(1).expand(-1, chosen.shape[-1], -1)
    return rows.flatten(0, 1), chosen.flatten()


def _combine(rows: Tensor, weights: Tensor) -> Tensor:
    chosen = weights.shape[-1]
    return (rows.view(-1, chosen, rows.shape[1]) * weights.reshape(-1, chosen, 1)).sum(1)


def _shared(self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    rows, groups = _spread(hidden_states, top_k_index)

    def project(rows: Tensor, name: str) -> Tensor:
        weights = getattr(self, name)
        bias = getattr(self, f"{name}_bias") if self.has_bias else None
        return grouped_linear(rows, weights.transpose(1, 2) if self.is_transposed else weights, groups, bias)

    rows = self._apply_gate(project(rows, "gate_up_proj")) if self.has_gate else self.act_fn(project(rows, "up_proj"))
    return _combine(project(rows, "down_proj"), top_k_weights).to(hidden_states.dtype)


def _aria(self: Any, hidden_states: Tensor, router_logits: Tensor) -> Tensor:
    chosen, weights = self.route_tokens_to_experts(router_logits)
    rows, groups = _spread(hidden_states, chosen)
    gate, up = grouped_linear(rows, self.fc1.weight.transpose(1, 2), groups).chunk(2, -1)
    return _combine(grouped_linear(F.silu(gate) * up, self.fc2.weight.transpose(1, 2), groups), weights)


def _dbrx(self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    rows, groups = _spread(hidden_states, top_k_index)
    mlp = self.mlp
    gate, up, down = (each.view(self.num_experts, -1, self.hidden_size) for each in (mlp.w1, mlp.v1, mlp.w2))
    rows = mlp.activation_fn(grouped_linear(rows, gate, groups)) * grouped_linear(rows, up, groups)
    return _combine(grouped_linear(rows, down.transpose(1, 2), groups), top_k_weights).view(hidden_states.shape)


def _jet_route(router: Any, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The rows, their experts, their weights, and the router's logits."""
    logits = router.layer(tokens.flatten(0, -2)).float()
    best, chosen = logits.topk(router.top_k)
    return *_spread(tokens, chosen), best.softmax(1).type_as(tokens), logits


def _jet_mlp(self: Any, layer_input: Tensor) -> Tensor:
    rows, groups, weights, _ = _jet_route(self.router, layer_input)
    gate, up = grouped_linear(rows, self.input_linear.weight, groups).chunk(2, -1)
    rows = grouped_linear(self.activation(gate) * up, self.output_linear.weight, groups)
    result: Tensor = _combine(rows, weights).view(layer_input.shape) + self.bias
    return result


def _jet_queries(self: Any, layer_input: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
    rows, groups, weights, logits = _jet_route(self.router, layer_input)
    rows = grouped_linear(rows, self.input_linear.weight, groups)
    return rows.view(*layer_input.shape[:2], self.top_k, -1), logits, (groups, weights)


def _jet_outputs(self: Any, layer_input: Tensor, topo_info: tuple[Tensor, Tensor]) -> Tensor:
    groups, weights = topo_info
    rows = grouped_linear(layer_input.flatten(0, -2), self.output_linear.weight, groups)
    result: Tensor = _combine(rows, weights).view(*layer_input.shape[:2], -1) + self.bias
    return result


def _llama4(self: Any, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
    """Its own code gives every token to every expert, scaled to zero for those that it has not chosen."""
    tokens, experts = hidden_states.reshape(-1, self.hidden_dim), self.experts
    scores, logits = self.router(tokens)
    chosen = logits.topk(self.top_k).indices
    rows, groups = _spread(tokens, chosen)
    rows = rows * scores.gather(1, chosen).view(-1, 1)
    gate, up = grouped_linear(rows, experts.gate_up_proj.transpose(1, 2), groups).chunk(2, -1)
    rows = grouped_linear(experts.act_fn(gate) * up, experts.down_proj.transpose(1, 2), groups)
    return self.shared_expert(tokens) + rows.view(len(tokens), self.top_k, -1).sum(1), logits


def _longcat(self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    """The experts after the routed ones return their rows as they are."""
    rows, groups = _spread(hidden_states, top_k_index)
    if routed := self.num_routed_experts:
        nearest = groups.clamp(max=routed - 1)
        gate, up = grouped_linear(rows, self.gate_up_proj[:routed], nearest).chunk(2, -1)
        computed = grouped_linear(self.act_fn(gate) * up, self.down_proj, nearest)
        rows = torch.where((groups < routed).unsqueeze(1), computed, rows)
    return _combine(rows, top_k_weights).to(hidden_states.dtype)


def _phi_weight(scores: Tensor, weight: Tensor, chosen: Tensor, gates: Tensor, factor: Tensor) -> Tensor:
    """SparseMixer's estimator: the weight is scaled, but keeps the gradient of its softmax."""
    moving = scores.gather(-1, chosen) - (gates.detach() * scores).sum(-1, keepdim=True)
    return weight.detach() * (factor + (moving - moving.detach()))


def _step(self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    rows, groups = _spread(hidden_states, top_k_index)
    rows = self._apply_gate(grouped_linear(rows, self.gate_up_proj, groups))
    return _combine(grouped_linear(rows, self.down_proj, groups), top_k_weights).to(hidden_states.dtype)


def _switch(self: Any, hidden_states: Tensor, selected_experts: Tensor, routing_weights: Tensor) -> Tensor:
    """The experts are modules of their own, and a token that the router has dropped selects none."""
    experts = list(self.values())
    rows, groups = _spread(hidden_states, selected_experts.argmax(-1))
    rows = grouped_linear(rows, torch.stack([each.wi.weight for each in experts]), groups)
    rows = experts[0].dropout(experts[0].act(rows))
    rows = grouped_linear(rows, torch.stack([each.wo.weight for each in experts]), groups)
    return _combine(rows, routing_weights * selected_experts.sum(-1))


# By model type, class and method.
_OWN_LOOPS: dict[tuple[str, str, str], Callable[..., Any]] = {
    ("aria", "AriaExperts", "forward"): _aria,
    ("dbrx", "DbrxExperts", "forward"): _dbrx,
    ("jetmoe", "JetMoeMoE", "forward"): _jet_mlp,
    ("jetmoe", "JetMoeMoA", "map"): _jet_queries,
    ("jetmoe", "JetMoeMoA", "reduce"): _jet_outputs,
    ("llama4", "Llama4TextMoe", "forward"): _llama4,
    ("longcat_flash", "LongcatFlashExperts", "forward"): _longcat,
    ("step3p7", "Step3p7Experts", "forward"): _step,
    ("switch_transformers", "SwitchTransformersExperts", "forward"): _switch,
}


def _class_of(model_type: str, name: str) -> Any:
    """None unless the model has been imported."""
    return getattr(sys.modules.get(f"transformers.models.{model_type}.modeling_{model_type}"), name, None)


def _can_replace(method: Any, replacement: Callable[..., Any]) -> bool:
    """Not a method that the user has put in its place, nor one of a release whose arguments differ."""
    if not getattr(method, "__module__", "").startswith("transformers."):
        return False
    return list(inspect.signature(method).parameters) == list(inspect.signature(replacement).parameters)


@contextmanager
def grouping_experts() -> Iterator[None]:
    """An implementation that the user has registered is traced as it is."""
    with ExitStack() as stack:
        for (model_type, class_name, name), replacement in _OWN_LOOPS.items():
            owner = _class_of(model_type, class_name)
            if _can_replace(getattr(owner, name, None), replacement):
                stack.enter_context(patched(owner, name, replacement))
        if (estimator := _class_of("phimoe", "PhimoeMultiplier")) is not None:
            stack.enter_context(patched(estimator, "apply", _phi_weight))

        registry = getattr(sys.modules.get("transformers.integrations.moe"), "ALL_EXPERTS_FUNCTIONS", None)
        if registry is not None:
            look_up = registry.get_interface

            def choose(name: str | None, default: Callable[..., Any]) -> Callable[..., Any]:
                found: Callable[..., Any] = look_up(name, default)
                return _shared if getattr(found, "__module__", "").startswith("transformers.") else found

            stack.enter_context(patched(registry, "get_interface", choose))
        yield
