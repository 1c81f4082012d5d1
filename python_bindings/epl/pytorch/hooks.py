"""Traces the hooks of the backward pass and of the optimizer, after `forward`, on stand-ins for the gradients.

Hooks of the forward pass need nothing: they run while it is traced.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils import _pytree as pytree

from ..errors import ExportError, located
from . import hook_notes
from .calls import CallRecorder, current_location, definition_of
from .python_state import Watch
from .state import Stored
from .tracing import Trace, patched, untraced, written_by

Tensor = torch.Tensor
Hook = Callable[..., Any]


def _refuse(hook: object, reason: str) -> NoReturn:
    raise ExportError(located(definition_of(hook), f"this hook {reason}"))


def refuse_node_hooks(node: Any) -> None:
    """Autograd lists no hooks, but a new hook's handle leads to the table that it shares with the others."""
    for register in (node.register_hook, node.register_prehook):
        with register(print) as handle:
            for key, hook in handle.hooks_dict_ref().items():
                if key != handle.id:
                    _refuse(
                        hook,
                        "is on a node of autograd, which EPL does not run; register it on the tensor, "
                        "or with register_full_backward_hook",
                    )


def step_hooks(optimizer: torch.optim.Optimizer) -> tuple[list[Hook], list[Hook]]:
    """Those before the step and those after it, in the order in which PyTorch calls them."""
    return (
        [*_global_optimizer_pre_hooks.values(), *optimizer._optimizer_step_pre_hooks.values()],
        [*optimizer._optimizer_step_post_hooks.values(), *_global_optimizer_post_hooks.values()],
    )


def _refuse_use(what: str) -> NoReturn:
    reason = f"a hook cannot {what}, since the compiled optimizer keeps its own; do that between calls of the trainer"
    raise ExportError(located(current_location(), reason))


class _Group(dict[str, Any]):
    def __getitem__(self, key: str) -> Any:
        return _refuse_use("read the learning rate") if key == "lr" else super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == "lr" else super().get(key, default)

    def __setitem__(self, key: str, value: object) -> None:
        _refuse_use("change the optimizer's settings")


class _NoState:
    def _use(self, *arguments: object) -> NoReturn:
        _refuse_use("use the optimizer's state")

    __getattr__ = __getitem__ = __contains__ = __iter__ = __len__ = _use


@dataclass
class _Site:
    tensor: Tensor
    steps: list[Callable[[Tensor], Tensor]] = field(default_factory=list)


class _ModuleHooks:
    """Stands in for PyTorch's `BackwardHook`, which surrounds one call of a module."""

    def __init__(self, owner: "Hooks", module: torch.nn.Module, hooks: list[Hook], pre_hooks: list[Hook]) -> None:
        self._owner, self._module, self._hooks, self._pre_hooks = owner, module, hooks, pre_hooks
        self._output_gradients: tuple[Tensor | None, ...] = ()

    def setup_input_hook(self, arguments: Any) -> Any:
        return self._surround(arguments, self._hooks, is_output=False) if self._hooks else arguments

    def setup_output_hook(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return self._surround(result, self._pre_hooks, is_output=True)
        return self._surround((result,), self._pre_hooks, is_output=True)[0]

    def _surround(self, values: tuple[Any, ...], hooks: list[Hook], is_output: bool) -> tuple[Any, ...]:
        places = [place for place, each in enumerate(values) if isinstance(each, Tensor) and each.requires_grad]
        if not torch.is_grad_enabled() or (is_output and not places):
            return values
        if len(places) != 1:
            _refuse(
                [*self._hooks, *self._pre_hooks][0],
                f"is on a module with {len(places)} {'outputs' if is_output else 'inputs'} that need a gradient, "
                "but only one can be compiled; register hooks on the tensors instead",
            )
        [place] = places

        def run(gradient: Tensor) -> Tensor:
            gradients: Any = tuple(gradient if each == place else None for each in range(len(values)))
            for hook in hooks:
                others = () if is_output else (self._output_gradients,)
                gradients = self._owner.call(hook, self._module, gradients, *others) or gradients
            self._output_gradients = gradients
            return gradients[place]  # type: ignore[no-any-return]

        view = values[place].view_as(values[place])
        self._owner.site_of(view).steps.append(run)
        return (*values[:place], view, *values[place + 1 :])


class Hooks:
    """The hooks of one traced step. `optimizer` is None in evaluation, where none of these runs."""

    def __init__(
        self, trace: Trace, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None, weights: Sequence[Stored]
    ) -> None:
        self._trace, self._model, self._optimizer, self._weights = trace, model, optimizer, weights
        self._sites: dict[object, _Site] = {}
        self._gradients: dict[int, Tensor | None] | None = None  # By a parameter's id, while a hook runs.
        self._assignments = 0

    @contextmanager
    def collecting(self) -> Iterator[None]:
        with patched(torch.nn.modules.module, "BackwardHook", functools.partial(_ModuleHooks, self)):
            yield

    def intercept(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        packing = torch._C._autograd._top_saved_tensors_default_hooks(False)
        if packing and not (getattr(packing[0], "__module__", None) or "").startswith("torch."):
            _refuse(packing[0], "packs saved tensors, which EPL keeps itself; use gradient_checkpoint.type instead")
        if func in (Tensor.register_hook, Tensor.register_post_accumulate_grad_hook):
            if args[0].is_leaf:
                _refuse(args[1], "would be added to a parameter in each step; register it once, outside forward")
            self.site_of(args[0]).steps.append(functools.partial(self._call_on_gradient, args[1]))
            return torch.utils.hooks.RemovableHandle(torch.utils.hooks.OrderedDict())  # type: ignore[attr-defined]
        if self._gradients is not None and getattr(func, "__self__", None) is torch._C.TensorBase.grad:
            if func.__name__ == "__get__":
                return self._gradients.get(id(args[0]))
            self._gradients[id(args[0])] = args[1] if len(args) > 1 else None
            self._assignments += 1
            return None
        return NotImplemented

    def site_of(self, tensor: Tensor) -> _Site:
        node = self._trace.node_of(tensor)
        assert node
        if node not in self._sites:
            for user in node.users:
                example = user.meta.get("val")
                is_float = isinstance(example, list | tuple) or getattr(example, "is_floating_point", bool)()
                if is_float and user.target is not torch.ops.aten.detach.default:
                    reason = "a hook is registered on a tensor that has been used already; register it before that"
                    raise ExportError(located(current_location(), reason))
            hook_notes.SITE(tensor, len(self._sites))
        return self._sites.setdefault(node, _Site(tensor))

    def call(self, hook: Hook, *arguments: object) -> Any:
        """Refuses a hook whose work is not all in tensors."""
        last, assignments, watch = self._trace.last(), self._assignments, Watch(self._model)
        try:
            with watch.watching():
                result = hook(*arguments)
            changes = watch.changes()
        finally:
            watch.restore()
        if changes or watch.draws:
            what = f"changes '{changes[0].name}'" if changes else "draws a random number in Python"
            _refuse(hook, f"{what}, but no Python runs in a compiled step; keep its state in the model's buffers")
        is_idle = result is None and assignments == self._assignments
        if is_idle and not any(map(written_by, self._trace.nodes_after(last))):
            _refuse(hook, "changes no tensor, and no Python runs in a compiled step; remove it")
        return result

    def _call_on_gradient(self, hook: Hook, gradient: Tensor) -> Tensor:
        result = self.call(hook, gradient)
        if result is not None and not (isinstance(result, Tensor) and result.shape == gradient.shape):
            _refuse(hook, f"must return None or a tensor of the gradient's shape, {tuple(gradient.shape)}")
        return gradient if result is None else result

    @staticmethod
    def _stand_in(like: Tensor, phase: str, weight: str = "", site: int = 0) -> Tensor:
        tensor = torch.zeros_like(like)
        hook_notes.STAND_IN(tensor, like, phase, weight, site)
        return tensor

    def trace(self, loss: Tensor, reached: set[int], recorder: CallRecorder) -> None:
        """`reached` are the ids of the fake parameters to which autograd gives a gradient."""
        assert self._optimizer
        hook_notes.BEGIN(loss)
        # A hook may hold the real parameters, as the optimizer does.
        fakes = self._trace.fakes
        recorder.substitute = functools.partial(pytree.tree_map_only, Tensor, lambda each: fakes.get(id(each), each))
        with torch.no_grad():
            for number, site in reversed(list(enumerate(self._sites.values()))):
                gradient = self._stand_in(site.tensor, "backward", site=number)
                for step in site.steps:
                    gradient = step(gradient)
                hook_notes.RESULT(gradient, "backward", "", number)
            trained = [each for each in self._weights if each.trained and id(fakes[id(each.tensor)]) in reached]
            for weight in trained:
                self._trace_weight(weight)
            self._trace_step(self._optimizer, trained)

    def _trace_weight(self, weight: Stored) -> None:
        with untraced():
            hooks, later = weight.tensor._backward_hooks or {}, weight.tensor._post_accumulate_grad_hooks or {}
        if not hooks and not later:
            return
        fake = self._trace.fakes[id(weight.tensor)]
        gradient = self._stand_in(fake, "gradient", weight.name)
        for hook in hooks.values():
            gradient = self._call_on_gradient(hook, gradient)
        self._gradients = {id(fake): gradient}
        for hook in later.values():
            self.call(hook, fake)
            self._check_gradients(hook)
        hook_notes.RESULT(self._gradients[id(fake)], "gradient", weight.name, 0)
        self._gradients = None

    def _check_gradients(self, hook: Hook) -> None:
        if any(each is None for each in (self._gradients or {}).values()):
            _refuse(hook, "removes a gradient; freeze the parameter, or set the gradient to zero")

    def _trace_step(self, optimizer: torch.optim.Optimizer, trained: list[Stored]) -> None:
        before, after = step_hooks(optimizer)
        if not before and not after:
            return
        fakes = {each.name: self._trace.fakes[id(each.tensor)] for each in trained}
        self._gradients = {id(fake): self._stand_in(fake, "clipped", name) for name, fake in fakes.items()}
        groups = [_Group(group) for group in optimizer.param_groups]
        with patched(optimizer, "param_groups", groups), patched(optimizer, "state", _NoState()):
            for hook in before:
                self.call(hook, optimizer, (optimizer,), {})
                self._check_gradients(hook)
            for name, fake in fakes.items() if before else ():
                hook_notes.RESULT(self._gradients[id(fake)], "clipped", name, 0)
            for weight in self._weights if after else ():
                if weight.trained:
                    hook_notes.UPDATE(self._trace.fakes[id(weight.tensor)], weight.name)
            for hook in after:
                self.call(hook, optimizer, (optimizer,), {})
        self._gradients = None
