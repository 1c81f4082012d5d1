"""Calls of PyTorch that are traced as others: `_foreach` operations, `bincount`, and batch norm without a momentum."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from .tracing import patched

_SCALED = ("addcmul", "addcdiv")
_RENAMED = {"maximum": "clamp_min", "minimum": "clamp_max"}


def _for_each(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    plain = name.removesuffix("_")
    count = next(len(each) for each in args if isinstance(each, list | tuple))
    if plain in _SCALED and len(args) > 3:
        args, kwargs = args[:3], {"value": args[3]}
    if plain == "norm":
        function = torch.linalg.vector_norm
    elif name == plain:
        function = getattr(torch, _RENAMED.get(name, name))
    else:
        function = getattr(torch.Tensor, _RENAMED.get(plain, plain) + "_")

    def entry(argument: Any, place: int) -> Any:
        return argument[place] if isinstance(argument, list | tuple) else argument

    return [
        function(*(entry(each, place) for each in args), **{key: entry(each, place) for key, each in kwargs.items()})
        for place in range(count)
    ]


def _bincount(input: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0) -> Any:
    """With `minlength` for its size. A larger entry then ends the run, as an index out of range."""
    if not minlength:
        return NotImplemented
    added = torch.ones_like(input, dtype=torch.long) if weights is None else weights
    return added.new_zeros(minlength).scatter_add(0, input.long(), added)


class _Cumulative(float):
    """Stands for the momentum `None`, for which PyTorch would take a Python number from the count of batches."""

    module: Any


def _averaging_batch_norm(arguments: dict[str, Any]) -> torch.Tensor:
    running = {name: arguments[name] for name in ("running_mean", "running_var")}
    count = arguments["momentum"].module.num_batches_tracked
    measured = {name: torch.zeros_like(each) for name, each in running.items()}
    arguments.update(measured, momentum=1.0)
    result = F.batch_norm(**arguments)
    for name, average in running.items():
        average.add_((measured[name] - average) / count)
    return result


def rewrite(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = getattr(func, "__name__", "")
    if name.startswith("_foreach_"):
        return _for_each(name.removeprefix("_foreach_"), args, kwargs)
    if func in (torch.bincount, torch.Tensor.bincount):
        return _bincount(*args, **kwargs)
    if func is F.batch_norm:
        arguments = inspect.signature(func).bind(*args, **kwargs).arguments
        if isinstance(arguments.get("momentum"), _Cumulative):
            return _averaging_batch_norm(arguments)
    return NotImplemented


@contextmanager
def skipping_idle_moves() -> Iterator[None]:
    """`module.to(x.device)` in `forward` mostly changes nothing, but the tracer could not swap the parameters."""
    apply = torch.nn.Module._apply

    def apply_if_needed(module: torch.nn.Module, convert: Callable[..., torch.Tensor], recurse: bool = True) -> Any:
        tensors = [*module.parameters(recurse), *module.buffers(recurse)]
        if all(convert(each).dtype == each.dtype for each in tensors):
            return module
        return apply(module, convert, recurse)  # type: ignore[no-untyped-call]

    with patched(torch.nn.Module, "_apply", apply_if_needed):
        yield


@contextmanager
def marking_cumulative_norms(model: torch.nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        for module in model.modules():
            is_counting = isinstance(module, _BatchNorm) and module.training and module.track_running_stats
            if is_counting and module.momentum is None:
                module.momentum = mark = _Cumulative()
                mark.module = module
                stack.callback(setattr, module, "momentum", None)
        yield
