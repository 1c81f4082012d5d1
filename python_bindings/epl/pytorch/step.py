"""One call of the model under the tracer, with all that watches it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.fx.traceback
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from ..errors import ExportError, located
from .autocast import following_autocast
from .branches import Branches
from .calls import CallRecorder, overwrite
from .collecting import collecting
from .functions import refusal, tracing_backwards
from .hooks import Hooks, refuse_node_hooks
from .mixtures import grouping_experts
from .origins import Annotations
from .python_state import Watch
from .rewrites import marking_cumulative_norms, rewrite, skipping_idle_moves
from .state import State
from .tracing import Trace, is_random, patched

Tensors = Mapping[str, torch.Tensor]


@dataclass
class Job:
    """What is exported."""

    model: torch.nn.Module
    keywords: Mapping[str, object]  # The entries of the batch that are no tensors.
    optimizer: torch.optim.Optimizer
    state: State
    annotations: Annotations
    asks_if_traced: bool = False


@dataclass
class Traced:
    outputs: dict[str, torch.Tensor]
    collections: dict[str, str]  # Of the outputs that are in one.
    # The weights to which autograd gives a gradient, if only of zeros.
    reached: set[str] = field(default_factory=set)


def tensors_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers(remove_duplicate=False))


def _reached_parameters(loss: torch.Tensor) -> set[int]:
    """Also refuses what autograd would run and the tracer has not seen: custom gradients, and hooks on its nodes."""
    pending: list[Any] = [loss.grad_fn]
    seen = set()
    lines = {}
    while pending:
        step = pending.pop()
        if step is None or step in seen:
            continue
        seen.add(step)
        pending += [following for following, _ in step.next_functions]
        if function := getattr(step, "_forward_cls", None):
            lines[function] = refusal(function)
        refuse_node_hooks(step)
    if lines:
        raise ExportError("\n".join(lines.values()))
    return {id(step.variable) for step in seen if hasattr(step, "variable")}


def _write_replaced_buffers(model: torch.nn.Module, before: Tensors) -> None:
    """Turns `self.buffer = new` into a write. torch.export misses such an assignment in a submodule."""
    after = dict(model.named_buffers(remove_duplicate=False))
    replaced = {name: after[name].clone() for name, old in before.items() if after.get(name, old) is not old}
    for name, new in replaced.items():
        overwrite(f"the buffer '{name}'", before[name], new)
        path, _, attribute = name.rpartition(".")
        model.get_submodule(path)._buffers[attribute] = before[name]


def _tensors(name: str, entry: object) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(entry, torch.Tensor):
        yield name, entry
    elif isinstance(entry, Mapping | list | tuple):
        for key, each in entry.items() if isinstance(entry, Mapping) else enumerate(entry):
            yield from _tensors(f"{name}.{key}" if name else str(key), each)


def named_outputs(returned: object) -> dict[str, torch.Tensor]:
    if isinstance(returned, torch.Tensor):
        returned = {"loss": returned}
    if not isinstance(returned, Mapping):
        raise ExportError(f"forward must return the loss or a mapping with 'loss', not a {type(returned).__name__}")
    outputs = dict(_tensors("", returned))
    if "loss" not in outputs:
        raise ExportError(f"forward returned no tensor named 'loss', only {list(outputs)}")
    loss = outputs["loss"]
    if not loss.is_floating_point() or loss.numel() != 1:
        raise ExportError(f"the loss must be a float32 scalar, not {loss.dtype} of shape {tuple(loss.shape)}")
    return outputs


class Step:
    """Made inside the tracer, from the fake columns, and from the real columns and tensors of the model."""

    def __init__(self, job: Job, training: bool, fake_columns: Tensors, columns: Tensors, tensors: Tensors) -> None:
        self._job, self._training = job, training
        fakes = tensors_of(job.model)
        pairs = [(fake_columns[name], columns[name]) for name in columns]
        self.trace = Trace([*pairs, *((fakes[name], real) for name, real in tensors.items())])
        given = set(map(id, columns.values()))
        originals = self.trace.originals
        self._branches = Branches(
            self.trace,
            [node for node, real in originals.items() if id(real) in given or real.requires_grad],
            [node for node, real in originals.items() if (found := job.state.find(real)) and found.is_weight],
        )

    def _truth(self, tensor: torch.Tensor) -> Any:
        """PyTorch's own functions, such as its losses, also branch, where the recorder does not see it."""
        is_traced = get_proxy_mode() and self.trace.node_of(tensor)
        truth = self._branches.truth(tensor) if is_traced else NotImplemented
        return torch.Tensor.__bool__(tensor) if truth is NotImplemented else truth

    def run(self, columns: Tensors, watch: Watch | None = None) -> Traced:
        """Without a watch this is a probe, which leaves the buffers that `forward` replaces as they are."""
        job, training = self._job, self._training
        weights = [entry for entry in job.state.entries() if entry.is_weight]
        hooks = Hooks(self.trace, job.model, job.optimizer if training else None, weights)
        recorder = CallRecorder(job.annotations.origin, [hooks.intercept, self._branches.intercept, rewrite])
        with ExitStack() as stack:
            for context in (
                torch.fx.traceback.preserve_node_meta(),
                job.annotations.following(),
                following_autocast(),
                skipping_idle_moves(),
                grouping_experts(),
                patched(FakeTensor, "__bool__", lambda tensor: self._truth(tensor)),
                recorder,
            ):
                stack.enter_context(context)
            buffers = dict(job.model.named_buffers(remove_duplicate=False))
            with ExitStack() as forward:
                collected = forward.enter_context(collecting(len(next(iter(columns.values()))), training))
                for each in (hooks.collecting(), marking_cumulative_norms(job.model), tracing_backwards(training)):
                    forward.enter_context(each)
                if watch:
                    forward.enter_context(watch.watching())
                outputs = named_outputs(job.model(**columns, **job.keywords))
            collected.check_apart_from(outputs)
            outputs = {name: output.clone() for name, output in outputs.items() if name == "loss" or not training}
            traced = Traced(outputs | collected.tensors, collected.kinds)
            if watch:
                _write_replaced_buffers(job.model, buffers)
                if watch.seeding and any(map(is_random, self.trace.graph.nodes)):
                    reason = "forward seeds PyTorch's generator, but EPL has its own; keep fixed noise in a buffer"
                    raise ExportError(located(watch.seeding, reason))
            if training:
                reached = _reached_parameters(outputs["loss"])
                traced.reached = {each.name for each in weights if id(self.trace.fakes.get(id(each.tensor))) in reached}
                hooks.trace(outputs["loss"], reached, recorder)
        return traced
