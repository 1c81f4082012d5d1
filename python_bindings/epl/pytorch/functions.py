"""Exports an `autograd.Function` whose backward scales each element of the gradient, as custom activations,
straight-through estimators and gradient reversal do. Given a gradient of ones, such a backward returns its slopes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.autograd.function import _is_setup_context_defined, _SingleLevelFunction
from torch.utils.checkpoint import CheckpointFunction

from ..errors import located
from ..graph.value import Value, make, needed_nodes, unsupported
from .calls import definition_of
from .notes import define_note
from .variables import Variable

# The operands with which each operation still only scales the seed; see `_is_scaling`.
_SCALING = {
    "nn.detach": ("s",),
    "nn.neg": ("s",),
    "nn.add": ("ss",),
    "nn.sub": ("ss", "0s"),
    "nn.mul": ("sc", "cs", "s0", "0s"),
    "nn.div": ("sc",),
    "nn.select": ("css", "cs0", "c0s"),
}


def refusal(function: Any) -> str:
    return located(
        definition_of(function.backward),
        f"the custom backward of {function.__name__} cannot be exported, as it does more than scale each element of "
        "the gradient; write it with ordinary operations and detach()",
    )


def _hide(ones: Variable) -> None:
    """Known ones would be folded away before the check."""
    ones.replace(make("placeholder", [], *ones.read().type))


def _is_scaling(seed: Value, gradient: Value) -> bool:
    dependent, scaled = {seed.node}, {seed.node}
    for node in needed_nodes([gradient.node]):
        if not any(operand.node in dependent for operand in node.operands):
            continue
        dependent.add(node)
        # For each operand: a scaled seed, zeros, a value that ignores the seed, or any other.
        kinds = "".join(
            "s" if each.node in scaled else "x" if each.node in dependent else "0" if each.fill == 0 else "c"
            for each in node.operands
        )
        if kinds in _SCALING.get(node.name, ()):
            scaled.add(node)
    return gradient.fill == 0 or gradient.node in scaled


def _check(ones: Variable, slopes: Sequence[Variable], reason: str) -> None:
    seed = ones.read()
    for slope in slopes:
        if not _is_scaling(seed, slope.read()):
            slope.replace(unsupported(reason, [], seed.type))
            slope.read().node.location = None
    seed.node.name, seed.node.attributes = "splat", {"fill": 1.0}


_HIDE = define_note("hide(Tensor ones)", _hide)
_CHECK = define_note("check_scaling(Tensor ones, Tensor[] slopes, str reason)", _check)


class _Context:
    """Stands in for `ctx`, whose saved tensors the tracer would not recognise."""

    def __init__(self, needs: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs
        self.saved_tensors: tuple[object, ...] = ()

    def save_for_backward(self, *tensors: object) -> None:
        self.saved_tensors = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """The one gradient is always there."""


def _finite(x: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return torch.where(x.isfinite(), value, 0.0)


def _apply(function: Any, arguments: Sequence[Any], needs: tuple[bool, ...]) -> torch.Tensor | None:
    """None if the function is not of this kind."""
    context = _Context(needs)
    with torch.no_grad():
        if _is_setup_context_defined(function.setup_context):  # type: ignore[no-untyped-call]
            result = function.forward(*arguments)
            function.setup_context(context, tuple(arguments), result)
        else:
            result = function.forward(context, *arguments)
        if not isinstance(result, torch.Tensor) or not result.is_floating_point():
            return None
        ones = torch.ones_like(result)
        _HIDE(ones)
        gradients = function.backward(context, ones.clone())
        gradients = gradients if isinstance(gradients, tuple) else (gradients,)
        pairs = [
            (x, slope.clone()) for x, need, slope in zip(arguments, needs, gradients) if need and slope is not None
        ]
        if any(x.shape != result.shape for x, _ in pairs):
            return None
        _CHECK(ones, [slope for _, slope in pairs], refusal(function))
    result = result.detach()
    for x, slope in pairs:
        result = result + _finite(x, x - x.detach()) * _finite(slope, slope)
    return result


@contextmanager
def tracing_backwards(training: bool) -> Iterator[None]:
    """Every `Function.apply` passes through this base class. Other functions run as usual, and are refused later."""

    def apply(function: Any, *arguments: Any, **options: Any) -> Any:
        needs = tuple(isinstance(each, torch.Tensor) and each.requires_grad for each in arguments)
        if function is CheckpointFunction:
            # Recomputation is the compiler's choice. As in PyTorch, only an input's gradient brings the weights theirs.
            with torch.set_grad_enabled(any(needs) and torch.is_grad_enabled()):
                return arguments[0](*arguments[2:])
        is_plain = training and not options and not function.__module__.startswith("torch.")
        if is_plain and any(needs) and torch.is_grad_enabled():
            # The stand-in lacks the rest of `ctx`, and a backward may not be traceable at all.
            with suppress(AttributeError, NotImplementedError, RuntimeError):
                if (result := _apply(function, arguments, needs)) is not None:
                    return result
        return super(_SingleLevelFunction, function).apply(*arguments, **options)

    _SingleLevelFunction.apply = classmethod(apply)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del _SingleLevelFunction.apply  # type: ignore[attr-defined]
