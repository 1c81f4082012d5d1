"""`epl.export`: a PyTorch training job becomes model.mlir and weights.safetensors."""

import math
import numbers
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import safetensors.torch
import torch

from ..config import Config, Env
from ..errors import ExportError, calling_line, located
from ..files import write_model
from ..graph.emit import ModelWriter
from ..graph.value import Case, Node, needed_nodes
from ..weights.start import Start
from .capture import capture
from .divisors import mark_fixed_divisors
from .dtypes import ELEMENTS, HALVES
from .eager import compare_with_eager
from .hooks import refuse_node_hooks
from .libraries import forget_callers, with_advice
from .optimizers import Optimizers, read_optimizers
from .origins import Annotations
from .short_rows import padding_of
from .stages import find_regions
from .state import State, Stored
from .step import Job, Tensors
from .translate import translate


def export(
    model: torch.nn.Module,
    batch: Mapping[str, object],
    optimizer: Optimizers,
    folder: str | os.PathLike[str],
    clip_norm: float | None = None,
    lr_scheduler: object = None,
    schedule_steps: int | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
) -> None:
    """Writes the model's training and evaluation steps to `folder`, and leaves the model unchanged.

    `batch` is passed to `forward` by keyword, and fixes the shapes. `forward` returns the scalar loss, or a mapping
    with the key `loss`. `optimizer` may be a list. `clip_norm` limits the gradients' global L2 norm. `lr_scheduler` is
    recorded for `schedule_steps` steps, by default well beyond its own length. `weights` is the file or Hugging Face
    folder that the executable will start from, whose tensors are then left out of `folder`. Raises ExportError.
    """
    exporter = Exporter(model, batch, optimizer, clip_norm, lr_scheduler, schedule_steps, weights)
    exporter.write(exporter.trace_example(), Path(folder), Env.get().config)


@dataclass
class Graphs:
    """A model's functions at one shape, each given by its outputs and writes."""

    functions: dict[str, list[Node]] = field(default_factory=dict)
    collections: dict[str, str] = field(default_factory=dict)  # Of the outputs that are in one.


class Exporter:
    """Exports a model for its example batch, and then for any other shapes, over the same state."""

    def __init__(
        self,
        model: torch.nn.Module,
        batch: Mapping[str, object],
        optimizer: Optimizers,
        clip_norm: float | None,
        lr_scheduler: object,
        schedule_steps: int | None,
        weights: str | os.PathLike[str] | None,
    ) -> None:
        self._start = Start(model, weights)
        self._columns, keywords = split_batch(batch)
        if clip_norm is not None and not (isinstance(clip_norm, numbers.Real) and 0 < clip_norm < math.inf):
            raise ExportError(f"clip_norm must be a positive number or None, not {clip_norm!r}")
        self._clip_norm = clip_norm and float(clip_norm)
        self._origin = calling_line()
        self._modes = {module: module.training for module in model.modules()}
        self._state = State(model)
        self.updates = read_optimizers(optimizer, self._state, lr_scheduler, schedule_steps)
        self.updates.mark_trained(self._state)
        self._job = Job(model, keywords, self.updates.optimizers[0], self._state, Annotations(model))
        self._shared: list[Stored] = []

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        """With the modules in the modes that they had at first."""
        modes = {module: module.training for module in self._modes}
        forget_callers()
        try:
            for module, mode in self._modes.items():
                module.training = mode
            with self._start.tracing():
                yield
        except ExportError as error:
            raise ExportError(with_advice(str(error))) from error.__cause__
        finally:
            for module, mode in modes.items():
                module.training = mode

    def _function(self, graphs: Graphs, columns: Tensors, training: bool) -> list[Node]:
        captured = capture(self._job, columns, training)
        graphs.collections.update(captured.collections)
        if training:
            self.updates.trace(captured.reached)
        return translate(captured, columns, self._state, training)

    def trace(self, trained: Tensors | None, evaluated: Tensors | None) -> Graphs:
        """Gives the functions that have an example here."""
        graphs = Graphs()

        def doubled() -> list[Node]:
            columns = {name: torch.cat([column] * 2) for name, column in (evaluated or {}).items()}
            with warnings.catch_warnings(action="ignore"):
                return self._function(graphs, columns, training=False)

        with self._tracing():
            for name, columns in (("train", trained), ("evaluate", evaluated)):
                if columns:
                    graphs.functions[name] = self._function(graphs, columns, name == "train")
            if trained and evaluated:
                mark_fixed_divisors(graphs.functions["evaluate"], len(next(iter(evaluated.values()))), doubled)
            nodes = _nodes_of(graphs)
            _refuse_unsupported(nodes)
        _inline_small_constants(self._state, nodes)
        return graphs

    def trace_example(self) -> Graphs:
        with self._tracing(), torch.enable_grad():
            for weight in (weight for group in self.updates.groups for weight in group.weights):
                refuse_node_hooks(torch.autograd.graph.get_gradient_edge(weight.tensor).node)
        graphs = self.trace(self._columns, self._columns)
        if self._job.asks_if_traced:
            with self._tracing():
                compare_with_eager(self._job, self._columns)
        return graphs

    def write(self, graphs: Graphs, folder: Path, config: Config) -> None:
        self._shared = self._parameters_of(graphs)
        plan = self._start.plan(self._shared)
        attributes = {
            "config": config.given or None,
            "epl.starting_values": plan.attribute,
            "epl.padding": padding_of(self._job.model, self._columns),
        }
        extras = {name: {"init": init} for name, init in plan.inits.items()}
        text = self._print(graphs, self._shared, attributes, extras)
        write_model(folder, text, partial(_save, plan.in_file, self.updates.starting_values(), plan.metadata))

    def write_variant(self, graphs: Graphs, folder: Path, attributes: Mapping[str, object]) -> list[str]:
        """After `write`, for other shapes. Returns the constants that are new, which alone are saved."""
        own = [entry for entry in self._parameters_of(graphs) if entry not in self._shared]
        text = self._print(graphs, self._shared + own, attributes, {})
        write_model(folder, text, partial(_save, own, {}, None))
        return [entry.name for entry in own]

    def _parameters_of(self, graphs: Graphs) -> list[Stored]:
        """Every weight, and the constants in use."""
        used = {node.attributes["parameter"].name for node in _nodes_of(graphs) if "parameter" in node.attributes}
        return [entry for entry in self._state.entries() if entry.is_weight or entry.name in used]

    def _print(
        self,
        graphs: Graphs,
        parameters: list[Stored],
        attributes: Mapping[str, object],
        extras: Mapping[str, Mapping[str, object]],
    ) -> str:
        """`attributes` are the model's, and `extras` those of some parameters."""
        with self._tracing():
            regions = find_regions(graphs.functions, self._job.annotations, self._state)
            collections = {"epl.collections": graphs.collections or None}
            writer = ModelWriter(self._origin, clip_norm=self._clip_norm, **collections, **attributes)
            for entry in parameters:
                writer.declare(
                    "epl.parameter",
                    sym_name=entry.name,
                    type=entry.type,
                    role=None if entry.is_weight else Case("Role", "constant"),
                    aliases=entry.aliases or None,
                    **{"nn.storage": entry.storage, **extras.get(entry.name, {})},
                )
            self.updates.declare(writer)
            for purpose, effects in graphs.functions.items():
                writer.add_function(purpose, effects, regions[purpose])
            return writer.finish()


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


def _nodes_of(graphs: Graphs) -> list[Node]:
    return needed_nodes(node for effects in graphs.functions.values() for node in effects)


def _refuse_unsupported(nodes: list[Node]) -> None:
    failed = [node for node in nodes if node.name == "unsupported" and node.attributes["reason"]]
    if lines := dict.fromkeys(located(node.location, node.attributes["reason"]) for node in failed):
        raise ExportError("\n".join(lines))


def _inline_small_constants(state: State, nodes: list[Node]) -> None:
    entries = {entry.name: entry for entry in state.entries()}
    for node in nodes:
        if node.name == "epl.read" and (literal := entries[node.attributes["parameter"].name].literal()):
            node.name, node.attributes = "nn.constant", {"value": literal}


def _save(entries: list[Stored], others: Tensors, metadata: dict[str, str] | None, path: Path) -> None:
    safetensors.torch.save_file({**{each.name: _unshared(each) for each in entries}, **others}, path, metadata)


def _unshared(entry: Stored) -> torch.Tensor:
    """safetensors refuses tensors that share memory, as views and constants may."""
    is_half = entry.is_weight and entry.tensor.dtype in HALVES
    contents = entry.tensor.detach().cpu().contiguous() if is_half else entry.contents()
    return contents if entry.is_weight and contents.nbytes == contents.untyped_storage().nbytes() else contents.clone()
