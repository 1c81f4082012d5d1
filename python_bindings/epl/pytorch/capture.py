"""Runs torch.export on a model in one of its modes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import torch
import torch.fx.config
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn.modules import module as modules

from ..errors import ExportError, ScopeError, located
from .calls import raising_location
from .fingerprints import Fingerprinter
from .later_steps import check_later_steps
from .python_state import Watch
from .step import Job, Step, Tensors, tensors_of
from .tracing import patched

_GLOBAL_HOOKS = (
    "_global_forward_pre_hooks",
    "_global_forward_hooks",
    "_global_backward_pre_hooks",
    "_global_backward_hooks",
)


@dataclass
class Capture:
    program: torch.export.ExportedProgram
    root: torch.nn.Module  # The program's parameters are named from here.
    outputs: list[str]
    collections: dict[str, str]  # Of the outputs that are in one.
    reached: set[str]  # The weights to which autograd gives a gradient.


class _Root(torch.nn.Module):
    """Gives every model one signature: the columns in order, and a tuple of outputs."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.run: Callable[..., tuple[torch.Tensor, ...]]

    def forward(self, *columns: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.run(*columns)


class _Probed(BaseException):
    """Ends a trace whose graph is of no further use."""


@contextmanager
def in_mode(model: torch.nn.Module, training: bool) -> Iterator[None]:
    """A model that is already training stays as it is, so that parts put in eval mode on purpose remain so."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        if not (training and model.training):
            model.train(training)
        yield
    finally:
        for module, mode in modes:
            module.training = mode


@contextmanager
def _with_global_hooks(tables: dict[str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, table in tables.items():
            stack.enter_context(patched(modules, name, table))
        yield


def _export(
    job: Job, batch: Tensors, training: bool, run: Callable[[Step, Tensors], Tensors]
) -> tuple[torch.export.ExportedProgram, torch.nn.Module]:
    tensors = tensors_of(job.model)
    # Global hooks are for the user's modules, and not for those that wrap them here.
    hooks = {name: getattr(modules, name) for name in _GLOBAL_HOOKS}
    # Copies, because the tracer takes two columns that are one tensor for one input.
    columns = {name: column.detach().clone(memory_format=torch.contiguous_format) for name, column in batch.items()}

    def forward(*fakes: torch.Tensor) -> tuple[torch.Tensor, ...]:
        named = dict(zip(batch, fakes, strict=True))
        try:
            with _with_global_hooks(hooks):
                return tuple(run(Step(job, training, named, columns, tensors), named).values())
        except GuardOnDataDependentSymNode as error:
            # Caught here, because torch.export would print the whole graph.
            reason = "control flow or a shape depends on the data; use torch.where or a mask instead"
            raise ExportError(located(raising_location(error), reason)) from None

    root = _Root(job.model)
    root.run = forward
    try:
        with (
            in_mode(job.model, training),
            _with_global_hooks({name: type(table)() for name, table in hooks.items()}),
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            # Nothing reads PyTorch's stack traces or the graph's Python code, which take a third of the time.
            patched(torch.fx.config, "do_not_emit_stack_traces", True),
            _use_lazy_graph_module(True),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", category=FutureWarning, module="copyreg")
            warnings.filterwarnings("ignore", message=r"The tensor attributes \S+\._flat_weights")
            return torch.export.export(root, tuple(columns.values()), strict=False), root
    except (ExportError, ScopeError) as error:
        raise ExportError(str(error)) from None
    except Exception as error:
        reason = f"cannot capture the {'training' if training else 'evaluation'} graph: {type(error).__name__}: {error}"
        raise ExportError(located(raising_location(error), reason)) from error


def capture(job: Job, batch: Tensors, training: bool) -> Capture:
    names: list[str] = []
    collections: dict[str, str] = {}
    reached: set[str] = set()
    has_state = False

    def first_step(step: Step, columns: Tensors) -> Tensors:
        nonlocal has_state
        watch = Watch(job.model)
        try:
            traced = step.run(columns, watch)
            job.asks_if_traced |= watch.asks_if_traced
            has_state = bool(watch.draws or watch.has_hidden_state or watch.changes())
        finally:
            watch.restore()
        names[:] = traced.outputs
        collections.update(traced.collections)
        reached.update(traced.reached)
        return traced.outputs

    def later_steps(step: Step, columns: Tensors) -> Tensors:
        fingerprints = Fingerprinter(step.trace, lambda: tensors_of(job.model))
        check_later_steps(job.model, lambda: fingerprints.take(columns, lambda each: step.run(each).outputs))
        raise _Probed

    program, root = _export(job, batch, training, first_step)
    if has_state:
        with suppress(_Probed):
            _export(job, batch, training, later_steps)
    return Capture(program, root, names, collections, reached)
