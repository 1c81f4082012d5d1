"""Runs torch.export on a model in one of its modes."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.fx.traceback
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ..errors import ExportError, ScopeError, located
from .calls import CallRecorder, overwrite, raising_location
from .collecting import collecting
from .functions import refusal, tracing_backwards
from .origins import Annotations


@dataclass
class Capture:
    program: torch.export.ExportedProgram
    root: torch.nn.Module  # The program's parameters are named from here.
    outputs: list[str]
    collections: dict[str, str]  # Of the outputs that are in one.


def _refuse_custom_gradients(loss: torch.Tensor) -> None:
    """The tracer keeps only an autograd.Function's forward, whose gradient is not the one the user wrote."""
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
    if lines:
        raise ExportError("\n".join(lines.values()))


def _write_replaced_buffers(model: torch.nn.Module, before: Mapping[str, torch.Tensor]) -> None:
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


def _named_outputs(returned: object) -> dict[str, torch.Tensor]:
    if isinstance(returned, torch.Tensor):
        returned = {"loss": returned}
    if not isinstance(returned, Mapping):
        raise ExportError(f"forward must return the loss or a mapping with 'loss', not a {type(returned).__name__}")
    outputs = dict(_tensors("", returned))
    if "loss" not in outputs:
        raise ExportError(f"forward returned no tensor named 'loss', only {list(outputs)}")
    loss = outputs["loss"]
    if loss.dtype != torch.float32 or loss.numel() != 1:
        raise ExportError(f"the loss must be a float32 scalar, not {loss.dtype} of shape {tuple(loss.shape)}")
    return outputs


class _Root(torch.nn.Module):
    """Gives every model one signature: the columns in order, and a tuple of outputs."""

    def __init__(self, model: torch.nn.Module, run: Callable[..., tuple[torch.Tensor, ...]]) -> None:
        super().__init__()
        self.model = model
        self.run = run

    def forward(self, *columns: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.run(*columns)


@contextmanager
def _in_mode(model: torch.nn.Module, training: bool) -> Iterator[None]:
    """A model that is already training stays as it is, so that parts put in eval mode on purpose remain so."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        if not (training and model.training):
            model.train(training)
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def capture(
    model: torch.nn.Module, batch: Mapping[str, torch.Tensor], training: bool, annotations: Annotations
) -> Capture:
    names: list[str] = []
    collections: dict[str, str] = {}

    def run(*columns: torch.Tensor) -> tuple[torch.Tensor, ...]:
        try:
            with torch.fx.traceback.preserve_node_meta(), annotations.following(), CallRecorder(annotations.origin):
                buffers = dict(model.named_buffers(remove_duplicate=False))
                with (
                    collecting(len(columns[0]), training) as collected,
                    tracing_backwards() if training else nullcontext(),
                ):
                    outputs = _named_outputs(model(**dict(zip(batch, columns, strict=True))))
                collected.check_apart_from(outputs)
                outputs = {name: output.clone() for name, output in outputs.items()}
                _write_replaced_buffers(model, buffers)
        except GuardOnDataDependentSymNode as error:
            # Caught here, because torch.export would print the whole graph.
            reason = "control flow or a shape depends on the data; use torch.where or a mask instead"
            raise ExportError(located(raising_location(error), reason)) from None
        if training:
            _refuse_custom_gradients(outputs["loss"])
        names[:] = [*(["loss"] if training else outputs), *collected.tensors]
        collections.update(collected.kinds)
        return tuple((outputs | collected.tensors)[name] for name in names)

    root = _Root(model, run)
    # Copies, because the tracer takes two columns that are one tensor for one input.
    columns = tuple(column.detach().clone(memory_format=torch.contiguous_format) for column in batch.values())
    try:
        with (
            _in_mode(model, training),
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", category=FutureWarning, module="copyreg")
            warnings.filterwarnings("ignore", message=r"The tensor attributes \S+\._flat_weights")
            program = torch.export.export(root, columns, strict=False)
    except (ExportError, ScopeError) as error:
        raise ExportError(str(error)) from None
    except Exception as error:
        reason = f"cannot capture the {'training' if training else 'evaluation'} graph: {type(error).__name__}: {error}"
        raise ExportError(located(raising_location(error), reason)) from error
    return Capture(program, root, names, collections)
