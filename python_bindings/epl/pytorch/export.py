"""`epl.export`: a PyTorch training job becomes model.mlir and weights.safetensors."""

import math
import numbers
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import safetensors.torch
import torch

from ..config import Env
from ..errors import ExportError, Location, calling_line, located
from ..files import write_model
from ..graph.emit import ModelWriter
from ..graph.regions import Region
from ..graph.value import Case, Node, Symbol, needed_nodes
from .capture import capture
from .dtypes import ELEMENTS
from .optimizers import Group, read_groups
from .origins import Annotations
from .stages import find_regions
from .state import State, Stored
from .translate import translate


def export(
    model: torch.nn.Module,
    batch: Mapping[str, torch.Tensor],
    optimizer: torch.optim.Optimizer,
    folder: str | os.PathLike[str],
    clip_norm: float | None = None,
    lr_scheduler: object = None,
    schedule_steps: int | None = None,
) -> None:
    """Writes the model's training and evaluation steps to `folder`, and leaves the model unchanged.

    `batch` is passed to `forward` by keyword, and fixes the shapes. `forward` returns the scalar loss, or a mapping
    with the key `loss`. `clip_norm` limits the gradients' global L2 norm. `lr_scheduler` is recorded for
    `schedule_steps` steps, by default well beyond its own length. Raises ExportError.
    """
    _check_model(model)
    _check_batch(batch)
    if clip_norm is not None and not (isinstance(clip_norm, numbers.Real) and 0 < clip_norm < math.inf):
        raise ExportError(f"clip_norm must be a positive number or None, not {clip_norm!r}")
    state = State(model)
    groups = read_groups(optimizer, state, lr_scheduler, schedule_steps)
    has_values = _has_values(state)
    annotations = Annotations(model)

    functions = {}
    collections: dict[str, str] = {}
    for purpose, training in (("train", True), ("evaluate", False)):
        captured = capture(model, batch, training, annotations)
        functions[purpose] = translate(captured, batch, state, training)
        collections |= captured.collections
    nodes = needed_nodes(node for effects in functions.values() for node in effects)
    _refuse_unsupported(nodes)
    parameters = _choose_parameters(state, nodes)
    text = _print_model(
        calling_line(),
        parameters,
        groups,
        functions,
        find_regions(functions, annotations, state),
        clip_norm,
        collections,
    )
    write_model(Path(folder), text, partial(_save_weights, parameters) if has_values else None)


def _check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise ExportError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    hooked = [name for name, module in model.named_modules() if module._backward_hooks or module._backward_pre_hooks]
    hooked += [name for name, parameter in model.named_parameters() if parameter._backward_hooks]
    if hooked:
        raise ExportError(f"'{hooked[0] or type(model).__name__}' has a gradient hook, which cannot be exported")


def _check_batch(batch: object) -> None:
    if not isinstance(batch, Mapping) or not batch:
        raise ExportError("the batch must be a dict of tensors, named as forward's arguments")
    first = next(iter(batch))
    for name, column in batch.items():
        if not isinstance(column, torch.Tensor):
            raise ExportError(f"the column '{name}' is a {type(column).__name__}, not a tensor")
        if column.dtype not in ELEMENTS:
            raise ExportError(f"the column '{name}' is {column.dtype}; use float32, an integer type or bool")
        if column.dim() == 0 or column.numel() == 0:
            raise ExportError(f"the column '{name}' has shape {tuple(column.shape)}, but needs a row for each example")
        if len(column) != len(batch[first]):
            raise ExportError(f"the column '{name}' has {len(column)} rows, but '{first}' has {len(batch[first])}")


def _has_values(state: State) -> bool:
    on_meta = [entry.name for entry in state.entries() if entry.tensor.is_meta]
    elsewhere = [entry.name for entry in state.entries() if not entry.tensor.is_meta]
    if on_meta and elsewhere:
        raise ExportError(f"'{on_meta[0]}' is on the meta device but '{elsewhere[0]}' is not; put all there, or none")
    return not on_meta


def _refuse_unsupported(nodes: list[Node]) -> None:
    failed = [node for node in nodes if node.name == "unsupported" and node.attributes["reason"]]
    if lines := dict.fromkeys(located(node.location, node.attributes["reason"]) for node in failed):
        raise ExportError("\n".join(lines))


def _choose_parameters(state: State, nodes: list[Node]) -> list[Stored]:
    """Every weight, and the constants in use that are too large for the IR. Reads of the others become literals."""
    entries = {entry.name: entry for entry in state.entries()}
    used = set()
    for node in nodes:
        if node.name in ("epl.read", "epl.write"):
            entry = entries[node.attributes["parameter"].name]
            if literal := entry.literal():
                node.name, node.attributes = "nn.constant", {"value": literal}
            else:
                used.add(entry)
    return [entry for entry in entries.values() if entry.is_weight or entry in used]


def _print_model(
    origin: Location,
    parameters: list[Stored],
    groups: list[Group],
    functions: dict[str, list[Node]],
    regions: dict[str, list[Region]],
    clip_norm: float | None,
    collections: dict[str, str],
) -> str:
    writer = ModelWriter(
        origin,
        clip_norm=clip_norm and float(clip_norm),
        config=Env.get().config.given or None,
        **{"epl.collections": collections or None},
    )
    for entry in parameters:
        role = None if entry.is_weight else Case("Role", "constant")
        writer.declare("epl.parameter", sym_name=entry.name, type=entry.type, role=role, aliases=entry.aliases or None)
    for group in groups:
        writer.declare(
            "epl.optimizer",
            algorithm=Case("Algorithm", group.algorithm),
            settings=group.settings,
            parameters=[Symbol(weight.name) for weight in group.weights],
            **{"epl.schedule": group.schedule},
        )
    for purpose, effects in functions.items():
        writer.add_function(purpose, effects, regions[purpose])
    return writer.finish()


def _save_weights(parameters: list[Stored], path: Path) -> None:
    safetensors.torch.save_file({each.name: _unshared(each) for each in parameters}, path)


def _unshared(entry: Stored) -> torch.Tensor:
    """safetensors refuses tensors that share memory, as views and constants may."""
    contents = entry.contents()
    return contents if entry.is_weight and contents.nbytes == contents.untyped_storage().nbytes() else contents.clone()
