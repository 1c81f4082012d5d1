"""`epl.export`: a PyTorch training job becomes model.mlir and weights.safetensors."""

import math
import numbers
import os
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import safetensors.torch
import torch

from ..config import Config, Env
from ..errors import ExportError, Location, calling_line, located
from ..files import write_model
from ..graph.emit import ModelWriter
from ..graph.regions import Region
from ..graph.value import Case, Node, Symbol, needed_nodes
from ..weights.start import Plan, Start
from .capture import capture
from .divisors import mark_fixed_divisors
from .dtypes import ELEMENTS
from .eager import compare_with_eager
from .hooks import refuse_node_hooks
from .libraries import forget_callers, with_advice
from .optimizers import Group, read_groups
from .origins import Annotations
from .short_rows import padding_of
from .stages import find_regions
from .state import State, Stored
from .step import Job, Tensors
from .translate import translate


def export(
    model: torch.nn.Module,
    batch: Mapping[str, object],
    optimizer: torch.optim.Optimizer,
    folder: str | os.PathLike[str],
    clip_norm: float | None = None,
    lr_scheduler: object = None,
    schedule_steps: int | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
) -> None:
    """Writes the model's training and evaluation steps to `folder`, and leaves the model unchanged.

    `batch` is passed to `forward` by keyword, and fixes the shapes. `forward` returns the scalar loss, or a mapping
    with the key `loss`. `clip_norm` limits the gradients' global L2 norm. `lr_scheduler` is recorded for
    `schedule_steps` steps, by default well beyond its own length. `weights` is the file or Hugging Face folder that
    the executable will start from, whose tensors are then left out of `folder`. Raises ExportError.
    """
    config, start = Env.get().config, Start(model, weights)
    export_for(model, batch, batch, optimizer, folder, config, clip_norm, lr_scheduler, schedule_steps, start)


def export_for(
    model: torch.nn.Module,
    batch: Mapping[str, object],
    evaluated: Mapping[str, object],
    optimizer: torch.optim.Optimizer,
    folder: str | os.PathLike[str],
    config: Config,
    clip_norm: float | None,
    lr_scheduler: object,
    schedule_steps: int | None,
    start: Start | None = None,
) -> None:
    """`export`, with an example of its own for evaluation."""
    start = start or Start(model, None)
    columns, keywords = split_batch(batch)
    if clip_norm is not None and not (isinstance(clip_norm, numbers.Real) and 0 < clip_norm < math.inf):
        raise ExportError(f"clip_norm must be a positive number or None, not {clip_norm!r}")
    state = State(model)
    groups = read_groups(optimizer, state, lr_scheduler, schedule_steps)
    job = Job(model, keywords, optimizer, state, Annotations(model))
    forget_callers()
    try:
        with start.tracing():
            _export(job, columns, split_batch(evaluated)[0], groups, Path(folder), config, clip_norm, start)
    except ExportError as error:
        raise ExportError(with_advice(str(error))) from error.__cause__


def _export(
    job: Job,
    columns: Tensors,
    evaluated: Tensors,
    groups: list[Group],
    folder: Path,
    config: Config,
    clip_norm: float | None,
    start: Start,
) -> None:
    state = job.state
    with torch.enable_grad():
        for weight in (weight for group in groups for weight in group.weights):
            refuse_node_hooks(torch.autograd.graph.get_gradient_edge(weight.tensor).node)
    collections: dict[str, str] = {}

    def function(batch: Tensors, training: bool) -> list[Node]:
        captured = capture(job, batch, training)
        collections.update(captured.collections)
        return translate(captured, batch, state, training)

    def doubled() -> list[Node]:
        with warnings.catch_warnings(action="ignore"):
            return function({name: torch.cat([column] * 2) for name, column in evaluated.items()}, training=False)

    functions = {"train": function(columns, training=True), "evaluate": function(evaluated, training=False)}
    mark_fixed_divisors(functions["evaluate"], len(next(iter(evaluated.values()))), doubled)
    nodes = needed_nodes(node for effects in functions.values() for node in effects)
    _refuse_unsupported(nodes)
    if job.asks_if_traced:
        compare_with_eager(job, evaluated)
    parameters = _choose_parameters(state, nodes)
    plan = start.plan(parameters)
    text = _print_model(
        calling_line(),
        parameters,
        groups,
        functions,
        find_regions(functions, job.annotations, state),
        config,
        clip_norm,
        collections,
        plan,
        padding_of(job.model, columns),
    )
    write_model(folder, text, partial(_save_weights, plan))


def split_batch(given: object) -> tuple[dict[str, torch.Tensor], dict[str, object]]:
    """The columns of a batch, and its constants, such as `use_cache=False`."""
    entries = given if isinstance(given, Mapping) else {}
    plain = bool | int | float | str | None
    keywords: dict[str, object] = {name: each for name, each in entries.items() if isinstance(each, plain)}
    batch = {name: each for name, each in entries.items() if name not in keywords}
    if not batch:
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
    return batch, keywords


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
    config: Config,
    clip_norm: float | None,
    collections: dict[str, str],
    plan: Plan,
    padding: dict[str, object] | None,
) -> str:
    writer = ModelWriter(
        origin,
        clip_norm=clip_norm and float(clip_norm),
        config=config.given or None,
        **{"epl.collections": collections or None, "epl.starting_values": plan.attribute, "epl.padding": padding},
    )
    for entry in parameters:
        role = None if entry.is_weight else Case("Role", "constant")
        writer.declare(
            "epl.parameter",
            sym_name=entry.name,
            type=entry.type,
            role=role,
            aliases=entry.aliases or None,
            init=plan.inits.get(entry.name),
        )
    for group in groups:
        writer.declare(
            "epl.optimizer",
            algorithm=Case("Algorithm", group.algorithm),
            settings=group.settings,
            parameters=[Symbol(weight.name) for weight in group.weights],
            **{"epl.schedule": group.schedule, "nn.momentum": group.momentum},
        )
    for purpose, effects in functions.items():
        writer.add_function(purpose, effects, regions[purpose])
    return writer.finish()


def _save_weights(plan: Plan, path: Path) -> None:
    safetensors.torch.save_file({each.name: _unshared(each) for each in plan.in_file}, path, plan.metadata)


def _unshared(entry: Stored) -> torch.Tensor:
    """safetensors refuses tensors that share memory, as views and constants may."""
    contents = entry.contents()
    return contents if entry.is_weight and contents.nbytes == contents.untyped_storage().nbytes() else contents.clone()
